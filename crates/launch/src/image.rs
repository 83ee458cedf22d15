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

/// What goes into an image.
pub struct Recipe {
    /// Beyond the default ones.
    pub packages: BTreeSet<String>,
    /// The Debian release.
    pub suite: String,
}

impl Recipe {
    pub fn new(packages: impl IntoIterator<Item = String>, suite: &str) -> Result<Self> {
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
        if !is_valid(suite) {
            bail!("`{suite}` is not the name of a Debian release");
        }
        Ok(Self { packages, suite: suite.into() })
    }

    /// Changes with the packages, and with how this version of virtgpud builds images.
    fn name(&self) -> String {
        let mut hash = Sha256::new();
        for part in build::fingerprint().chain(self.packages.iter().map(String::as_str)) {
            hash.update(part);
            hash.update([0]);
        }
        hash.update(&self.suite);
        let label = self.packages.first().map_or("default", String::as_str);
        format!("{label}-{:.10x}", hash.finalize())
    }
}

pub struct CachedImage {
    pub name: String,
    pub bytes: u64,
    pub suite: String,
    pub packages: Vec<String>,
    /// This version of virtgpud would use it.
    pub is_current: bool,
}

pub struct ImageCache {
    pub folder: PathBuf,
}

impl ImageCache {
    pub fn open() -> Result<Self> {
        let home = virtgpud_base::paths::cache_home()
            .context("there is no home folder for the image cache; set XDG_CACHE_HOME")?;
        let folder = home.join("virtgpud/images");
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}; set XDG_CACHE_HOME", folder.display()))?;
        Ok(Self { folder })
    }

    /// Returns the image's folder.
    pub async fn get_or_build(&self, recipe: &Recipe) -> Result<PathBuf> {
        let image = self.folder.join(recipe.name());
        if image.exists() {
            return Ok(image);
        }
        let _turn = self.lock().await?;
        if !image.exists() {
            let work = self.workspace()?;
            build::build(recipe, work.path()).await?;
            fs::rename(work.keep(), &image)?;
        }
        Ok(image)
    }

    pub fn list(&self) -> Result<Vec<CachedImage>> {
        let mut images = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let Ok(list) = fs::read_to_string(entry.path().join(build::PACKAGE_LIST)) else {
                continue;
            };
            let (name, packages) = (
                entry.file_name().to_string_lossy().into_owned(),
                list.lines().map(String::from).collect::<Vec<_>>(),
            );
            let bytes = fs::read_dir(entry.path())?
                .filter_map(|file| Some(file.ok()?.metadata().ok()?.len()))
                .sum();
            let suite =
                fs::read_to_string(entry.path().join(build::SUITE_FILE)).unwrap_or_default();
            let is_current =
                Recipe::new(packages.clone(), &suite).is_ok_and(|recipe| recipe.name() == name);
            images.push(CachedImage { name, bytes, suite, packages, is_current });
        }
        images.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(images)
    }

    /// Removes all of `names` or, if one is unknown, none. Guests that are running carry on.
    pub async fn remove(&self, names: &[String]) -> Result<()> {
        let _turn = self.lock().await?;
        let known = self.list()?;
        if let Some(name) =
            names.iter().find(|&name| !known.iter().any(|image| image.name == *name))
        {
            bail!("there is no image {name:?}; see `virtgpud image list`");
        }
        let bin = self.workspace()?;
        for image in known.iter().filter(|image| names.contains(&image.name)) {
            fs::rename(self.folder.join(&image.name), bin.path().join(&image.name))?;
        }
        Ok(bin.close()?)
    }

    /// A folder for work in progress. The caller holds the lock, so any other was left by a kill.
    fn workspace(&self) -> Result<tempfile::TempDir> {
        let parent = self.folder.join(".unfinished");
        let _ = fs::remove_dir_all(&parent);
        fs::create_dir_all(&parent)?;
        Ok(tempfile::tempdir_in(parent)?)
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
