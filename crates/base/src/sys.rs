//! The process: its descriptors, locks, signals, children and end.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{self, SignalKind};

/// Still this very build after an upgrade has replaced its file, so that both ends of a channel agree.
pub const THIS_PROGRAM: &str = "/proc/self/exe";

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

/// Closes what whoever started us has left open, apart from the standard streams.
///
/// Call it before opening any file.
pub fn close_inherited() {
    // SAFETY: nothing in this process has claimed any of them.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// Has the next program that this process becomes get only the standard streams.
pub fn close_others_at_exec() {
    // SAFETY: with that flag, it closes nothing yet.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
}

/// Has the child get `signal` when the thread that starts it ends.
pub fn end_with_parent(command: &mut Command, signal: Signal) {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(set_parent_process_death_signal(Some(signal))?)) };
}

/// Has the child outlive us and our terminal, with none of the descriptors that we were left.
pub fn detach(command: &mut Command) {
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(|| {
            close_others_at_exec();
            Ok(rustix::process::setsid().map(drop)?)
        })
    };
}

/// Has the child ignore `signals` from its start, or take them in the default way.
pub fn set_ignored(command: &mut Command, signals: &'static [Signal], are_ignored: bool) {
    let action = if are_ignored { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: the closure makes only system calls, and installs no handler.
    unsafe {
        command.pre_exec(move || {
            signals.iter().for_each(|signal| _ = libc::signal(signal.as_raw(), action));
            Ok(())
        })
    };
}

/// A lock of the open file, as opposed to the process, which any `close` of that file would drop.
fn file_lock(
    file: &File,
    command: libc::c_int,
    kind: libc::c_int,
    start: u64,
    length: u64,
) -> Option<libc::flock> {
    let (l_type, l_whence) = (kind as _, libc::SEEK_SET as _);
    let mut lock =
        libc::flock { l_type, l_whence, l_start: start as _, l_len: length as _, l_pid: 0 };
    // SAFETY: the descriptor is open, and both commands take this structure.
    (unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } == 0).then_some(lock)
}

/// Locks or unlocks a range, and returns whether it could.
pub fn set_lock(file: &File, start: u64, length: u64, is_locked: bool) -> bool {
    let kind = if is_locked { libc::F_WRLCK } else { libc::F_UNLCK };
    file_lock(file, libc::F_OFD_SETLK, kind, start, length).is_some()
}

/// The length of the lock that someone else holds on the byte at `offset`.
pub fn lock_length(file: &File, offset: u64) -> Option<u64> {
    let lock = file_lock(file, libc::F_OFD_GETLK, libc::F_WRLCK, offset, 1)?;
    (libc::c_int::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_len as u64)
}

/// The socket on which systemd has asked to be told that we are ready, if it has.
pub struct SystemdNotifier(Option<io::Result<UnixDatagram>>);

impl SystemdNotifier {
    pub fn connect() -> Self {
        Self(std::env::var_os("NOTIFY_SOCKET").map(|name| {
            let address = match name.as_encoded_bytes().strip_prefix(b"@") {
                Some(name) => SocketAddr::from_abstract_name(name),
                None => SocketAddr::from_pathname(name),
            };
            let socket = UnixDatagram::unbound()?;
            socket.connect_addr(&address?).map(|()| socket)
        }))
    }

    /// Lets the units that are ordered after ours start.
    pub fn announce(self) {
        if let Some(Err(error)) = self.0.map(|socket| socket?.send(b"READY=1")) {
            log::warn!("cannot tell systemd that we are ready: {error}");
        }
    }
}

/// The signals that ask a program to end. Once this exists, they no longer do so by themselves.
pub struct Signals([unix::Signal; 2]);

impl Signals {
    pub fn new() -> io::Result<Self> {
        Ok(Self([unix::signal(SignalKind::interrupt())?, unix::signal(SignalKind::terminate())?]))
    }

    /// Waits for one, and returns its number.
    pub async fn next(&mut self) -> u8 {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => libc::SIGINT as u8,
            _ = terminate.recv() => libc::SIGTERM as u8,
        }
    }

    /// The same, just after one has come. timeout(1) and its like send theirs twice, which counts once.
    pub async fn next_anew(&mut self) -> u8 {
        let echoes = async {
            loop {
                self.next().await;
            }
        };
        let _ = tokio::time::timeout(crate::limits::SIGNAL_ECHO, echoes).await;
        self.next().await
    }
}

/// Ends the process without running the exit handlers of C libraries. Mesa's handlers would free
/// memory that other threads may still be using, and so turn a clean exit into a crash.
pub fn exit(status: u8) -> ! {
    let _ = io::stdout().flush();
    // SAFETY: _exit has no preconditions.
    unsafe { libc::_exit(status.into()) }
}

/// Returns free memory to the kernel. glibc would keep the most that each thread has ever needed.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's locks, and touches only what is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Has each block of a MiB or more go back to the kernel when it is freed. By default, glibc raises
/// that threshold at the first such block, and keeps the later ones.
pub fn keep_no_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's lock, and only changes a setting.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

/// Has tokio report when `fd` is ready.
pub fn readiness_of(fd: Arc<OwnedFd>, interest: Interest) -> io::Result<AsyncFd<Arc<OwnedFd>>> {
    // SAFETY: the `Arc` keeps the descriptor open, and lets nobody replace it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

/// rustix would read it from a file that the sandbox hides.
pub fn page_bytes() -> i64 {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) }
}

/// Runs `work` compiled for AVX2, where the CPU has that. It holds only for what is inlined into `work`.
#[inline(always)]
pub fn with_wide_vectors<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the CPU has the feature.
        return unsafe { wide(work) };
    }
    work()
}

/// Has the CPU fetch memory that will soon be used. Any address will do.
#[inline(always)]
pub fn prefetch(start: *const u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in (0..bytes).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: it is only a hint.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(start.wrapping_add(line).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (start, bytes);
}

/// `KVM_CHECK_EXTENSION`
pub fn kvm_extension(kvm: &File, capability: u32) -> i32 {
    // SAFETY: it takes a number, and touches no memory.
    unsafe { libc::ioctl(kvm.as_raw_fd(), 0xae03, libc::c_ulong::from(capability)) }
}

/// For a descriptor that a library lends by its number.
pub fn duplicate(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: it is only duplicated, which fails if it is not open.
    unsafe { std::os::fd::BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()
}
