//! The system calls that Rust's standard library lacks. Their numbers are the same on x86-64 and on AArch64.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long, c_short, c_ulong, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::ptr::null;
use std::time::Duration;

use crate::protocol::TerminalSize;

pub const SIGHUP: u8 = 1;
pub const SIGKILL: u8 = 9;
const POLLIN: c_short = 1;
const TIOCSCTTY: c_ulong = 0x540e;
const TIOCSWINSZ: c_ulong = 0x5414;
const RNDRESEEDCRNG: c_ulong = 0x5207;
const CLOCK_REALTIME: c_int = 0;
const SYS_PIDFD_OPEN: c_long = 434;

#[repr(C)]
struct PollFd {
    fd: c_int,
    events: c_short,
    revents: c_short,
}

unsafe extern "C" {
    pub safe fn sync();
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    safe fn setsid() -> c_int;
    safe fn clock_settime(clock: c_int, seconds_and_nanoseconds: &[u64; 2]) -> c_int;
    fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
    fn poll(fds: *mut PollFd, count: c_ulong, milliseconds: c_int) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
    fn openpty(
        master: &mut c_int,
        slave: &mut c_int,
        name: *const c_void,
        settings: *const c_void,
        size: &[u16; 4],
    ) -> c_int;
}

/// The ids with which a command runs.
#[derive(Clone, Copy)]
pub struct User {
    pub id: u32,
    pub group: u32,
}

impl User {
    pub const ROOT: Self = Self { id: 0, group: 0 };
}

/// Has the child lead a session of its own, as `user`. With `has_terminal`, its stdin becomes that
/// session's controlling terminal.
pub fn start_session(command: &mut Command, user: User, has_terminal: bool) {
    // SAFETY: the closure makes only system calls, and that ioctl takes a number.
    unsafe {
        command.uid(user.id).gid(user.group).pre_exec(move || {
            let has_failed = setsid() < 0 || (has_terminal && ioctl(0, TIOCSCTTY, 0) < 0);
            if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
        })
    };
}

/// Sends a signal to the process group that `leader` leads.
pub fn signal_group(leader: u32, signal: u8) {
    kill(-leader.cast_signed(), signal.into());
}

/// Kills every process except init and this one.
pub fn kill_all_others() {
    kill(-1, SIGKILL.into());
}

/// `now` is the time since 1970.
pub fn set_clock(now: Duration) -> io::Result<()> {
    check(clock_settime(CLOCK_REALTIME, &[now.as_secs(), now.subsec_nanos().into()]))
}

/// Has every random number from now on depend on `seed`.
pub fn reseed(seed: &[u8]) -> io::Result<()> {
    let mut pool = File::options().write(true).open("/dev/urandom")?;
    pool.write_all(seed)?;
    // SAFETY: that ioctl takes no argument.
    check(unsafe { ioctl(pool.as_raw_fd(), RNDRESEEDCRNG) })
}

fn check(status: c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Opens a pseudo-terminal. Returns our end, and then the command's.
pub fn open_terminal([rows, columns]: TerminalSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the two pointers may be null, and on success both descriptors are new.
    let [ours, theirs] = unsafe {
        if openpty(&mut ours, &mut theirs, null(), null(), &[rows, columns, 0, 0]) < 0 {
            return Err(io::Error::last_os_error());
        }
        [OwnedFd::from_raw_fd(ours), OwnedFd::from_raw_fd(theirs)]
    };
    // openpty does not set close-on-exec, but `try_clone` does.
    Ok((ours.try_clone()?, theirs.try_clone()?))
}

/// Sets the size of a pseudo-terminal.
pub fn resize(terminal: &File, [rows, columns]: TerminalSize) {
    // SAFETY: the array has the layout of `struct winsize`.
    unsafe { ioctl(terminal.as_raw_fd(), TIOCSWINSZ, &[rows, columns, 0, 0]) };
}

/// A descriptor that is readable once `child` has ended.
pub fn pidfd_of(child: &Child) -> io::Result<OwnedFd> {
    // SAFETY: the call takes two numbers, and on success the descriptor is new.
    unsafe {
        match syscall(SYS_PIDFD_OPEN, c_long::from(child.id()), 0 as c_long) {
            ..0 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as c_int)),
        }
    }
}

/// Tells for each file whether a read would return at once. It waits until one would, for up to `limit`.
pub fn readable(files: &[BorrowedFd], limit: Option<Duration>) -> Vec<bool> {
    let watch = |file: &BorrowedFd| PollFd { fd: file.as_raw_fd(), events: POLLIN, revents: 0 };
    let mut watched: Vec<_> = files.iter().map(watch).collect();
    let milliseconds = limit.map_or(-1, |limit| limit.as_millis() as c_int);
    // SAFETY: the pointer and the count are those of the list.
    unsafe { poll(watched.as_mut_ptr(), watched.len() as c_ulong, milliseconds) };
    watched.iter().map(|file| file.revents != 0).collect()
}
