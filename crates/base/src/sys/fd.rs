//! File descriptors that come from outside Rust: from the parent process, or from a library.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The lowest descriptor that is not a standard stream.
const FIRST_OTHER_FD: RawFd = libc::STDERR_FILENO + 1;

/// Duplicates a descriptor that a library lends by its number. Fails if `fd` is not open.
pub fn duplicate(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: fcntl accepts any number, and leaves the original descriptor as it is.
    let copy = unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, FIRST_OTHER_FD) };
    if copy < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: fcntl has just made this descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// Takes over a descriptor that the parent process left open for us. Fails if `fd` is not open.
///
/// The result has another number, and `fd` is closed, unless it is a standard stream.
///
/// # Safety
///
/// Nothing in this process may own `fd`. Where the user chooses the number, that holds only while
/// the process has no file of its own open.
pub unsafe fn inherit_fd(fd: RawFd) -> io::Result<OwnedFd> {
    let copy = duplicate(fd)?;
    if fd >= FIRST_OTHER_FD {
        // SAFETY: `fd` is open, since it could be duplicated, and the caller says that it has no owner.
        drop(unsafe { OwnedFd::from_raw_fd(fd) });
    }
    Ok(copy)
}

/// Closes every descriptor but the standard streams, to be rid of any that the parent left open.
///
/// # Safety
///
/// Nothing in this process may own a descriptor yet.
pub unsafe fn close_inherited() {
    // SAFETY: the caller says that none of these descriptors has an owner.
    unsafe { libc::syscall(libc::SYS_close_range, FIRST_OTHER_FD, u32::MAX, 0) };
}

/// Marks every descriptor but the standard streams to be closed at the next `exec`.
pub fn close_others_at_exec() {
    // SAFETY: with this flag, the call closes nothing yet.
    unsafe {
        libc::syscall(libc::SYS_close_range, FIRST_OTHER_FD, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
    };
}

/// Registers `fd` with tokio, so that a task can wait until it is ready.
pub fn readiness_of(fd: Arc<OwnedFd>, interest: Interest) -> io::Result<AsyncFd<Arc<OwnedFd>>> {
    // SAFETY: the `Arc` keeps the descriptor open, and lets nobody replace it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::{Read, Write};
    use std::os::fd::IntoRawFd;

    use super::*;

    #[test]
    fn an_inherited_descriptor_is_taken_over() {
        let (mut reader, writer) = io::pipe().unwrap();
        // SAFETY: `into_raw_fd` has given up the descriptor.
        let mut inherited = File::from(unsafe { inherit_fd(writer.into_raw_fd()) }.unwrap());
        inherited.write_all(b"hello").unwrap();
        let mut received = [0; 5];
        reader.read_exact(&mut received).unwrap();
        assert_eq!(&received, b"hello");
    }

    #[test]
    fn a_number_that_is_no_descriptor_is_an_error() {
        assert_eq!(duplicate(-1).unwrap_err().raw_os_error(), Some(libc::EBADF));
    }
}
