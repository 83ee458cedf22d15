//! From an index or a manifest to the configuration and the layers of the image for this host.

use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use oci_spec::image::{ANNOTATION_REF_NAME, Arch, Descriptor, Digest, Os};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::digest::{sha256, verify};
use crate::limits::{MAX_LAYERS, MAX_NESTED_INDEXES};
use crate::quote::quote;

/// Marks an entry of an index as a signature or an attestation of another entry.
const ANNOTATION_SUBJECT: &str = "io.containerd.manifest.subject";

/// Where an image's parts are. Its callers check the digests.
pub trait Store {
    /// Reads an index or a manifest.
    fn manifest(&self, digest: &Digest) -> Result<Vec<u8>>;
    fn configuration(&self, digest: &Digest) -> Result<Vec<u8>>;
    fn layer(&self, location: &Location) -> Result<Box<dyn Read + '_>>;
}

/// How a layer is found in its store.
pub enum Location {
    Digest(Digest),
    /// The name of a file in a `docker save` archive.
    Member(String),
}

pub struct Layer {
    pub location: Location,
    /// The size in the store.
    pub size: u64,
    /// The digest of the decompressed layer.
    pub diff_id: Digest,
}

pub struct Image {
    /// The digest of the configuration.
    pub id: Digest,
    pub environment: Vec<String>,
    pub user: Option<String>,
    /// The lowest layer comes first.
    pub layers: Vec<Layer>,
}

/// An index or a manifest, in OCI's format or Docker's. The media type is optional, so the fields
/// tell which it is.
#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

/// The parts of a configuration that matter here. A flaw in any other part does no harm.
#[derive(Deserialize)]
struct Configuration {
    architecture: Arch,
    os: Os,
    config: Option<Process>,
    rootfs: RootFs,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    env: Option<Vec<String>>,
    user: Option<String>,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<Digest>>,
}

impl Image {
    /// Follows an index or a manifest to its image for this host.
    pub fn find(document: &[u8], store: &dyn Store) -> Result<Self> {
        let mut document: Document = parse(document, "manifest")?;
        for _ in 0..MAX_NESTED_INDEXES {
            let Some(entries) = &document.manifests else { break };
            let digest = choose(entries)?.digest();
            let bytes = store.manifest(digest)?;
            verify(&bytes, digest).context("cannot use its manifest")?;
            document = parse(&bytes, "manifest")?;
        }
        let descriptor =
            document.config.context("it has no manifest in OCI's format or Docker's schema 2")?;
        let configuration = store.configuration(descriptor.digest())?;
        verify(&configuration, descriptor.digest()).context("cannot use its configuration")?;
        let layers = document.layers.unwrap_or_default();
        let layers = layers.iter().map(|it| (Location::Digest(it.digest().clone()), it.size()));
        Self::new(&configuration, layers.collect())
    }

    /// Joins a configuration with the location and the size of each layer.
    pub fn new(configuration: &[u8], layers: Vec<(Location, u64)>) -> Result<Self> {
        let Configuration { architecture, os, config, rootfs } =
            parse(configuration, "configuration")?;
        if !suits_host(&os, &architecture) {
            return Err(wrong_platform(&format!("{os}/{architecture}")));
        }
        ensure!(layers.len() <= MAX_LAYERS, "it has more than {MAX_LAYERS} layers");
        let diff_ids = rootfs.diff_ids.unwrap_or_default();
        ensure!(
            diff_ids.len() == layers.len(),
            "its manifest lists {} layers, and its configuration {}",
            layers.len(),
            diff_ids.len()
        );
        let process = config.unwrap_or_default();
        let mut environment = process.env.unwrap_or_default();
        environment.retain(|variable| is_variable(variable));
        let layers = layers.into_iter().zip(diff_ids);
        Ok(Self {
            id: sha256(configuration),
            environment,
            user: process.user.filter(|user| !user.is_empty()),
            layers: layers
                .map(|((location, size), diff_id)| Layer { location, size, diff_id })
                .collect(),
        })
    }
}

pub fn parse<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|cause| anyhow!("its {what} is not valid: {}", quote(cause.to_string())))
}

pub fn several_images(names: &[&str]) -> anyhow::Error {
    anyhow!("it holds several images ({}); save only the one to run", quote(names.join(", ")))
}

/// The entry of an index that is for this host.
fn choose(entries: &[Descriptor]) -> Result<&Descriptor> {
    let images = entries.iter().filter(|entry| is_image(entry));
    let (mut suitable, others): (Vec<_>, Vec<_>) = images.partition(|entry| {
        entry.platform().as_ref().is_none_or(|it| suits_host(it.os(), it.architecture()))
    });
    // The lowest variant asks the least of the guest's CPU.
    suitable.sort_by_key(|entry| entry.platform().as_ref().and_then(|it| it.variant().clone()));
    let Some(&first) = suitable.first() else {
        let platforms = others.iter().filter_map(|entry| entry.platform().as_ref());
        let names: Vec<_> =
            platforms.map(|it| format!("{}/{}", it.os(), it.architecture())).collect();
        if names.is_empty() {
            bail!("its index lists no image");
        }
        return Err(wrong_platform(&names.join(", ")));
    };
    // Entries with a platform and without a name are forms of one image.
    let is_own_image = |entry: &Descriptor| entry.platform().is_none() || name(entry).is_some();
    if suitable.iter().any(|entry| entry.digest() != first.digest() && is_own_image(entry)) {
        let names: Vec<_> = suitable.iter().map(|entry| name(entry).unwrap_or("unnamed")).collect();
        return Err(several_images(&names));
    }
    Ok(first)
}

fn is_image(entry: &Descriptor) -> bool {
    // BuildKit gives its attestations the platform unknown/unknown.
    let is_attestation =
        entry.platform().as_ref().is_some_and(|it| it.os().to_string() == "unknown");
    !is_attestation && annotation(entry, ANNOTATION_SUBJECT).is_none()
}

fn name(entry: &Descriptor) -> Option<&str> {
    annotation(entry, ANNOTATION_REF_NAME)
}

fn annotation<'a>(entry: &'a Descriptor, key: &str) -> Option<&'a str> {
    entry.annotations().as_ref()?.get(key).map(String::as_str)
}

fn suits_host(os: &Os, architecture: &Arch) -> bool {
    *os == Os::Linux && *architecture == Arch::default()
}

fn wrong_platform(platforms: &str) -> anyhow::Error {
    anyhow!("it is for {}, and this host runs only linux/{}", quote(platforms), Arch::default())
}

/// Whether `text` can be passed to `execve` as a variable.
fn is_variable(text: &str) -> bool {
    text.split_once('=').is_some_and(|(name, _)| !name.is_empty()) && !text.contains('\0')
}
