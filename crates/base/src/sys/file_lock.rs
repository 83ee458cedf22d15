//! Byte-range locks that belong to an open file: Linux's "open file description" locks.
//!
//! A classic POSIX lock belongs to the process, which loses it at any `close` of the same file.

use std::fs::File;
use std::os::fd::AsRawFd;

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_UNLCK, F_WRLCK, c_int};

/// Locks a range of `file` exclusively, without waiting. Returns whether it could.
pub fn try_lock_range(file: &File, start: u64, length: u64) -> bool {
    lock_command(file, F_OFD_SETLK, F_WRLCK, start, length).is_some()
}

/// Releases whatever `file` has locked in a range.
pub fn unlock_range(file: &File, start: u64, length: u64) {
    lock_command(file, F_OFD_SETLK, F_UNLCK, start, length);
}

/// The length of the lock that another open file holds on the byte at `offset`, if one does.
pub fn lock_length(file: &File, offset: u64) -> Option<u64> {
    let lock = lock_command(file, F_OFD_GETLK, F_WRLCK, offset, 1)?;
    let is_locked = c_int::from(lock.l_type) != F_UNLCK;
    is_locked.then_some(lock.l_len as u64)
}

/// Runs a locking command of `fcntl`. On success, returns the lock as the kernel has left it.
fn lock_command(
    file: &File,
    command: c_int,
    kind: c_int,
    start: u64,
    length: u64,
) -> Option<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start as _,
        l_len: length as _,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and both of our commands take this structure.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) };
    (result == 0).then_some(lock)
}
