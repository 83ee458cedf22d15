//! Images on this host: OCI image layouts, OCI archives and `docker save` archives.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::Digest;
use rustix::fs::OFlags;
use serde::Deserialize;
use virtgpud_base::files::read_all;

use crate::RootImage;
use crate::archive::Archive;
use crate::cache::Cache;
use crate::digest::verify;
use crate::limits::{MAX_DOCUMENT_BYTES, TIME_STAMP_RESOLUTION};
use crate::manifest::{Image, Location, Store, parse, several_images};
use crate::progress::Reporter;
use crate::quote::quote;

const OCI_INDEX: &str = "index.json";
const DOCKER_MANIFEST: &str = "manifest.json";

pub fn open_layout(folder: &Path, cache: &Cache, reporter: &Reporter) -> Result<RootImage> {
    let store = LocalStore::Layout(folder);
    cache.get_or_flatten(&store.oci_image()?, &store, &folder.to_string_lossy(), reporter)
}

pub fn open_archive(path: &Path, cache: &Cache, reporter: &Reporter) -> Result<RootImage> {
    let source = path.to_string_lossy();
    let file = open_regular(path)?;
    let metadata = file.metadata()?;
    let version = version(&metadata);
    if let Some(known) = cache.recall(&source)
        && known.version == version
    {
        return Ok(known.image);
    }
    outwait_time_stamp(&metadata);

    let archive = Archive::open(file, cache, reporter)?;
    let store = LocalStore::Archive(&archive);
    let has = |name| archive.member(name).is_some();
    let image = match (has(OCI_INDEX), has(DOCKER_MANIFEST)) {
        (true, false) => store.oci_image()?,
        (false, true) => store.docker_image()?,
        // Docker's index may be empty, or list platforms that it has not saved.
        (true, true) => store.oci_image().or_else(|_| store.docker_image())?,
        (false, false) => bail!(
            "it is neither an OCI archive nor one from `docker save`; \
             if it holds a root file system, unpack it and name the folder"
        ),
    };
    let root = cache.get_or_flatten(&image, &store, &source, reporter)?;
    cache.remember(&source, &version, &image.id)?;
    Ok(root)
}

/// A text that changes whenever the file does. No program can set a file's change time back.
fn version(file: &Metadata) -> String {
    let (modified, changed) =
        ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
    format!("{} {} {} {modified:?} {changed:?}", file.dev(), file.ino(), file.len())
}

/// A file that has just been changed could change again without a new [`version`]. After this
/// wait, it cannot.
fn outwait_time_stamp(file: &Metadata) {
    let changed = Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    let age = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(changed);
    thread::sleep(TIME_STAMP_RESOLUTION.saturating_sub(age));
}

/// Opens a file for reading. It refuses a FIFO or a device, which might never end.
fn open_regular(path: &Path) -> Result<File> {
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = File::options().read(true).custom_flags(flags.bits() as i32).open(path)?;
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    Ok(file)
}

/// An entry of the `manifest.json` that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerManifest {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

enum LocalStore<'a> {
    Layout(&'a Path),
    Archive(&'a Archive),
}

impl LocalStore<'_> {
    fn oci_image(&self) -> Result<Image> {
        Image::find(&self.document(OCI_INDEX)?, self)
    }

    fn docker_image(&self) -> Result<Image> {
        let images: Vec<DockerManifest> = parse(&self.document(DOCKER_MANIFEST)?, DOCKER_MANIFEST)?;
        let first = images.first().context("it holds no image")?;
        if images.iter().any(|image| image.config != first.config) {
            let tags = images.iter().map(|image| image.repo_tags.iter().flatten().next());
            let names: Vec<_> = tags.map(|tag| tag.map_or("unnamed", String::as_str)).collect();
            return Err(several_images(&names));
        }
        let configuration = self.document(&first.config)?;
        if let Some(digest) = digest_in_name(&first.config) {
            verify(&configuration, &digest).context("cannot use its configuration")?;
        }
        let layers = first.layers.iter().flatten();
        let layers = layers.map(|name| Ok((Location::Member(name.clone()), self.file(name)?.1)));
        Image::new(&configuration, layers.collect::<Result<_>>()?)
    }

    /// The contents and the size of a file. A layout is only asked for names of our own making.
    fn file(&self, name: &str) -> Result<(Box<dyn Read + '_>, u64)> {
        match self {
            Self::Layout(folder) => {
                let file = open_regular(&folder.join(name))
                    .with_context(|| format!("cannot open {}", quote(name)))?;
                let size = file.metadata()?.len();
                Ok((Box::new(file), size))
            }
            Self::Archive(archive) => {
                let (contents, size) =
                    archive.member(name).with_context(|| format!("it lacks {}", quote(name)))?;
                Ok((Box::new(contents), size))
            }
        }
    }

    fn document(&self, name: &str) -> Result<Vec<u8>> {
        read_all(self.file(name)?.0, MAX_DOCUMENT_BYTES)
            .with_context(|| format!("cannot read {}", quote(name)))
    }
}

impl Store for LocalStore<'_> {
    fn manifest(&self, digest: &Digest) -> Result<Vec<u8>> {
        self.document(&blob_name(digest))
    }

    fn configuration(&self, digest: &Digest) -> Result<Vec<u8>> {
        self.document(&blob_name(digest))
    }

    fn layer(&self, location: &Location) -> Result<Box<dyn Read + '_>> {
        let (contents, _) = match location {
            Location::Digest(digest) => self.file(&blob_name(digest))?,
            Location::Member(name) => self.file(name)?,
        };
        Ok(contents)
    }
}

/// The grammar of digests allows neither a slash nor `..`, so this name stays inside a layout.
fn blob_name(digest: &Digest) -> String {
    format!("blobs/{}/{}", digest.algorithm(), digest.digest())
}

/// Docker names a configuration `HEX.json` or `blobs/sha256/HEX`.
fn digest_in_name(name: &str) -> Option<Digest> {
    let hex = name.trim_end_matches(".json").rsplit(['/', ':']).next()?;
    format!("sha256:{hex}").parse().ok()
}
