//! The file system in which a throw-away guest's commands run.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use virtgpud_container::{CachedTag, Files, RootImage, Stage};

use crate::progress::{Progress, note};
use crate::user::User;

/// The image's variables that would lead away from the guest's own desktop, as one made for Xvfb sets them.
const DESKTOP_VARIABLES: [&str; 5] =
    ["DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"];
/// Those that would have Mesa render on the guest's CPU.
const MESA_VARIABLES: [&str; 3] =
    ["LIBGL_ALWAYS_SOFTWARE", "GALLIUM_DRIVER", "MESA_LOADER_DRIVER_OVERRIDE"];

pub enum Root {
    /// The Debian image that the guest has booted.
    GuestImage,
    /// The host's own files.
    Host,
    /// A container image.
    Container(RootImage),
}

/// The folder of the container images that have been flattened.
pub(crate) fn container_cache() -> Result<PathBuf> {
    Ok(crate::image::cache_folder()?.join("containers"))
}

impl Root {
    /// Makes the image that `source` names ready, and shows the progress of that.
    pub async fn open(source: &OsStr, tag: CachedTag) -> Result<Self> {
        let progress = Progress::new();
        let mut last_stage = None;
        let show = |now: virtgpud_container::Progress| {
            if last_stage.replace(now.stage) != Some(now.stage) {
                progress.stage(match now.stage {
                    Stage::Decompressing => "decompressing the root image",
                    Stage::Waiting => {
                        "waiting for another virtgpud, which reads the same root image"
                    }
                    Stage::Reading => "reading the root image's layers",
                    Stage::Writing => "packing the root image",
                });
            }
            progress.detail(&format!("{} of {} MiB", now.done >> 20, now.total >> 20));
        };
        let image = virtgpud_container::open(source, &container_cache()?, tag, show).await?;
        if let Some(cause) = &image.registry_failure {
            note(format_args!(
                "using the cached root image, since its registry has failed: {cause}"
            ));
        }
        Ok(Self::Container(image))
    }

    fn container(&self) -> Option<&RootImage> {
        match self {
            Self::Container(image) => Some(image),
            _ => None,
        }
    }

    /// Tells the user what they may not expect of a container image.
    pub fn warn(&self) {
        if self.container().is_some_and(|image| image.lacks_virgl) {
            note(
                "the root image's Mesa lacks the driver virgl (virtio_gpu), so its programs get no OpenGL",
            );
        }
    }

    /// The user who runs commands by a container image's `USER`. `None` is root.
    pub fn user(&self) -> Result<Option<User>> {
        let Some(text) = self.container().and_then(|image| image.user.as_deref()) else {
            return Ok(None);
        };
        User::of_image(text)
            .with_context(|| format!("the root image's USER is {text:?}; give --user"))
    }

    /// A container image's `ENV`, without what would undo the guest's desktop or its GPU.
    pub(crate) fn environment(&self, has_desktop: bool) -> Vec<OsString> {
        let is_kept = |pair: &&OsString| {
            let name = pair.as_bytes().split(|&byte| byte == b'=').next().unwrap_or_default();
            let is_among = |names: &[&str]| names.iter().any(|it| it.as_bytes() == name);
            !(is_among(&MESA_VARIABLES) || has_desktop && is_among(&DESKTOP_VARIABLES))
        };
        self.container().iter().flat_map(|it| &it.environment).filter(is_kept).cloned().collect()
    }

    /// The host's folder that the guest mounts as this root, if it is one.
    pub(crate) fn folder(&self) -> Option<&Path> {
        match self {
            Self::Host => Some(Path::new("/")),
            Self::Container(RootImage { files: Files::Folder(folder), .. }) => Some(folder),
            _ => None,
        }
    }

    /// The same for a disk.
    pub(crate) fn disk(&self) -> Option<&Path> {
        match self {
            Self::Container(RootImage { files: Files::Disk(disk), .. }) => Some(disk),
            _ => None,
        }
    }

    /// The option that gives this root, as far as a saved guest depends on it.
    pub(crate) fn option(&self) -> Option<String> {
        match self {
            Self::GuestImage => None,
            Self::Host => Some("--host-root".into()),
            Self::Container(image) => Some(format!("--root-image {}", image.id)),
        }
    }
}
