//! The cache of guest images.
//!
//! An image is a folder named after its recipe, holding `kernel`, the same unpacked as `vmlinux`,
//! `initrd` and `root.squashfs`. It is built under another name and then renamed, so a folder with
//! an image's name is always whole.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};

use super::{build, progress};

const DEFAULT_NAME: &str = "default";

/// What goes into an image.
pub struct Recipe {
    /// Beyond the default ones.
    pub packages: BTreeSet<String>,
}

impl Recipe {
    pub fn new(packages: impl IntoIterator<Item = String>) -> Result<Self> {
        let packages: BTreeSet<_> =
            packages.into_iter().map(|name| name.trim().to_owned()).collect();
        let is_valid = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.bytes().all(|byte| {
                    byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"+-.".contains(&byte)
                })
        };
        if let Some(name) = packages.iter().find(|name| !is_valid(name)) {
            bail!("`{name}` is not the name of a Debian package");
        }
        Ok(Self { packages })
    }

    /// Changes with the packages, and with how this version of virtgpud builds images.
    fn name(&self) -> String {
        let mut hash = Sha256::new();
        for part in build::fingerprint().chain(self.packages.iter().map(String::as_str)) {
            hash.update(part);
            hash.update([0]);
        }
        let label = self.packages.first().map_or(DEFAULT_NAME, String::as_str);
        format!("{label}-{:.10x}", hash.finalize())
    }
}

pub struct GuestImage {
    pub folder: PathBuf,
}

pub struct ImageCache {
    folder: PathBuf,
}

impl ImageCache {
    pub fn open() -> Result<Self> {
        let home = crate::paths::cache_home()
            .context("there is no home folder for the image cache; set XDG_CACHE_HOME")?;
        let folder = home.join("virtgpud/images");
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}; set XDG_CACHE_HOME", folder.display()))?;
        Ok(Self { folder })
    }

    pub async fn get_or_build(&self, recipe: &Recipe) -> Result<GuestImage> {
        let image = GuestImage { folder: self.folder.join(recipe.name()) };
        if image.folder.exists() {
            return Ok(image);
        }
        let _turn = self.lock().await?;
        if !image.folder.exists() {
            // Whatever is here was left by a build that was killed, since we hold the lock.
            let staging = self.folder.join(".building");
            let _ = fs::remove_dir_all(&staging);
            let work = tempfile::tempdir_in(fs::create_dir_all(&staging).map(|()| &staging)?)?;
            build::build(recipe, work.path()).await?;
            fs::rename(work.keep(), &image.folder)?;
        }
        Ok(image)
    }

    /// The kernel releases the lock however its holder ends.
    async fn lock(&self) -> Result<File> {
        let folder = File::open(&self.folder)?;
        match folder.try_lock() {
            Ok(()) => Ok(folder),
            Err(TryLockError::Error(error)) => Err(error).context("cannot lock the image cache"),
            Err(TryLockError::WouldBlock) => {
                progress::note("waiting for another virtgpud to finish building an image");
                Ok(tokio::task::spawn_blocking(move || folder.lock().map(|()| folder)).await??)
            }
        }
    }
}
