//! Listening on a Unix socket path that an earlier process may have left behind.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("{} is in use by a running process; stop it or choose another path", .0.display())]
    InUse(PathBuf),
    #[error("{} exists and is not a socket; remove it or choose another path", .0.display())]
    NotASocket(PathBuf),
    #[error("cannot listen on {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

/// Reads a line for each file, and removes those for which it is `remove`.
const JANITOR: &str = r#"trap '' HUP INT TERM; for file; do read -r order && [ "$order" = remove ] && rm -f -- "$file"; done"#;

/// The files of listening sockets. Dropping it removes those that have not been replaced.
#[derive(Default)]
pub struct SocketFiles {
    /// Each with its inode.
    files: Vec<(PathBuf, u64)>,
    janitor: Option<Child>,
}

impl SocketFiles {
    /// Leaves the removal to a shell. Landlock could let us do it only by letting us remove all that
    /// lies in the same folders.
    pub fn hire_janitor(&mut self) {
        if self.files.is_empty() {
            return;
        }
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", JANITOR, "virtgpud-janitor"])
            .args(self.files.iter().map(|(path, _)| path));
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // Without one the files stay, and the next start replaces them.
        self.janitor = shell.spawn().ok();
    }
}

impl Drop for SocketFiles {
    fn drop(&mut self) {
        for (path, inode) in &self.files {
            let is_ours = fs::symlink_metadata(path).is_ok_and(|file| file.ino() == *inode);
            let _ = match self.janitor.as_mut().and_then(|janitor| janitor.stdin.as_mut()) {
                Some(orders) => writeln!(orders, "{}", if is_ours { "remove" } else { "keep" }),
                None if is_ours => fs::remove_file(path),
                None => Ok(()),
            };
        }
        self.janitor.as_mut().map(Child::wait);
    }
}

pub fn bind(path: &Path, files: &mut SocketFiles) -> Result<UnixListener, BindError> {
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
    files.files.push((path.to_owned(), inode));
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
