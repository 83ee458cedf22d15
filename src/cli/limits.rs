//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// `send` reads a file whole if it claims no more than this. Those in /proc and /sys claim a wrong size.
pub const SMALL_FILE_BYTES: u64 = 64 << 10;
/// What such a file may really hold.
pub const MAX_UNSIZED_FILE_BYTES: usize = 64 << 20;
/// How often a wait for a text looks whether the screen has changed.
pub const TEXT_POLL: Duration = Duration::from_millis(100);
/// A golden picture is written once the screen is the same as it was this long before.
pub const GOLDEN_SETTLE: Duration = Duration::from_secs(1);
/// From one SIGTERM to the next. QEMU 10.0 hangs if one meets a QMP command, until it gets another.
pub const QEMU_REMINDER: Duration = Duration::from_secs(1);
