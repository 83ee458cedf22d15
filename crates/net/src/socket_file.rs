//! Listening on a Unix socket path that an earlier process may have left behind.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::Mode;
use rustix::process::umask;
use virtgpud_base::limits::{CHILD_POLL, KILL_DEADLINE};

/// The longest path that `sockaddr_un` holds.
pub const MAX_SOCKET_PATH_BYTES: usize = 107;

/// Whether `path` is short enough for a Unix socket.
pub fn fits_socket_address(path: &Path) -> bool {
    path.as_os_str().len() <= MAX_SOCKET_PATH_BYTES
}

/// Why we cannot listen on a Unix socket's path.
#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot listen on {}: a socket's path has at most {MAX_SOCKET_PATH_BYTES} bytes", .0.display())]
    TooLong(PathBuf),
    #[error("{} is in use by a running process; stop it or choose another path", .0.display())]
    InUse(PathBuf),
    #[error("{} exists and is not a socket; remove it or choose another path", .0.display())]
    NotASocket(PathBuf),
    #[error("cannot listen on {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

/// Who may connect to a Unix socket, whatever the umask is.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SocketMode {
    /// Only this user
    #[value(name = "600", alias = "0600")]
    User,
    /// The socket's group too
    #[value(name = "660", alias = "0660")]
    Group,
    /// Everybody who can reach its folder
    #[value(name = "666", alias = "0666")]
    Everybody,
}

impl SocketMode {
    fn umask(self) -> Mode {
        Mode::from_raw_mode(match self {
            Self::User => 0o177,
            Self::Group => 0o117,
            Self::Everybody => 0o111,
        })
    }
}

/// The files of listening sockets. Dropping it removes those that have not been replaced.
pub struct SocketFiles {
    mode: SocketMode,
    /// The path and the inode of each file.
    files: Vec<(PathBuf, u64)>,
}

impl SocketFiles {
    pub fn new(mode: SocketMode) -> Self {
        Self { mode, files: Vec::new() }
    }

    /// Listens on `path`, and replaces a socket file that nobody listens on. It changes the umask for
    /// a moment, so no other thread may make a file meanwhile.
    pub fn bind(&mut self, path: &Path) -> Result<UnixListener, BindError> {
        self.bind_with_mode(path, self.mode)
    }

    /// Like [`Self::bind`], for a socket that needs a mode of its own.
    pub fn bind_with_mode(
        &mut self,
        path: &Path,
        mode: SocketMode,
    ) -> Result<UnixListener, BindError> {
        if !fits_socket_address(path) {
            return Err(BindError::TooLong(path.to_owned()));
        }
        let failed = |cause| BindError::Io(path.to_owned(), cause);
        // A chmod afterwards would leave a moment in which anybody could connect.
        let old_umask = umask(mode.umask());
        let bound = retry_while_in_use(|| bind_over_stale(path));
        umask(old_umask);
        let listener = bound.map_err(|cause| match cause.kind() {
            ErrorKind::AddrInUse => BindError::InUse(path.to_owned()),
            ErrorKind::AlreadyExists => BindError::NotASocket(path.to_owned()),
            _ => failed(cause),
        })?;
        let inode = fs::symlink_metadata(path).map_err(failed)?.ino();
        self.files.push((path.to_owned(), inode));
        Ok(listener)
    }

    /// The folders that the files are in, from which the sandbox must let us remove them.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|(path, _)| folder_of(path))
    }
}

impl Drop for SocketFiles {
    fn drop(&mut self) {
        for (path, inode) in &self.files {
            if fs::symlink_metadata(path).is_ok_and(|file| file.ino() == *inode) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// Calls `bind` again for a while if its address is in use. The children of a backend that was killed
/// hold its sockets a moment longer than it does.
pub(crate) fn retry_while_in_use<T>(bind: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let began = Instant::now();
    loop {
        match bind() {
            Err(error)
                if error.kind() == ErrorKind::AddrInUse && began.elapsed() < KILL_DEADLINE =>
            {
                std::thread::sleep(CHILD_POLL)
            }
            outcome => return outcome,
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn bind_over_stale(path: &Path) -> io::Result<UnixListener> {
    match UnixListener::bind(path) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            // Two processes must not both find the file stale, and remove each other's socket.
            let folder = File::open(folder_of(path));
            if let Ok(folder) = &folder {
                let _ = folder.lock();
            }
            if !fs::symlink_metadata(path)?.file_type().is_socket() {
                return Err(ErrorKind::AlreadyExists.into());
            }
            if is_live(path)? {
                return Err(error);
            }
            fs::remove_file(path)?;
            UnixListener::bind(path)
        }
        outcome => outcome,
    }
}

/// Whether a process listens on the socket at `path`.
///
/// It asks with the wrong kind of socket, which the kernel answers by itself. A real connection would
/// reach the owner, and many vhost-user backends exit when their one client leaves.
pub fn is_live(path: &Path) -> io::Result<bool> {
    match UnixDatagram::unbound()?.connect(path) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(false),
        Err(error) if error.raw_os_error() != Some(libc::EPROTOTYPE) => Err(error),
        _ => Ok(true),
    }
}
