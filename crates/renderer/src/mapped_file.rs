//! The files through which pixels leave the renderer, and come into the next.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use vm_memory::{FileOffset, MmapRegion};

/// A mapping of a whole file of the device's. No other process writes to that meanwhile.
pub struct MappedFile(MmapRegion);

impl MappedFile {
    pub fn new(file: Arc<File>) -> io::Result<Self> {
        let length = file.metadata()?.len() as usize;
        let region = MmapRegion::from_file(FileOffset::from_arc(file, 0), length);
        region.map(Self).map_err(io::Error::other)
    }

    pub fn all(&mut self) -> &mut [u8] {
        // SAFETY: the file is mapped while `self` lives, and only this process writes to it.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr(), self.0.size()) }
    }

    /// The bytes at `place`, if the file is that long.
    pub fn bytes(&mut self, place: Range<u64>) -> Option<&mut [u8]> {
        self.all().get_mut(place.start as usize..place.end as usize)
    }

    /// The room for `count` pixels that begins `offset` bytes into the file, if the file is that long.
    pub fn pixels(&mut self, offset: u64, count: usize) -> Option<&mut [u32]> {
        let end = offset.checked_add((count * size_of::<u32>()) as u64)?;
        bytemuck::try_cast_slice_mut(self.bytes(offset..end)?).ok()
    }
}
