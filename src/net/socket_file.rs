//! Listening on a Unix socket path that an earlier process may have left behind.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("{} is in use by a running process; stop it or choose another path", .0.display())]
    InUse(PathBuf),
    #[error("{} exists and is not a socket; remove it or choose another path", .0.display())]
    NotASocket(PathBuf),
    #[error("cannot listen on {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

/// The file of a listening socket. Dropping it removes the file, unless it has been replaced.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// The file goes into `files`, whose owner decides when it is removed.
pub fn bind(path: &Path, files: &mut Vec<SocketFile>) -> Result<UnixListener, BindError> {
    let failed = |cause| BindError::Io(path.to_owned(), cause);
    let listener = match UnixListener::bind(path) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            // Two processes must not both find the file stale, and remove each other's socket.
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            let _turn =
                File::open(folder.unwrap_or(Path::new("."))).inspect(|folder| drop(folder.lock()));
            if !fs::symlink_metadata(path).map_err(failed)?.file_type().is_socket() {
                return Err(BindError::NotASocket(path.to_owned()));
            }
            if is_live(path).map_err(failed)? {
                return Err(BindError::InUse(path.to_owned()));
            }
            fs::remove_file(path).and_then(|()| UnixListener::bind(path))
        }
        outcome => outcome,
    }
    .map_err(failed)?;
    let inode = fs::symlink_metadata(path).map_err(failed)?.ino();
    files.push(SocketFile { path: path.to_owned(), inode });
    Ok(listener)
}

/// Asks with the wrong kind of socket, which the kernel answers by itself. A real connection would
/// reach the owner, and many vhost-user backends exit when their one client leaves.
fn is_live(path: &Path) -> io::Result<bool> {
    match UnixDatagram::unbound()?.connect(path) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(false),
        Err(error) if error.raw_os_error() != Some(libc::EPROTOTYPE) => Err(error),
        _ => Ok(true),
    }
}
