//! All that the launcher caches, as `virtgpud image` lists and removes it: guest images, flattened container
//! images, and templates.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use virtgpud_container::{cached_images, remove_cached_image};

use crate::image::ImageCache;
use crate::root::container_cache;
use crate::template;

/// How many digits of a container image's digest are in its name, as with Docker.
const SHORT_ID_DIGITS: usize = 12;

/// A guest image or a container image in the cache.
pub struct Cached {
    pub name: String,
    pub bytes: u64,
    pub last_use: SystemTime,
    pub kind: CachedKind,
}

pub enum CachedKind {
    Guest {
        suite: String,
        packages: Vec<String>,
        /// Whether this version of virtgpud would use the image for the same recipe.
        is_current: bool,
    },
    Container {
        /// The path or the reference that it was first made from.
        source: String,
        path: PathBuf,
    },
}

impl Cached {
    /// The guest images by name, and then the container images by their last use.
    pub fn list() -> Result<Vec<Self>> {
        let mut all = ImageCache::open()?.list()?;
        for image in cached_images(&container_cache()?)? {
            let id = image.path.file_stem().unwrap_or_default().to_string_lossy();
            all.push(Self {
                name: format!("container-{id:.SHORT_ID_DIGITS$}"),
                bytes: image.size,
                last_use: image.last_use,
                kind: CachedKind::Container { source: image.source, path: image.path },
            });
        }
        Ok(all)
    }

    /// Removes all of `names` or, if one is unknown, none. Guests that are running carry on.
    pub async fn remove(names: &[String]) -> Result<()> {
        let mut known = Self::list()?;
        for name in names {
            let image = known.iter().find(|image| image.name == *name);
            image.with_context(|| {
                format!("there is no image {name:?}; see `virtgpud image list`")
            })?;
        }
        known.retain(|image| names.contains(&image.name));
        Self::remove_each(&known).await
    }

    /// Removes what this version cannot use, and what has not been used for the time `unused`. Returns the images
    /// among that.
    pub async fn prune(unused: Duration) -> Result<Vec<Self>> {
        let limit = SystemTime::now().checked_sub(unused).unwrap_or(SystemTime::UNIX_EPOCH);
        let mut old = Self::list()?;
        old.retain(|image| {
            image.last_use <= limit
                || matches!(image.kind, CachedKind::Guest { is_current: false, .. })
        });
        Self::remove_each(&old).await?;
        template::remove_unused_since(limit);
        Ok(old)
    }

    pub async fn remove_all() -> Result<()> {
        Self::remove_each(&Self::list()?).await?;
        template::remove_unused_since(SystemTime::now());
        Ok(())
    }

    async fn remove_each(images: &[Self]) -> Result<()> {
        for image in images {
            match &image.kind {
                CachedKind::Guest { .. } => ImageCache::open()?.remove(&image.name).await?,
                CachedKind::Container { path, .. } => remove_cached_image(path)?,
            }
        }
        Ok(())
    }
}
