//! This crate's caps and deadlines, each with its reason.

use std::ops::RangeInclusive;

/// The virtio-gpu display-info reply has room for this many heads.
pub const MAX_HEADS: usize = 16;
/// Width or height of a mode. Linux ignores EDID timings below 64 and modes above 8192.
pub const MODE_SIDE: RangeInclusive<u32> = 64..=8192;
pub const MAX_REFRESH_RATE: u32 = 240;
/// The longer side of a thumbnail, at the most.
pub const THUMBNAIL_SIDE: u32 = 480;
