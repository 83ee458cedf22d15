//! What Linux, glibc and the CPU offer beyond the standard library.
//!
//! The `unsafe` code for these is gathered here, so that most crates need none of their own.
#![allow(unsafe_code)]

mod cpu;
mod fd;
mod file_lock;
mod heap;
mod kvm;
mod process;
mod signals;
mod systemd;

pub use self::cpu::{prefetch, with_wide_vectors};
pub use self::fd::{close_inherited, close_others_at_exec, duplicate, inherit_fd, readiness_of};
pub use self::file_lock::{lock_length, try_lock_range, unlock_range};
pub use self::heap::{keep_no_large_blocks, page_bytes, trim_heap};
pub use self::kvm::kvm_extension;
pub use self::process::{
    THIS_PROGRAM, detach, end_with_parent, exit, pass_descriptor, set_ignored,
};
pub use self::signals::Signals;
pub use self::systemd::SystemdNotifier;
