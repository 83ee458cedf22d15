//! The cache of guest images.
//!
//! An image is a folder named after its recipe, holding `kernel`, the same unpacked as `vmlinux`,
//! `initrd` and `root.squashfs`. It is built under another name and then renamed, so a folder with
//! an image's name is always whole. The folder's modification time is the image's last use.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::cache::{Cached, CachedKind};
use super::recipe::Recipe;
use super::{build, progress};

/// The name of the image for `recipe`. It changes with the recipe, and with how this version of
/// virtgpud builds images.
fn image_name(recipe: &Recipe) -> String {
    let mut hash = Sha256::new();
    for part in build::fingerprint().chain(recipe.packages.iter().map(String::as_str)) {
        hash.update(part);
        hash.update([0]);
    }
    hash.update(&recipe.suite);
    let label = recipe.packages.first().map_or("default", String::as_str);
    format!("{label}-{:.10x}", hash.finalize())
}

/// The folder of all that we cache for the user.
pub(crate) fn cache_folder() -> Result<PathBuf> {
    let home = virtgpud_base::paths::cache_home()
        .context("there is no home folder for the image cache; set XDG_CACHE_HOME")?;
    Ok(home.join("virtgpud"))
}

/// The folder that holds the user's guest images.
pub struct ImageCache {
    pub folder: PathBuf,
}

impl ImageCache {
    /// Opens the cache, and creates its folder if need be.
    pub fn open() -> Result<Self> {
        let folder = cache_folder()?.join("images");
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}; set XDG_CACHE_HOME", folder.display()))?;
        Ok(Self { folder })
    }

    /// Returns the folder of the image for `recipe`, after building the image if it is missing.
    pub async fn get_or_build(&self, recipe: &Recipe) -> Result<PathBuf> {
        let image = self.folder.join(image_name(recipe));
        if let Ok(folder) = File::open(&image) {
            // An image in a read-only cache is still good.
            let _ = folder.set_modified(SystemTime::now());
            return Ok(image);
        }
        let _lock = self.lock().await?;
        // Whoever held the lock may have built this very image.
        if !image.exists() {
            let work = self.workspace()?;
            build::build(recipe, work.path()).await?;
            fs::rename(work.keep(), &image)?;
        }
        Ok(image)
    }

    /// Describes every image in the cache, in the order of their names.
    pub fn list(&self) -> Result<Vec<Cached>> {
        let mut images = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let Ok(list) = fs::read_to_string(entry.path().join(build::PACKAGE_LIST)) else {
                continue;
            };
            let name = entry.file_name().to_string_lossy().into_owned();
            let packages: Vec<_> = list.lines().map(String::from).collect();
            let bytes = fs::read_dir(entry.path())?
                .filter_map(|file| Some(file.ok()?.metadata().ok()?.len()))
                .sum();
            let suite =
                fs::read_to_string(entry.path().join(build::SUITE_FILE)).unwrap_or_default();
            let is_current = Recipe::new(packages.clone(), &suite)
                .is_ok_and(|recipe| image_name(&recipe) == name);
            let last_use = entry.metadata()?.modified()?;
            let kind = CachedKind::Guest { suite, packages, is_current };
            images.push(Cached { name, bytes, last_use, kind });
        }
        images.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(images)
    }

    pub(crate) async fn remove(&self, name: &str) -> Result<()> {
        let _lock = self.lock().await?;
        let trash = self.workspace()?;
        fs::rename(self.folder.join(name), trash.path().join(name))?;
        Ok(trash.close()?)
    }

    /// Makes a folder for work in progress. The caller holds the lock, so any other such folder was
    /// left by a process that was killed, and is removed.
    fn workspace(&self) -> Result<tempfile::TempDir> {
        let parent = self.folder.join(".unfinished");
        let _ = fs::remove_dir_all(&parent);
        fs::create_dir_all(&parent)?;
        Ok(tempfile::tempdir_in(parent)?)
    }

    /// Locks the cache until the file is dropped. The kernel releases the lock however its holder ends.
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
