//! Guest RAM: one file, announced as two regions so that buffers can straddle them.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};
use vm_memory::{Bytes, FileOffset, GuestAddress, GuestMemoryMmap};

pub const RAM_BYTES: u64 = 256 << 20;
/// Start and length.
pub const REGIONS: [(u64, u64); 2] = [(0, SPLIT), (SPLIT, RAM_BYTES - SPLIT)];
/// Where the VMM pretends to have mapped the RAM.
pub const VMM_BASE: u64 = 0x7000_0000_0000;
const SPLIT: u64 = HEAP + (64 << 10);
/// Below this are the rings and their buffers.
const HEAP: u64 = 96 << 20;

pub struct Ram {
    pub file: File,
    pub map: GuestMemoryMmap,
    free: u64,
}

impl Ram {
    pub fn new() -> Self {
        let file = File::from(memfd_create("guest", MemfdFlags::CLOEXEC).unwrap());
        file.set_len(RAM_BYTES).unwrap();
        let range = (
            GuestAddress(0),
            RAM_BYTES as usize,
            Some(FileOffset::new(file.try_clone().unwrap(), 0)),
        );
        Self { map: GuestMemoryMmap::from_ranges_with_files([range]).unwrap(), file, free: HEAP }
    }

    /// The same contents in another file.
    pub fn duplicate(&self) -> Self {
        let copy = Self { free: self.free, ..Self::new() };
        let mut chunk = vec![0; 1 << 20];
        let zeros = chunk.clone();
        for offset in (0..RAM_BYTES).step_by(chunk.len()) {
            self.file.read_exact_at(&mut chunk, offset).unwrap();
            if chunk != zeros {
                copy.write(offset, &chunk);
            }
        }
        copy
    }

    /// Pages for a backing. They are reused once all have been handed out.
    pub fn allocate(&mut self, bytes: u64) -> u64 {
        if self.free + bytes > RAM_BYTES {
            self.free = HEAP;
        }
        let address = self.free;
        self.free += bytes.next_multiple_of(4096);
        address
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        self.map.write_slice(bytes, GuestAddress(address)).unwrap();
    }

    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.map.read_slice(&mut bytes, GuestAddress(address)).unwrap();
        bytes
    }
}
