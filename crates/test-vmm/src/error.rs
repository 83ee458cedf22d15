//! How a conversation with a backend can fail.

use std::io::{self, ErrorKind};
use std::time::Duration;

/// The result of any method named `try_*`.
pub type Result<T> = std::result::Result<T, Error>;

/// What has gone wrong between the scripted VMM and a backend.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the backend has hung up")]
    HungUp,
    #[error("the device has not answered in {0:?}")]
    Timeout(Duration),
    #[error("the backend has refused the vhost-user request {0}")]
    Refused(u32),
    #[error("the backend has broken the protocol: {0}")]
    Protocol(String),
    #[error("the ring is full")]
    RingFull,
    #[error(transparent)]
    Memory(#[from] vm_memory::GuestMemoryError),
    #[error(transparent)]
    VfioUser(#[from] vfio_user::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// Classifies the failure of a read or a write on a socket that has this `timeout`.
    pub(crate) fn from_socket(cause: io::Error, timeout: Duration) -> Self {
        match cause.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
                Self::HungUp
            }
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Self::Timeout(timeout),
            _ => Self::Io(cause),
        }
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(cause: rustix::io::Errno) -> Self {
        Self::Io(cause.into())
    }
}
