//! Telling which kind of source the user has named.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use oci_spec::distribution::Reference;

const PATH_STARTS: [&str; 3] = ["/", ".", "~"];
const PATH_ENDS: [&str; 8] = ["/", ".tar", ".tgz", ".gz", ".zst", ".xz", ".bz2", ".oci"];

/// A source. Its paths are absolute and free of links.
#[derive(Debug)]
pub enum Source {
    Folder(PathBuf),
    Layout(PathBuf),
    Archive(PathBuf),
    Registry(Reference),
}

impl Source {
    /// An existing path wins. A mistyped path is never sent to a registry.
    pub fn parse(source: &OsStr) -> Result<Self> {
        let failure = match fs::metadata(source) {
            Ok(found) if found.is_dir() => {
                let folder = fs::canonicalize(source)?;
                let is_layout = folder.join("oci-layout").is_file();
                return Ok(if is_layout { Self::Layout(folder) } else { Self::Folder(folder) });
            }
            Ok(found) if found.is_file() => return Ok(Self::Archive(fs::canonicalize(source)?)),
            Ok(_) => bail!("it is neither a folder nor a regular file"),
            Err(failure) => failure,
        };
        match source.to_str() {
            Some(text) if !looks_like_path(text) => text.parse().map(Self::Registry).context(
                "there is no such file or folder, and it is not a reference such as ubuntu:24.04",
            ),
            _ if failure.kind() == ErrorKind::NotFound => bail!("there is no such file or folder"),
            _ => Err(failure.into()),
        }
    }
}

fn looks_like_path(text: &str) -> bool {
    PATH_STARTS.iter().any(|start| text.starts_with(start))
        || PATH_ENDS.iter().any(|end| text.ends_with(end))
}
