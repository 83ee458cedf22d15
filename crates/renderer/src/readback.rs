//! The file through which pixels go back to the device.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use vm_memory::{FileOffset, MmapRegion};

pub struct Readback(MmapRegion);

impl Readback {
    pub fn new(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len() as usize;
        MmapRegion::from_file(FileOffset::new(file, 0), length).map(Self).map_err(io::Error::other)
    }

    /// Room for `count` pixels, `offset` bytes in.
    pub fn pixels(&mut self, offset: u64, count: usize) -> Option<&mut [u32]> {
        // SAFETY: it is mapped while `self` lives, and only this process writes to it.
        let all =
            unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr().cast(), self.0.size() / 4) };
        all.get_mut(offset as usize / 4..)?.get_mut(..count)
    }
}
