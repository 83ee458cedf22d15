//! The limits on heads and their modes, each with its reason.

use std::ops::RangeInclusive;

/// The most heads. The virtio-gpu display-info reply has room for no more.
pub const MAX_HEADS: usize = 16;
/// The range of a mode's width and height. Linux ignores EDID timings below 64 and modes above
/// 8192.
pub const MODE_SIDE: RangeInclusive<u32> = 64..=8192;
/// The highest refresh rate that a head can be given, in Hz.
pub const MAX_REFRESH_RATE: u32 = 240;
