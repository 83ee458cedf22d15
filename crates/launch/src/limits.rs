//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// How long a guest and its desktop may take to start. It allows for emulation on a crowded runner.
pub const BOOT_DEADLINE: Duration = Duration::from_secs(300);
/// How long a process has to end, from SIGTERM to SIGKILL.
pub const STOP_DEADLINE: Duration = Duration::from_secs(5);
/// How long `stop` waits: for the commands' traps, three recordings, QEMU and the backend.
pub const GUEST_STOP_DEADLINE: Duration = Duration::from_secs(180);
/// How much of the end of a guest's console is kept, as evidence of a failure.
pub const MAX_CONSOLE_BYTES: usize = 4 << 20;
/// How many folders a guest may share with the host. Each takes one of 31 PCI slots.
pub const MAX_SHARED_FOLDERS: usize = 16;
/// The longest line that is read in one piece from the guest's console or its init.
pub const MAX_GUEST_LINE: u64 = 4096;
/// From one SIGTERM to the next. QEMU 10.0 hangs if one meets a QMP command, until it gets another.
pub const QEMU_REMINDER: Duration = Duration::from_secs(1);
/// How long QEMU may take to break a migration off and to go on, after the backend has died.
pub const RESCUE_DEADLINE: Duration = Duration::from_secs(20);
/// How many templates the cache keeps. Each takes 100 to 300 MiB.
pub const MAX_TEMPLATES: usize = 8;
/// The longest migration stream of a bare template. It holds the firmware and the devices, in about 1 MiB.
pub const MAX_BARE_STATE_BYTES: u64 = 64 << 20;
/// How many connections one published port serves at once. Each is a process in the guest. More must wait.
pub const MAX_PUBLISHED_CONNECTIONS: usize = 64;
/// How long `reset` waits: for a template that fails, and for a boot after that.
pub const RESET_DEADLINE: Duration = Duration::from_secs(3 * BOOT_DEADLINE.as_secs());
