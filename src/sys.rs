//! The few process-wide calls that Rust marks unsafe.
#![allow(unsafe_code)]

use std::io::{self, Write};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// Takes ownership of a descriptor that the parent process left open for us.
///
/// Call it before opening any file, or `fd` could name one of our own.
pub fn inherit_fd(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: fcntl accepts any number, and fails if it is not an open descriptor. A standard
    // stream stays with the runtime, since we own only the copy.
    let copy = unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) };
    if copy < 0 {
        return Err(io::Error::last_os_error());
    }
    if fd > libc::STDERR_FILENO {
        // SAFETY: it is open, and nothing in this process has claimed it.
        drop(unsafe { OwnedFd::from_raw_fd(fd) });
    }
    // SAFETY: fcntl has just made it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// Ends the process without running the exit handlers of C libraries. Mesa's free state that its
/// threads and ours may still be using, which would turn a clean exit into a crash.
pub fn exit(status: u8) -> ! {
    let _ = io::stdout().flush();
    // SAFETY: _exit has no preconditions.
    unsafe { libc::_exit(status.into()) }
}
