//! The end of what a guest's console, its background commands and its backend have printed.

use std::collections::VecDeque;
use std::sync::Mutex;

use virtgpud_base::sync::lock;

use crate::limits::MAX_CONSOLE_BYTES;

/// A log that keeps only its last [`MAX_CONSOLE_BYTES`].
#[derive(Default)]
pub struct GuestLog(Mutex<VecDeque<u8>>);

impl GuestLog {
    /// Appends `text`, and drops the oldest bytes if the log is then too long.
    pub fn add(&self, text: &[u8]) {
        let mut log = lock(&self.0);
        log.extend(text);
        let excess = log.len().saturating_sub(MAX_CONSOLE_BYTES);
        log.drain(..excess);
    }

    /// A copy of all that the log holds.
    pub fn contents(&self) -> Vec<u8> {
        lock(&self.0).iter().copied().collect()
    }
}
