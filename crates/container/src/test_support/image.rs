//! Making an image from layers, in each of the forms that users have.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::write::GzEncoder;
use oci_spec::image::Arch;
use serde_json::{Value, json};

use super::{Compression, TarBuilder};
use crate::digest::sha256;

const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

#[derive(Clone)]
pub struct TestImage {
    /// Tar files without compression, the lowest first.
    pub layers: Vec<Vec<u8>>,
    pub environment: Vec<String>,
    pub user: String,
    pub architecture: String,
    /// How the layers are stored, except in [`Self::docker_archive`].
    pub compression: Compression,
}

impl TestImage {
    /// An image for this host.
    pub fn new(layers: impl IntoIterator<Item = Vec<u8>>) -> Self {
        Self {
            layers: layers.into_iter().collect(),
            environment: Vec::new(),
            user: String::new(),
            architecture: Arch::default().to_string(),
            compression: Compression::Gzip,
        }
    }

    /// An image whose one layer has everything in `folder`.
    pub fn from_folder(folder: &Path) -> Self {
        Self::new([TarBuilder::default().contents_of(folder).finish()])
    }

    pub fn configuration(&self) -> Vec<u8> {
        let diff_ids: Vec<_> = self.layers.iter().map(|layer| sha256(layer)).collect();
        let configuration = json!({
            "architecture": self.architecture,
            "os": "linux",
            "config": { "Env": self.environment, "User": self.user },
            "rootfs": { "type": "layers", "diff_ids": diff_ids },
        });
        configuration.to_string().into()
    }

    pub fn id(&self) -> String {
        sha256(&self.configuration()).to_string()
    }

    pub fn oci_archive(&self) -> Vec<u8> {
        let mut blobs = Blobs::default();
        let manifest = blobs.add_image(self);
        blobs.layout_archive(&[manifest]).finish()
    }

    /// The archive that `docker save` wrote before Docker 25.
    pub fn docker_archive(&self) -> Vec<u8> {
        let config = format!("{}.json", sha256(&self.configuration()).digest());
        let mut archive = TarBuilder::default().file(&config, self.configuration());
        let names: Vec<_> = (0..self.layers.len()).map(|it| format!("{it}/layer.tar")).collect();
        for (index, layer) in self.layers.iter().enumerate() {
            archive = match self.layers[..index].iter().position(|earlier| earlier == layer) {
                Some(earlier) => archive.symlink(&names[index], &format!("../{}", names[earlier])),
                None => archive.file(&names[index], layer),
            };
        }
        let manifest = json!([{ "Config": config, "RepoTags": ["app:1"], "Layers": names }]);
        archive.file("manifest.json", manifest.to_string()).finish()
    }
}

/// The parts of images, by digest. Each `add` method gives the descriptor of what it has added.
#[derive(Default)]
pub struct Blobs(pub BTreeMap<String, Vec<u8>>);

impl Blobs {
    pub fn add(&mut self, media_type: &str, bytes: Vec<u8>) -> Value {
        let digest = sha256(&bytes).to_string();
        let descriptor = json!({ "mediaType": media_type, "digest": digest, "size": bytes.len() });
        self.0.insert(digest, bytes);
        descriptor
    }

    pub fn add_image(&mut self, image: &TestImage) -> Value {
        let layer_type = match image.compression {
            Compression::None => "application/vnd.oci.image.layer.v1.tar",
            Compression::Gzip => "application/vnd.oci.image.layer.v1.tar+gzip",
            Compression::Zstd => "application/vnd.oci.image.layer.v1.tar+zstd",
        };
        let stored = image.layers.iter().map(|layer| compress(layer, image.compression));
        let layers: Vec<_> = stored.map(|layer| self.add(layer_type, layer)).collect();
        let config = self.add("application/vnd.oci.image.config.v1+json", image.configuration());
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": config,
            "layers": layers,
        });
        self.add(MANIFEST_TYPE, manifest.to_string().into())
    }

    /// Adds one image for each architecture, and an index of them.
    pub fn add_index(&mut self, images: &[TestImage]) -> Value {
        let mut entries = Vec::new();
        for image in images {
            let mut entry = self.add_image(image);
            entry["platform"] = json!({ "os": "linux", "architecture": image.architecture });
            entries.push(entry);
        }
        self.add(INDEX_TYPE, index(&entries))
    }

    /// The files of an OCI image layout whose index lists `entries`, in a tar file that is still open.
    pub fn layout_archive(&self, entries: &[Value]) -> TarBuilder {
        let mut archive = TarBuilder::default()
            .file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)
            .file("index.json", index(entries));
        for (digest, bytes) in &self.0 {
            archive = archive.file(&format!("blobs/{}", digest.replace(':', "/")), bytes);
        }
        archive
    }

    pub fn write_layout(&self, entries: &[Value], folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        tar::Archive::new(&self.layout_archive(entries).finish()[..]).unpack(folder).unwrap();
    }
}

fn index(entries: &[Value]) -> Vec<u8> {
    json!({ "schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries }).to_string().into()
}

pub fn compress(bytes: &[u8], compression: Compression) -> Vec<u8> {
    match compression {
        Compression::None => bytes.to_vec(),
        Compression::Gzip => {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
        Compression::Zstd => zstd::encode_all(bytes, 1).unwrap(),
    }
}
