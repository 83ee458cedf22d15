//! This crate's caps and deadlines, each with its reason.

use std::ops::RangeInclusive;
use std::time::Duration;

/// The supervisor looks again before the renderer could reach its limit at this many bytes a second,
pub const FASTEST_GROWTH: f64 = 8e9;
/// but within this range.
pub const MEMORY_POLL: RangeInclusive<Duration> = Duration::from_millis(4)..=Duration::from_secs(1);
/// A child that fails sooner than this after its start is restarted only after a pause.
pub const STEADY_UPTIME: Duration = Duration::from_secs(10);
/// That pause doubles with each such failure, within this range.
pub const RENDERER_BACKOFF: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_secs(5);
/// The same for the console, which should be back within a second whatever went before.
pub const CONSOLE_BACKOFF: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_millis(500);
/// How often the supervisor asks a console or a gateway whether it is there.
pub const PING_INTERVAL: Duration = Duration::from_secs(2);
/// After this many of those intervals without an answer, it is replaced.
pub const MAX_SILENT_INTERVALS: u32 = 5;
/// Firmware polls a PS/2 keyboard, and QEMU buffers only 16 bytes for it.
pub const QMP_KEY_GAP: Duration = Duration::from_millis(15);
/// How often input is offered again to a paused QEMU.
pub const QMP_RETRY: Duration = Duration::from_millis(100);
/// How often we ask QEMU for a keyboard or tablet that it lacks.
pub const QMP_DEVICE_POLL: Duration = Duration::from_secs(1);
/// Its answers to us are a few bytes, and its events a few hundred.
pub const MAX_QMP_LINE: u64 = 64 << 10;
/// Serial ports that the guest has closed, and whose names we have yet to ask QEMU for.
pub const MAX_CLOSED_PORTS: usize = 32;
