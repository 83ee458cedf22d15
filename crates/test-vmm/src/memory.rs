//! Guest RAM: one file, announced as two regions so that buffers can straddle them.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};
use vm_memory::{Bytes, FileOffset, GuestAddress, GuestMemoryMmap};

use crate::error::Result;

/// The size of the guest's RAM. The file is sparse, so only the pages in use cost memory.
pub const RAM_BYTES: u64 = 256 << 20;
/// The start and the length of each region that the backend is told of.
pub const REGIONS: [(u64, u64); 2] = [(0, BOUNDARY), (BOUNDARY, RAM_BYTES - BOUNDARY)];
/// Where [`Ram::allocate`] starts. A GPU's two rings and their buffers lie below.
const HEAP: u64 = 96 << 20;
/// The regions meet just inside the heap, so that the first backing straddles them.
const BOUNDARY: u64 = HEAP + (64 << 10);
const PAGE_BYTES: u64 = 4096;

/// The guest's RAM, mapped into this process.
pub struct Ram {
    /// The file to share with the backend. An offset in it is a guest address.
    pub file: File,
    map: GuestMemoryMmap,
    next_free: u64,
}

impl Ram {
    /// Creates RAM that is all zeros.
    pub fn try_new() -> Result<Self> {
        let file = File::from(memfd_create("guest", MemfdFlags::CLOEXEC)?);
        file.set_len(RAM_BYTES)?;
        let whole_file = Some(FileOffset::new(file.try_clone()?, 0));
        let map = GuestMemoryMmap::from_ranges_with_files([(
            GuestAddress(0),
            RAM_BYTES as usize,
            whole_file,
        )])
        .map_err(io::Error::other)?;
        Ok(Self { file, map, next_free: HEAP })
    }

    /// Copies the RAM into another file, which stays sparse.
    pub fn try_duplicate(&self) -> Result<Self> {
        let copy = Self { next_free: self.next_free, ..Self::try_new()? };
        let mut chunk = vec![0; 1 << 20];
        let zeros = chunk.clone();
        for offset in (0..RAM_BYTES).step_by(chunk.len()) {
            self.file.read_exact_at(&mut chunk, offset)?;
            if chunk != zeros {
                copy.try_write(offset, &chunk)?;
            }
        }
        Ok(copy)
    }

    /// Returns the address of pages for a backing. Once all have been handed out, they are reused.
    pub fn allocate(&mut self, bytes: u64) -> u64 {
        if self.next_free + bytes > RAM_BYTES {
            self.next_free = HEAP;
        }
        let address = self.next_free;
        self.next_free += bytes.next_multiple_of(PAGE_BYTES);
        address
    }

    /// Copies `bytes` to a guest address.
    pub fn try_write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.map.write_slice(bytes, GuestAddress(address))?)
    }

    /// Copies `length` bytes from a guest address.
    pub fn try_read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        read(&self.map, address, length)
    }
}

/// A [`crate::Ring`] works in any guest memory, since the fuzzers bring their own.
impl Deref for Ram {
    type Target = GuestMemoryMmap;

    fn deref(&self) -> &GuestMemoryMmap {
        &self.map
    }
}

/// Copies `length` bytes out of `memory`.
pub fn read(memory: &GuestMemoryMmap, address: u64, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    memory.read_slice(&mut bytes, GuestAddress(address))?;
    Ok(bytes)
}
