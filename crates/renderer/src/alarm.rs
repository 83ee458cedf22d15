//! The alarm that stops the renderer for a rescue, and the signal handler that raises it at a crash.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};

use rustix::event::{EventfdFlags, eventfd, poll};

const CRASH_SIGNALS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGABRT];
const NO_SIGNAL: c_int = 0;

static ALARM: OnceLock<Alarm> = OnceLock::new();

/// The process's one alarm. Once raised, it stays so.
pub struct Alarm {
    /// It is readable once the alarm is raised.
    event: OwnedFd,
    is_raised: AtomicBool,
    /// The first of [`CRASH_SIGNALS`] that has come.
    signal: AtomicI32,
    has_main_thread_crashed: AtomicBool,
}

impl Alarm {
    /// Makes a crash raise the alarm and stop its thread, where it would have ended the process.
    pub fn install() -> io::Result<&'static Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let alarm = ALARM.get_or_init(|| Self {
            event,
            is_raised: false.into(),
            signal: NO_SIGNAL.into(),
            has_main_thread_crashed: false.into(),
        });
        // SAFETY: all zeros is a valid `sigaction`.
        let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
        action.sa_sigaction = handle_crash as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        for signal in CRASH_SIGNALS {
            // SAFETY: the handler uses only atomics and plain system calls.
            if unsafe { libc::sigaction(signal, &action, null_mut()) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(alarm)
    }

    pub fn raise(&self) {
        self.is_raised.store(true, SeqCst);
        let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
    }

    pub fn is_raised(&self) -> bool {
        self.is_raised.load(SeqCst)
    }

    /// The signal that has raised the alarm, if one has.
    pub fn signal(&self) -> Option<c_int> {
        Some(self.signal.load(SeqCst)).filter(|&signal| signal != NO_SIGNAL)
    }

    /// Ends the process with that signal after all, so that it dumps its core where it may.
    pub fn end_process_if_crashed(&self) {
        if let Some(signal) = self.signal() {
            // SAFETY: these calls take only numbers.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }

    pub fn has_main_thread_crashed(&self) -> bool {
        self.has_main_thread_crashed.load(SeqCst)
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

/// Stops the calling thread until the process is killed.
pub fn sleep_forever() -> ! {
    loop {
        let _ = poll(&mut [], None);
    }
}

extern "C" fn handle_crash(signal: c_int, info: &libc::siginfo_t, _registers: *mut c_void) {
    let Some(alarm) = ALARM.get() else { return };
    // A signal from another process says nothing about the thread that it has happened to reach.
    let has_crashed = info.si_code != libc::SI_USER;
    // SAFETY: these calls have no conditions.
    if has_crashed && unsafe { libc::gettid() == libc::getpid() } {
        alarm.has_main_thread_crashed.store(true, SeqCst);
    }
    let _ = alarm.signal.compare_exchange(NO_SIGNAL, signal, SeqCst, SeqCst);
    alarm.raise();
    if has_crashed {
        sleep_forever();
    }
}
