//! Setting up child processes, and ending this one.

use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, set_parent_process_death_signal};

use super::fd::close_others_at_exec;

/// The path by which we start another process of our own.
///
/// It names the running build even after an upgrade has replaced the file, so both ends of a channel
/// always speak the same protocol.
pub const THIS_PROGRAM: &str = "/proc/self/exe";

/// Makes the kernel send `signal` to the child when the thread that starts it ends.
pub fn end_with_parent(command: &mut Command, signal: Signal) {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(set_parent_process_death_signal(Some(signal))?)) };
}

/// Lets the child outlive us and our terminal. It gets none of the descriptors that we inherited.
pub fn detach(command: &mut Command) {
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(|| {
            close_others_at_exec();
            rustix::process::setsid()?;
            Ok(())
        })
    };
}

/// Leaves the descriptor `fd` open in the child, under the same number.
pub fn pass_descriptor(command: &mut Command, fd: RawFd) {
    // SAFETY: the closure makes one system call, which accepts any number.
    unsafe {
        command.pre_exec(move || match libc::fcntl(fd, libc::F_SETFD, 0) {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        })
    };
}

/// Makes the child ignore `signals` from its start, or else take the default action for them.
pub fn set_ignored(command: &mut Command, signals: &'static [Signal], are_ignored: bool) {
    let action = if are_ignored { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: the closure makes only system calls, and installs no handler.
    unsafe {
        command.pre_exec(move || {
            for signal in signals {
                libc::signal(signal.as_raw(), action);
            }
            Ok(())
        })
    };
}

/// Ends the process without running the exit handlers of C libraries.
///
/// Mesa's handlers would free memory that other threads may still be using, and so turn a clean exit
/// into a crash.
pub fn exit(status: u8) -> ! {
    let _ = io::stdout().flush();
    // SAFETY: _exit has no preconditions.
    unsafe { libc::_exit(status.into()) }
}
