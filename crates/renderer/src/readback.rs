//! The file through which pixels go back to the device.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use vm_memory::{FileOffset, MmapRegion};

/// The renderer's mapping of that file. The device says where in it each picture goes.
pub struct Readback(MmapRegion);

impl Readback {
    /// Maps the whole of `file`.
    pub fn new(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len() as usize;
        MmapRegion::from_file(FileOffset::new(file, 0), length).map(Self).map_err(io::Error::other)
    }

    /// The room for `count` pixels that begins `offset` bytes into the file, if the file is that long.
    pub fn pixels(&mut self, offset: u64, count: usize) -> Option<&mut [u32]> {
        let length = self.0.size() / size_of::<u32>();
        // SAFETY: the file is mapped while `self` lives, and only this process writes to it.
        let all = unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr().cast(), length) };
        let first = offset as usize / size_of::<u32>();
        all.get_mut(first..)?.get_mut(..count)
    }
}
