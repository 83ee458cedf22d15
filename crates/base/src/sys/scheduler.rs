//! Asking Linux's scheduler to run a thread soon after it wakes.

use std::time::Duration;

/// The shortest time slice that Linux grants. A thread that wakes with a shorter slice than the
/// running thread's takes over its core at once, but gets no larger share of the CPU.
const SHORT_SLICE: Duration = Duration::from_micros(100);

/// Keeps the calling thread from waiting behind busy ones, such as encoders and the guest's CPUs.
/// It suits a thread that passes input on, and does little each time that it wakes.
///
/// Threads and processes that it starts afterwards get the usual slice. Linux before 6.12 ignores the
/// request, and a sandbox refuses it, so call this before entering one.
pub fn wake_promptly() {
    let Ok(nice) = rustix::process::getpriority_process(None) else { return };
    // SAFETY: the call takes no pointer.
    let policy = unsafe { libc::sched_getscheduler(0) };
    // The flag below would take a raised priority from the children, and the user has chosen that.
    if policy != libc::SCHED_OTHER || nice < 0 {
        return;
    }
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: libc::SCHED_FLAG_RESET_ON_FORK as u64,
        sched_nice: nice,
        sched_priority: 0,
        sched_runtime: SHORT_SLICE.as_nanos() as u64,
        sched_deadline: 0,
        sched_period: 0,
    };
    let (this_thread, no_flags) = (0, 0);
    // SAFETY: the kernel reads `size` bytes of `attributes`, and keeps no pointer.
    unsafe { libc::syscall(libc::SYS_sched_setattr, this_thread, &attributes, no_flags) };
}
