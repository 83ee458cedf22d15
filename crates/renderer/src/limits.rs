//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// The renderer keeps its answers back for this long, so that one wake-up serves a batch.
pub const ANSWER_DELAY: Duration = Duration::from_millis(1);
/// A stream is run in pieces of about this many words, with a look at the memory after each.
pub const STREAM_PIECE_WORDS: usize = 16 << 10;
