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
/// To make room for a new resource, a context is ended only if its overhead is at least the limit on
/// memory divided by this. One that holds no more than any other is not to blame.
pub const OFFENDER_DIVISOR: u64 = 16;
