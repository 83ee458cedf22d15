//! What one image may use up, over all of its layers.

use std::cell::Cell;
use std::io::{self, Read};

use crate::limits::{MAX_ENTRIES, MAX_IMAGE_BYTES, MAX_NAME_BYTES};

pub struct Budget {
    /// The size of the decompressed layers.
    pub layer_bytes: Quota,
    /// The size of the files. Holes and hard links make it larger than the layers.
    pub file_bytes: Quota,
    /// The entries of the layers, and the folders that they imply.
    pub entries: Quota,
    pub name_bytes: Quota,
}

impl Default for Budget {
    fn default() -> Self {
        let size = format!("{} GiB of contents", MAX_IMAGE_BYTES >> 30);
        Self {
            layer_bytes: Quota::new(MAX_IMAGE_BYTES, &size),
            file_bytes: Quota::new(MAX_IMAGE_BYTES, &size),
            entries: Quota::new(MAX_ENTRIES, &format!("{MAX_ENTRIES} entries")),
            name_bytes: Quota::new(
                MAX_NAME_BYTES,
                &format!("{} MiB of paths", MAX_NAME_BYTES >> 20),
            ),
        }
    }
}

pub struct Quota {
    left: Cell<u64>,
    refusal: String,
}

impl Quota {
    pub fn new(limit: u64, limit_in_words: &str) -> Self {
        let refusal = format!("the image has more than {limit_in_words}");
        Self { left: Cell::new(limit), refusal }
    }

    pub fn charge(&self, amount: u64) -> io::Result<()> {
        let left = self.left.get().checked_sub(amount);
        self.left.set(left.ok_or_else(|| io::Error::other(self.refusal.clone()))?);
        Ok(())
    }
}

/// A reader that charges a quota for each byte.
pub struct Charged<'a, R> {
    pub source: R,
    pub quota: &'a Quota,
}

impl<R: Read> Read for Charged<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.quota.charge(count as u64)?;
        Ok(count)
    }
}
