//! Tests of the whole way from a source to a file system, which is read back.

mod cache;
mod layers;
mod registry;
mod sources;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::PathBuf;

use anyhow::Result;
use backhand::{FilesystemReader, InnerNode, NodeHeader};
use tempfile::TempDir;

use crate::registry::LoginFiles;
use crate::test_support::{TarBuilder, TestImage};
use crate::{CachedTag, Files, Progress, RootImage, open_with_logins};

/// A folder for a test's sources, cache and logins.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    fn open(&self, source: impl AsRef<OsStr>) -> Result<RootImage> {
        self.open_watching(source.as_ref(), &mut |_| {})
    }

    #[tokio::main(flavor = "current_thread")]
    async fn open_watching(
        &self,
        source: &OsStr,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<RootImage> {
        let logins = LoginFiles {
            podman: vec![self.path("auth.json")],
            docker: Some(self.path("config.json")),
        };
        open_with_logins(source, &self.path("cache"), CachedTag::Check, logins, on_progress).await
    }

    /// Opening `source` must fail, with a message that has `words`.
    #[track_caller]
    fn refuses(&self, source: impl AsRef<OsStr>, words: &str) {
        let message = format!("{:#}", self.open(source).unwrap_err());
        assert!(message.contains(words), "{message}");
    }

    fn cache_files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.path("cache")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

fn tar() -> TarBuilder {
    TarBuilder::default()
}

/// An image with the one file `/hello`.
fn greeting(text: &str) -> TestImage {
    TestImage::new([tar().file("hello", text).finish()])
}

fn disk(image: &RootImage) -> &PathBuf {
    let Files::Disk(path) = &image.files else { panic!("{image:?} has no disk") };
    path
}

/// Each path in an image, with its header and with its contents or kind in words.
fn read_back(image: &RootImage) -> BTreeMap<String, (NodeHeader, String)> {
    let file = BufReader::new(File::open(disk(image)).unwrap());
    let reader = FilesystemReader::from_reader(file).unwrap();
    let mut nodes = BTreeMap::new();
    for node in reader.files() {
        let text = match &node.inner {
            InnerNode::File(file) => {
                let mut contents = String::new();
                reader.file(file).reader().read_to_string(&mut contents).unwrap();
                format!("={contents}")
            }
            InnerNode::Dir(_) => "/".into(),
            InnerNode::Symlink(link) => format!(" -> {}", link.link.display()),
            InnerNode::CharacterDevice(it) => format!(" char {:x}", it.device_number),
            InnerNode::BlockDevice(it) => format!(" block {:x}", it.device_number),
            InnerNode::NamedPipe | InnerNode::Socket => "|".into(),
        };
        nodes.insert(node.fullpath.to_string_lossy()[1..].to_owned(), (node.header, text));
    }
    nodes
}

/// One line for each entry of an image but its root.
fn listing(image: &RootImage) -> Vec<String> {
    read_back(image).into_iter().skip(1).map(|(path, (_, text))| path + &text).collect()
}
