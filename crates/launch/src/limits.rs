//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// A guest and its desktop, under emulation on a crowded runner.
pub const BOOT_DEADLINE: Duration = Duration::from_secs(300);
/// From SIGTERM to SIGKILL.
pub const STOP_DEADLINE: Duration = Duration::from_secs(5);
/// How long `stop` waits: for the commands' traps, three recordings, QEMU and the backend.
pub const GUEST_STOP_DEADLINE: Duration = Duration::from_secs(180);
/// The end of a guest's console that is kept for a failure.
pub const MAX_CONSOLE_BYTES: usize = 4 << 20;
/// Folders that a guest shares with the host. Each takes one of 31 PCI slots.
pub const MAX_SHARED_FOLDERS: usize = 16;
/// A line of the console, or of the guest's init.
pub const MAX_GUEST_LINE: u64 = 4096;
