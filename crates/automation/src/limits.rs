//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// Tesseract's table has some 50 bytes for each word.
pub const MAX_OCR_OUTPUT_BYTES: u64 = 16 << 20;
/// Tesseract reads a 4K screen in well under this.
pub const OCR_DEADLINE: Duration = Duration::from_secs(300);
/// How often a wait for a text looks whether the screen has changed.
pub const TEXT_POLL: Duration = Duration::from_millis(100);
/// How many pictures a wait for a text reads at once, each on a core of its own.
pub const MAX_READINGS: usize = 2;
/// A golden picture is written once the screen is the same as it was this long before.
pub const GOLDEN_SETTLE: Duration = Duration::from_secs(1);
