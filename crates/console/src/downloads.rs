//! The folder of the host from which viewers may download. The guest can write to it, so nothing in it is trusted.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::io::Errno;
use serde::Serialize;

use crate::limits::MAX_LISTED_FILES;

/// Its methods wait for the disk. Their paths are relative to the folder.
pub struct Downloads(pub OwnedFd);

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    /// The newest comes first.
    entries: Vec<Entry>,
    /// The folder has more than [`MAX_LISTED_FILES`], or a name that is not UTF-8.
    is_partial: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: String,
    /// `None` for a folder.
    bytes: Option<u64>,
    /// When it was last changed, in seconds since 1970.
    changed: i64,
}

impl Downloads {
    /// A path for Landlock's rule. It leads to this very folder, whatever has been moved into its place.
    pub fn rule_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// The files and folders in `folder`. A link that leads out is left out, and so is a pipe or a socket.
    pub fn list(&self, folder: &Path) -> io::Result<Listing> {
        let mut listing = Listing::default();
        let names = Dir::new(self.open(folder, OFlags::RDONLY | OFlags::DIRECTORY)?)?;
        let is_own = |it: &rustix::io::Result<rustix::fs::DirEntry>| {
            !it.as_ref().is_ok_and(|it| [c".", c".."].contains(&it.file_name()))
        };
        for (index, name) in names.filter(is_own).enumerate() {
            if index == MAX_LISTED_FILES {
                listing.is_partial = true;
                break;
            }
            match name?.file_name().to_str() {
                Ok(name) => listing.entries.extend(self.describe(folder, name)),
                Err(_) => listing.is_partial = true,
            }
        }
        listing.entries.sort_by(|a, b| (b.changed, &a.name).cmp(&(a.changed, &b.name)));
        Ok(listing)
    }

    fn describe(&self, folder: &Path, name: &str) -> Option<Entry> {
        let status = fstat(self.open(&folder.join(name), OFlags::PATH).ok()?).ok()?;
        let bytes = match FileType::from_raw_mode(status.st_mode) {
            FileType::RegularFile => Some(status.st_size as u64),
            FileType::Directory => None,
            _ => return None,
        };
        Some(Entry { name: name.into(), bytes, changed: status.st_mtime })
    }

    /// Opens a plain file, and returns it with its length.
    pub fn open_file(&self, path: &Path) -> io::Result<(File, u64)> {
        // Without NONBLOCK, opening a pipe would wait for its writer.
        let file = self.open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
        let status = fstat(&file)?;
        match FileType::from_raw_mode(status.st_mode) {
            FileType::RegularFile => Ok((file.into(), status.st_size as u64)),
            _ => Err(io::Error::new(ErrorKind::InvalidInput, "it is no plain file")),
        }
    }

    fn open(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let within = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
        let path = Path::new(".").join(path);
        match openat2(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty(), within) {
            Err(Errno::XDEV) => Err(io::Error::other("it leads out of the folder for downloads")),
            outcome => Ok(outcome?),
        }
    }
}
