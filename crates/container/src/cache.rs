//! The folder of flattened images.
//!
//! | File | Holds |
//! |---|---|
//! | `ID.squashfs` | An image. It never changes, since saved guests rely on its modification time. |
//! | `ID.json` | The image's [`Description`]. Its modification time is the image's last use. |
//! | `ID.lock` | Nothing. A process locks it while it flattens the image. |
//! | `HASH.source` | A [`SourceRecord`]: which image an archive or a reference stood for, when it was last read |
//!
//! Each file appears whole or not at all. The lock only saves work: two processes that flatten one
//! image write the same file system.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::thread;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use oci_spec::image::{Arch, Digest};
use rustix::fs::{AtFlags, CWD, linkat};
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::digest::sha256;
use crate::flatten::flatten;
use crate::limits::LOCK_POLL_INTERVAL;
use crate::manifest::{Image, Store};
use crate::progress::{Reporter, Stage};
use crate::{Files, RootImage};

const IMAGE: &str = "squashfs";
const DESCRIPTION: &str = "json";
const LOCK: &str = "lock";
const SOURCE_RECORD: &str = "source";
const PRIVATE_FILE: u32 = 0o600;
const PRIVATE_FOLDER: u32 = 0o700;

#[derive(Serialize, Deserialize)]
struct Description {
    source: String,
    environment: Vec<String>,
    user: Option<String>,
    lacks_virgl: bool,
}

#[derive(Serialize, Deserialize)]
struct SourceRecord {
    version: String,
    id: Digest,
}

/// The image that a source stood for when it was last read.
pub struct KnownSource {
    /// The time stamps of an archive, or the digest of a manifest.
    pub version: String,
    pub image: RootImage,
}

pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    pub fn open(folder: &Path) -> Result<Self> {
        let created = DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER).create(folder);
        created.with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(Self { folder: path::absolute(folder)? })
    }

    /// The cached form of `image`, which is made from the layers in `store` if there is none.
    pub fn get_or_flatten(
        &self,
        image: &Image,
        store: &dyn Store,
        source: &str,
        reporter: &Reporter,
    ) -> Result<RootImage> {
        if let Some(found) = self.get(&image.id) {
            return Ok(found);
        }
        let _lock = Lock::take(self.path(&image.id, LOCK), reporter)
            .with_context(|| self.write_failure())?;
        if let Some(found) = self.get(&image.id) {
            return Ok(found);
        }
        let disk = self.unnamed_file()?;
        let mesa = flatten(&image.layers, store, self.unnamed_file()?, &disk, reporter)?;
        let description = Description {
            source: source.to_owned(),
            environment: image.environment.clone(),
            user: image.user.clone(),
            lacks_virgl: mesa.lacks_virgl(),
        };
        self.write_json(&self.path(&image.id, DESCRIPTION), &description)?;
        self.publish(disk, &self.path(&image.id, IMAGE)).with_context(|| self.write_failure())?;
        self.get(&image.id).context("it has been removed from the cache just now")
    }

    pub fn recall(&self, source: &str) -> Option<KnownSource> {
        let record: SourceRecord = read_json(&self.record_path(source))?;
        Some(KnownSource { image: self.get(&record.id)?, version: record.version })
    }

    pub fn remember(&self, source: &str, version: &str, id: &Digest) -> Result<()> {
        let record = SourceRecord { version: version.to_owned(), id: id.clone() };
        self.write_json(&self.record_path(source), &record)
    }

    pub fn unnamed_file(&self) -> Result<File> {
        let file = tempfile::tempfile_in(&self.folder).with_context(|| self.write_failure())?;
        file.set_permissions(Permissions::from_mode(PRIVATE_FILE))?;
        Ok(file)
    }

    /// Looks an image up, and marks it as used.
    fn get(&self, id: &Digest) -> Option<RootImage> {
        let description: Description = read_json(&self.path(id, DESCRIPTION))?;
        let path = self.path(id, IMAGE);
        path.metadata().ok()?;
        // An image in a read-only cache is still good.
        let _ = File::open(self.path(id, DESCRIPTION)).ok()?.set_modified(SystemTime::now());
        Some(RootImage {
            files: Files::Disk(path),
            environment: description.environment.into_iter().map(Into::into).collect(),
            user: description.user,
            lacks_virgl: description.lacks_virgl,
            id: id.to_string(),
            registry_failure: None,
        })
    }

    /// Gives an unnamed file a name. Where the file system has no `O_TMPFILE`, that takes a copy.
    fn publish(&self, mut file: File, path: &Path) -> io::Result<()> {
        file.sync_all()?;
        let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
        if let Ok(()) | Err(Errno::EXIST) =
            linkat(CWD, descriptor, CWD, path, AtFlags::SYMLINK_FOLLOW)
        {
            return Ok(());
        }
        let mut copy = NamedTempFile::new_in(&self.folder)?;
        file.rewind()?;
        io::copy(&mut file, copy.as_file_mut())?;
        copy.as_file().sync_all()?;
        copy.persist(path)?;
        Ok(())
    }

    /// A crash of the host may leave the file empty, which [`read_json`] takes for a missing one.
    fn write_json(&self, path: &Path, value: &impl Serialize) -> Result<()> {
        let write = || -> io::Result<()> {
            let mut file = NamedTempFile::new_in(&self.folder)?;
            file.write_all(&serde_json::to_vec(value)?)?;
            file.persist(path)?;
            Ok(())
        };
        write().with_context(|| self.write_failure())
    }

    fn path(&self, id: &Digest, extension: &str) -> PathBuf {
        self.folder.join(id.digest()).with_extension(extension)
    }

    /// Hosts of two architectures may share a home folder, and get different images from one source.
    fn record_path(&self, source: &str) -> PathBuf {
        self.path(&sha256(format!("{} {source}", Arch::default()).as_bytes()), SOURCE_RECORD)
    }

    fn write_failure(&self) -> String {
        format!("cannot write to {}", self.folder.display())
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    fn take(path: PathBuf, reporter: &Reporter) -> io::Result<Self> {
        let file = File::options().append(true).create(true).mode(PRIVATE_FILE).open(&path)?;
        // A file system without locks gives another error, and the work goes ahead.
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            reporter.begin(Stage::Waiting, 0)?;
            thread::sleep(LOCK_POLL_INTERVAL);
        }
        Ok(Self { path, _file: file })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// A flattened image in the cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CachedImage {
    pub path: PathBuf,
    /// The absolute path or the full reference that the image was first made from.
    pub source: String,
    pub size: u64,
    pub last_use: SystemTime,
}

/// Lists the images in the folder `cache`, which need not exist. The one used last comes first.
pub fn cached_images(cache: &Path) -> Result<Vec<CachedImage>> {
    let mut images = Vec::new();
    for path in files_in(cache, IMAGE)? {
        // Another process may have removed the image meanwhile.
        let Ok(metadata) = fs::metadata(&path) else { continue };
        let description = read_json::<Description>(&path.with_extension(DESCRIPTION));
        let source = description.map(|it| it.source).unwrap_or_default();
        let last_use = fs::metadata(path.with_extension(DESCRIPTION)).and_then(|it| it.modified());
        let last_use = last_use.unwrap_or(SystemTime::UNIX_EPOCH);
        images.push(CachedImage { path, source, size: metadata.len(), last_use });
    }
    images.sort_by_key(|image| std::cmp::Reverse(image.last_use));
    Ok(images)
}

/// Removes the image at a [`CachedImage::path`], and the records about it. A guest that has the image
/// open keeps it.
pub fn remove_cached_image(path: &Path) -> Result<()> {
    ensure!(path.extension() == Some(IMAGE.as_ref()), "{} is not a cached image", path.display());
    remove_if_present(path)?;
    remove_if_present(&path.with_extension(DESCRIPTION))?;
    for file in files_in(path.parent().unwrap_or(path), SOURCE_RECORD)? {
        let record = read_json::<SourceRecord>(&file);
        if record.is_none_or(|record| path.file_stem() == Some(record.id.digest().as_ref())) {
            remove_if_present(&file)?;
        }
    }
    Ok(())
}

fn files_in(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listed => listed.with_context(|| format!("cannot list {}", folder.display()))?,
    };
    let paths = entries.flatten().map(|entry| entry.path());
    Ok(paths.filter(|path| path.extension() == Some(extension.as_ref())).collect())
}

fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_cannot_be_linked_is_copied() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("image");
        // Without `O_TMPFILE`, an unnamed file is one that has been removed.
        let mut file = NamedTempFile::new_in(&folder).unwrap().into_file();
        file.write_all(b"contents").unwrap();
        Cache::open(folder.path()).unwrap().publish(file, &path).unwrap();
        assert_eq!(fs::read(path).unwrap(), b"contents");
    }
}
