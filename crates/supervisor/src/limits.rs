//! This crate's caps and deadlines, each with its reason.

use std::ops::RangeInclusive;
use std::time::Duration;

/// The fastest that a renderer's memory is assumed to grow, in bytes a second. The memory is measured
/// again before it could reach its limit at this rate.
pub const FASTEST_GROWTH: f64 = 8e9;
/// The shortest and the longest pause between two measurements of the renderer's memory.
pub const MEMORY_POLL: RangeInclusive<Duration> = Duration::from_millis(4)..=Duration::from_secs(1);
/// The uptime that resets a child's backoff. A child that fails sooner than this after its start is
/// restarted only after a pause, unless that is the first failure.
pub const STEADY_UPTIME: Duration = Duration::from_secs(10);
/// The pause before a renderer is restarted. It doubles with each early failure, within this range.
pub const RENDERER_BACKOFF: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_secs(5);
/// How often a VM looks whether its GPU is drained, or whether one has room for it. The time doubles with each
/// move that fails, within this range.
pub const REVIEW_INTERVAL: RangeInclusive<Duration> =
    Duration::from_secs(2)..=Duration::from_secs(300);
/// The pause before a console or a gateway is restarted. Either should be back within a second,
/// however often it has failed.
pub const CONSOLE_BACKOFF: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_millis(500);
/// How often the supervisor pings a console or a gateway.
pub const PING_INTERVAL: Duration = Duration::from_secs(2);
/// A child that leaves a ping unanswered for this many times [`PING_INTERVAL`] is replaced.
pub const MAX_SILENT_INTERVALS: u32 = 5;
/// How long an encoder may take to start and encode its first pictures. Waking a GPU can take seconds.
pub const ENCODER_TRIAL_DEADLINE: Duration = Duration::from_secs(8);
/// The console's requests about the encoder that may wait. It sends one at first, and one for each that fails.
pub const MAX_ENCODER_REQUESTS: usize = 4;
/// The pause after each key that goes through QMP. Firmware polls a PS/2 keyboard, and QEMU buffers
/// only 16 bytes for it.
pub const QMP_KEY_GAP: Duration = Duration::from_millis(15);
/// How often input is sent again while QEMU refuses it because the VM is paused.
pub const QMP_RETRY: Duration = Duration::from_millis(100);
/// How often we ask QEMU again whether it has a keyboard or a tablet, while it lacks one.
pub const QMP_DEVICE_POLL: Duration = Duration::from_secs(1);
/// The longest line from QEMU's monitor, in bytes. The longest are its lists of disks and of
/// PCI devices, with about 1 KiB for each.
pub const MAX_QMP_LINE: u64 = 4 << 20;
/// The most serial ports that the guest has closed, and whose names we have yet to ask QEMU for.
/// QEMU's event gives only a port's id, and it takes the name to recognise the agent's port.
pub const MAX_CLOSED_PORTS: usize = 32;
/// How long a restore waits for QEMU to connect its monitor. QEMU may first have to clear the guest's memory.
pub const QEMU_START_DEADLINE: Duration = Duration::from_secs(60);
/// How long the saving or restoring of a VM may make no progress, before it is given up.
pub const TRANSFER_STALL: Duration = Duration::from_secs(60);
/// How long QEMU may take for the guest's last memory, in a migration. The GPU's last pass goes beside that.
pub const MIGRATION_DOWNTIME: Duration = Duration::from_millis(100);
/// The least time between two passes of the GPU's state, in a migration. Each holds the guest's drawing up.
pub const GPU_PASS_INTERVAL: Duration = Duration::from_secs(3);
/// The pause after such a pass is at least this many times as long as the pass, which leaves the link to the memory.
pub const GPU_PASS_REST_FACTOR: u32 = 4;
