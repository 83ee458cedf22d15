//! Container images as the root file system of a guest.
//!
//! [`open`] takes what a user calls an image, and gives files that a guest can mount:
//!
//! | Source | Read by | Result |
//! |---|---|---|
//! | A folder with a root file system | | The folder itself |
//! | An OCI image layout, an OCI archive or a `docker save` archive | `local` | A squashfs image in the cache |
//! | A reference such as `ubuntu:24.04` | `registry` | A squashfs image in the cache |
//!
//! No source is trusted. `flatten` applies the layers to a tree in memory, so a name in a layer never
//! becomes a path on the host. Each layer is checked against the image's configuration, whose digest
//! names the result in the cache. One image therefore cannot take the place of another.

mod archive;
mod cache;
mod decompress;
mod digest;
mod entries;
mod flatten;
pub mod limits;
mod local;
mod manifest;
mod mesa;
mod progress;
mod quote;
mod registry;
mod source;
mod spool;
#[cfg(any(test, feature = "test-support"))]
pub mod test_support;
#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result};
use tokio::sync::{oneshot, watch};

use cache::Cache;
pub use cache::{CachedImage, cached_images, remove_cached_image};
use mesa::MesaSurvey;
use progress::Reporter;
pub use progress::{Progress, Stage};
use registry::LoginFiles;
use source::Source;

/// Where the files of a guest's root are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Files {
    /// The user's own folder, as an absolute path.
    Folder(PathBuf),
    /// A squashfs image with LZ4 compression.
    Disk(PathBuf),
}

/// An image that is ready for a guest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RootImage {
    pub files: Files,
    /// The image's `ENV`, each as `NAME=VALUE`.
    pub environment: Vec<OsString>,
    /// The image's `USER`, as it is written there.
    pub user: Option<String>,
    /// The image has Mesa, but not the driver for our GPU.
    pub lacks_virgl: bool,
    /// The digest of the image's configuration. For a plain folder, `folder:` and its path.
    pub id: String,
    /// Why the registry could not say whether a tag has moved. The image is then the cached one.
    pub registry_failure: Option<String>,
}

/// What to do with a registry's tag whose image is in the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CachedTag {
    /// Ask the registry whether it has moved.
    Check,
    /// Take that image, as the tag has been checked just now.
    Trust,
}

/// Makes the image that `source` names ready for a guest, in the folder `cache` if it needs flattening.
///
/// Dropping the future stops the work, and leaves no part of an image behind.
pub async fn open(
    source: &OsStr,
    cache: &Path,
    tag: CachedTag,
    on_progress: impl FnMut(Progress),
) -> Result<RootImage> {
    open_with_logins(source, cache, tag, LoginFiles::of_user(), on_progress).await
}

async fn open_with_logins(
    source: &OsStr,
    cache: &Path,
    tag: CachedTag,
    logins: LoginFiles,
    mut on_progress: impl FnMut(Progress),
) -> Result<RootImage> {
    let (progress_sender, mut progress) = watch::channel(None);
    let (result_sender, result) = oneshot::channel();
    let (name, cache) = (source.to_owned(), cache.to_owned());
    // A runtime waits for its blocking tasks when it ends, so one of those would delay Ctrl-C.
    thread::Builder::new().name("root-image".into()).spawn(move || {
        let reporter = Reporter::new(progress_sender);
        let _ = result_sender.send(open_blocking(&name, &cache, tag, &logins, &reporter));
    })?;
    while progress.changed().await.is_ok() {
        let latest = *progress.borrow_and_update();
        latest.into_iter().for_each(&mut on_progress);
    }
    let result = result.await.context("the thread that reads the image has failed")?;
    result.with_context(|| format!("cannot use the image {}", source.display()))
}

fn open_blocking(
    source: &OsStr,
    cache: &Path,
    tag: CachedTag,
    logins: &LoginFiles,
    reporter: &Reporter,
) -> Result<RootImage> {
    match Source::parse(source)? {
        Source::Folder(folder) => Ok(RootImage {
            id: format!("folder:{}", folder.display()),
            lacks_virgl: MesaSurvey::of_folder(&folder).lacks_virgl(),
            files: Files::Folder(folder),
            environment: Vec::new(),
            user: None,
            registry_failure: None,
        }),
        Source::Layout(folder) => local::open_layout(&folder, &Cache::open(cache)?, reporter),
        Source::Archive(file) => local::open_archive(&file, &Cache::open(cache)?, reporter),
        Source::Registry(reference) => {
            registry::open(&reference, tag, logins, &Cache::open(cache)?, reporter)
        }
    }
}
