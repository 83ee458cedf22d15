//! The folder in which a gateway keeps its files, and writing those safely.
//!
//! The gateway and the command line both write there, and take turns by a lock on the folder.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Access, access};
use rustix::process::geteuid;
use virtgpud_base::paths;

/// The folder of root's gateway, and of the package's service.
const SYSTEM_FOLDER: &str = "/var/lib/virtgpud-gateway";

/// The folder to use if neither a flag nor the config file names one.
pub fn default_path() -> Result<PathBuf> {
    if geteuid().is_root() || access(SYSTEM_FOLDER, Access::WRITE_OK).is_ok() {
        return Ok(SYSTEM_FOLDER.into());
    }
    let home = paths::state_home().context("there is no home folder; give --state")?;
    Ok(home.join("virtgpud/gateway"))
}

/// Makes the folder if it is missing, for this user alone.
pub fn make(folder: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot make {}; choose a folder with --state", folder.display()))
}

/// Opens or makes a file of the folder, for writing. One that root makes goes to the folder's owner.
pub(crate) fn open_private(
    folder: &Path,
    name: &str,
    options: &mut OpenOptions,
) -> io::Result<File> {
    let file =
        options.create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(folder.join(name))?;
    let owner = fs::metadata(folder)?;
    if geteuid().is_root() && file.metadata()?.uid() != owner.uid() {
        fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(file)
}

/// Until this is dropped, no other process or thread changes the folder's files.
pub(crate) struct FolderLock<'a> {
    folder: &'a Path,
    _locked: File,
}

impl<'a> FolderLock<'a> {
    /// Waits for the lock.
    pub fn acquire(folder: &'a Path) -> Result<Self> {
        let failure = || format!("cannot lock {}", folder.display());
        let file = File::open(folder).with_context(failure)?;
        file.lock().with_context(failure)?;
        Ok(Self { folder, _locked: file })
    }

    /// Replaces a file of the folder in one step, and waits for the disk.
    pub fn replace(&self, name: &str, contents: &[u8]) -> Result<()> {
        let folder = self.folder;
        let write = || {
            let draft = format!("{name}.new");
            let mut file =
                open_private(folder, &draft, OpenOptions::new().write(true).truncate(true))?;
            file.write_all(contents)?;
            file.sync_all()?;
            fs::rename(folder.join(draft), folder.join(name))?;
            File::open(folder)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", folder.join(name).display()))
    }
}
