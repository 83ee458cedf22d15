//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// The renderer keeps its answers back for this long, so that one wake-up serves a batch.
pub const ANSWER_DELAY: Duration = Duration::from_millis(1);
/// An OpenGL stream is run in pieces of about this many words, and the memory is measured after each.
pub const STREAM_PIECE_WORDS: usize = 16 << 10;
/// The ranges of addresses that are kept for OpenGL buffers in shared memory, used or not. Each takes
/// two of the 65,530 mappings that Linux allows a process.
#[cfg(feature = "virgl")]
pub const MAX_SLOTS: usize = 16 << 10;
/// The frames that may have a mirror: two of 4K. A mirror takes three times its frame, which --max-memory does not count.
#[cfg(feature = "virgl")]
pub const MAX_MIRRORED_BYTES: u64 = 64 << 20;
/// After the alarm, how long the renderer's work may take to finish before its context is blamed.
pub const REST_DEADLINE: Duration = Duration::from_secs(1);
/// A rescue takes the driver for stuck if an empty fence has not passed after this long.
#[cfg(feature = "virgl")]
pub const STUCK_AFTER: Duration = Duration::from_millis(200);
/// When memory runs out, the context that has grown most is ended if all together have grown no more than
/// this many times as much. Otherwise a crowd has grown, and its youngest is ended.
pub const CROWD_FACTOR: i64 = 4;
