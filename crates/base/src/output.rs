//! The files that we write on the host for the user: pictures, recordings and logs.
//!
//! Two rules hold for all of them. A new file takes the place of an old one only when it is whole.
//! And nothing that a guest has left in a folder that it shares, such as a symbolic link, can lead
//! a write out of that folder.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::secret::new_token;
use crate::stdio::Blocking;

/// The most symbolic links that we follow in one path, which is Linux's own limit.
const MAX_LINKS: u32 = 40;
/// The permissions to read and write, for everyone. The umask narrows them.
const FILE_MODE: u32 = 0o666;
const PRIVATE_FILE_MODE: u32 = 0o600;

/// A path that the user has named, for a file or for a folder of files.
#[derive(Clone)]
pub struct Destination {
    path: PathBuf,
    /// The folders that a guest may have written to, without links in their paths.
    guest_folders: Vec<PathBuf>,
}

impl Destination {
    /// The paths of `guest_folders`, which a guest may have written to, must have no links in them.
    pub fn new(path: impl Into<PathBuf>, guest_folders: Vec<PathBuf>) -> Self {
        Self { path: path.into(), guest_folders }
    }

    /// The path as the user gave it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The destination of the file `name` in this folder.
    pub fn join(&self, name: &str) -> Self {
        Self::new(self.path.join(name), self.guest_folders.clone())
    }

    /// The words that begin the message of any failure to write here.
    pub fn cannot_write(&self) -> String {
        format!("cannot write {}", self.path.display())
    }

    /// Checks that the file could be made, so that long work does not begin in vain. Changes nothing.
    pub fn check(&self) -> Result<()> {
        let check = || -> io::Result<()> {
            let (folder, name) = self.locate()?;
            if is_system_folder(&folder) {
                return Ok(());
            }
            if folder.join(name).symlink_metadata().is_ok_and(|old| old.is_dir()) {
                return Err(Errno::ISDIR.into());
            }
            Ok(rustix::fs::access(folder, Access::WRITE_OK)?)
        };
        check().with_context(|| self.cannot_write())
    }

    /// Makes this a folder, along with any that are missing on the way to it.
    pub fn make_folder(&self) -> Result<()> {
        let folder = self.resolve(&self.path);
        folder.and_then(|folder| make_folders(&folder)).with_context(|| self.cannot_write())
    }

    /// Opens this folder, and returns it with its path without links. The folder itself must be no link that leads
    /// out of its parent, since we cannot know every folder that a guest has had.
    pub fn open_as_folder(mut self) -> io::Result<(OwnedFd, PathBuf)> {
        self.guest_folders.extend(self.locate().map(|(parent, _)| parent));
        let path = self.resolve(&self.path)?;
        Ok((open_folder(&path)?, path))
    }

    /// Makes the folders that are missing on the way to this file.
    pub fn make_parent(&self) -> Result<()> {
        let located = self.locate();
        located.and_then(|(folder, _)| make_folders(&folder)).with_context(|| self.cannot_write())
    }

    /// Writes the whole file, or leaves what was there.
    pub fn write(&self, contents: &[u8]) -> Result<()> {
        let write = || {
            let mut output = self.create()?;
            Blocking(&output.file).write_all(contents)?;
            output.publish()
        };
        write().with_context(|| self.cannot_write())
    }

    /// Opens a new file for writing. A file that is already there stays until [`NewFile::publish`].
    pub fn create(&self) -> io::Result<NewFile> {
        self.create_with(FILE_MODE)
    }

    /// As [`Self::create`], for a file that no other user may read.
    pub fn create_private(&self) -> io::Result<NewFile> {
        self.create_with(PRIVATE_FILE_MODE)
    }

    /// The file has no permission beyond `most`.
    fn create_with(&self, most: u32) -> io::Result<NewFile> {
        let (folder_path, name) = self.locate()?;
        if is_system_folder(&folder_path) {
            return Ok(NewFile { file: File::create(folder_path.join(name))?, draft: None });
        }
        let folder = open_folder(&folder_path)?;
        let mut old_mode = None;
        if let Ok(old) = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            match FileType::from_raw_mode(old.st_mode) {
                FileType::Fifo => {
                    return Ok(NewFile { file: open_fifo(&folder, name)?, draft: None });
                }
                FileType::RegularFile => old_mode = Some(Mode::from_raw_mode(old.st_mode & most)),
                // Anything else is replaced, and never opened.
                _ => {}
            }
        }
        let draft_name = format!(".unfinished{}", new_token()?);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = old_mode.unwrap_or(Mode::from_raw_mode(most));
        let file = rustix::fs::openat(&folder, &draft_name, flags, mode)?.into();
        let replaces_file = old_mode.is_some();
        let draft = Draft { folder, draft_name, name: name.into(), replaces_file };
        Ok(NewFile { file, draft: Some(draft) })
    }

    /// Returns the path of the file's folder, without links, and the file's name in that folder.
    fn locate(&self) -> io::Result<(PathBuf, &OsStr)> {
        let name = self.path.file_name().ok_or(Errno::ISDIR)?;
        Ok((self.resolve(self.path.parent().unwrap_or(&self.path))?, name))
    }

    /// The path of `folder` without links. Its last parts need not exist.
    fn resolve(&self, folder: &Path) -> io::Result<PathBuf> {
        let start = if folder.is_absolute() { PathBuf::new() } else { std::env::current_dir()? };
        self.follow(start, folder, &mut 0)
    }

    /// Walks from the folder `start` along `path`, and refuses a link that leads out of a guest's
    /// folder. `links` counts the links that have been followed.
    fn follow(&self, start: PathBuf, path: &Path, links: &mut u32) -> io::Result<PathBuf> {
        let mut reached = start;
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = reached.pop(),
                name => reached.push(name),
            }
            let Ok(target) = fs::read_link(&reached) else { continue };
            *links += 1;
            if *links > MAX_LINKS {
                return Err(Errno::LOOP.into());
            }
            let link = reached.clone();
            reached.pop();
            reached = self.follow(reached, &target, links)?;
            let is_escape =
                |folder: &PathBuf| link.starts_with(folder) && !reached.starts_with(folder);
            if self.guest_folders.iter().any(is_escape) {
                return Err(io::Error::other(format!(
                    "{link:?} is a link that a guest could have made; if you mean {reached:?}, name that"
                )));
            }
        }
        Ok(reached)
    }
}

/// A file that is being written. If it is dropped before it is published, nothing of it stays.
pub struct NewFile {
    pub file: File,
    /// `None` once the file is published, and for a device or a FIFO, which is written in place.
    draft: Option<Draft>,
}

/// A file under a temporary name, in the folder where it will be published.
struct Draft {
    folder: OwnedFd,
    draft_name: String,
    name: OsString,
    replaces_file: bool,
}

impl NewFile {
    /// Gives the file its name. It may still be written to afterwards.
    pub fn publish(&mut self) -> io::Result<()> {
        let Some(Draft { folder, draft_name, name, replaces_file }) = &self.draft else {
            return Ok(());
        };
        if *replaces_file {
            // Some file systems tell of a full disk only now.
            self.file.sync_data()?;
        }
        rustix::fs::renameat(folder, draft_name, folder, name)?;
        self.draft = None;
        Ok(())
    }

    /// Gives the file its name, and returns once both would outlast a power cut.
    pub fn publish_durably(&mut self) -> io::Result<()> {
        let Some(Draft { folder, .. }) = &self.draft else { return Ok(()) };
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = rustix::fs::openat(folder, ".", flags, Mode::empty())?;
        self.file.sync_all()?;
        self.publish()?;
        Ok(rustix::fs::fsync(folder)?)
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if let Some(Draft { folder, draft_name, .. }) = &self.draft {
            let _ = rustix::fs::unlinkat(folder, draft_name, AtFlags::empty());
        }
    }
}

/// Whether `folder` holds devices and descriptors, such as `/dev/stdout`, rather than files.
fn is_system_folder(folder: &Path) -> bool {
    folder.starts_with("/proc") || (folder.starts_with("/dev") && !folder.starts_with("/dev/shm"))
}

/// Opens a folder by a resolved path. Fails if a link has appeared in the path since it was resolved.
fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// Makes the folder `path` and any that are missing above it, without following a link.
fn make_folders(path: &Path) -> io::Result<()> {
    match (open_folder(path), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == ErrorKind::NotFound => {
            make_folders(parent)?;
            match rustix::fs::mkdirat(open_folder(parent)?, name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => Ok(()),
                Err(error) => Err(error.into()),
            }
        }
        (outcome, _) => outcome.map(drop),
    }
}

/// Opens a FIFO for writing. This does not wait for a reader, since a FIFO that a guest has made
/// would never get one.
fn open_fifo(folder: &OwnedFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = match rustix::fs::openat(folder, name, flags, Mode::empty()) {
        Err(Errno::NXIO) => return Err(io::Error::other("it is a FIFO that nobody reads")),
        outcome => outcome?,
    };
    match FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) {
        FileType::Fifo => Ok(file.into()),
        _ => Err(io::Error::other("it has been replaced just now")),
    }
}
