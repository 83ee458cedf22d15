//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// Tesseract's table has some 50 bytes for each word.
pub const MAX_OCR_OUTPUT_BYTES: u64 = 16 << 20;
/// Tesseract reads a 4K screen in well under this.
pub const OCR_DEADLINE: Duration = Duration::from_secs(300);
