//! Telling whether an image's Mesa has virgl, the driver for our GPU.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::limits::MAX_MESA_LIBRARY_BYTES;

/// Only a library that has the driver reads this variable. One without it still has a stub under its name.
const VIRGL_MARK: &[u8] = b"VIRGL_DEBUG";
/// Where distributions have their libraries. Debian's are one folder further down.
const LIBRARY_FOLDERS: [&str; 4] = ["usr/lib", "usr/lib64", "usr/local/lib", "usr/local/lib64"];
/// Where Mesa's drivers are, from such a folder.
const DRIVER_FOLDERS: [&str; 3] = ["", "dri", "xorg/modules/dri"];

/// What has been seen of Mesa among an image's files.
#[derive(Default)]
pub struct MesaSurvey {
    has_mesa: bool,
    has_virgl: bool,
}

impl MesaSurvey {
    /// Looks at the files of a root file system, where distributions have Mesa.
    pub fn of_folder(root: &Path) -> Self {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let mut folders = LIBRARY_FOLDERS.map(|folder| root.join(folder)).to_vec();
        let of_architecture =
            |it: &fs::DirEntry| it.file_name().to_string_lossy().contains("-linux-");
        let deeper = folders.clone().into_iter().flat_map(entries).filter(of_architecture);
        folders.extend(deeper.map(|entry| entry.path()));

        let mut survey = Self::default();
        let driver_folders = folders.iter().flat_map(|it| DRIVER_FOLDERS.map(|name| it.join(name)));
        for entry in driver_folders.flat_map(entries) {
            let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
            let open = || is_file.then(|| File::open(entry.path()).ok()).flatten();
            survey.note(entry.file_name().as_encoded_bytes(), open);
        }
        survey
    }

    /// Notes one name. `open` gives the contents, if it is a regular file.
    pub fn note<R: Read>(&mut self, name: &[u8], open: impl FnOnce() -> Option<R>) {
        // From Mesa 24.2 on, this library has all drivers, and the files named after them are optional.
        let has_all_drivers = name.starts_with(b"libgallium-") && name.ends_with(b".so");
        self.has_mesa |= has_all_drivers || name.ends_with(b"swrast_dri.so");
        self.has_virgl |= name == b"virtio_gpu_dri.so";
        if has_all_drivers && !self.has_virgl {
            self.has_virgl = open().is_some_and(|library| has_mark(library).unwrap_or(false));
        }
    }

    /// An image without Mesa lacks nothing: it may use no OpenGL at all.
    pub fn lacks_virgl(&self) -> bool {
        self.has_mesa && !self.has_virgl
    }
}

fn has_mark(library: impl Read) -> io::Result<bool> {
    let mut bytes = Vec::new();
    library.take(MAX_MESA_LIBRARY_BYTES).read_to_end(&mut bytes)?;
    Ok(memchr::memmem::find(&bytes, VIRGL_MARK).is_some())
}
