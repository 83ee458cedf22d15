//! Mapping a part of a file that can be mapped only in large blocks, as on hugetlbfs.
//!
//! The blocks around the part are mapped whole, and the region is a view of them. A view cannot own
//! its blocks, so they are kept here until it has gone.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, Weak};

use virtgpud_base::sync::lock;
use vm_memory::mmap::MmapRegionBuilder;
use vm_memory::{FileOffset, MmapRegion};

/// Each view that has been made, and the mapping of the whole blocks that it lies in.
static BLOCKS: Mutex<Vec<(Weak<MmapRegion>, MmapRegion)>> = Mutex::new(Vec::new());

/// Maps `length` bytes of `file` from `offset`, which must be a multiple of the system's page size.
pub fn map_region(file: File, offset: u64, length: u64) -> io::Result<Arc<MmapRegion>> {
    let file_system = rustix::fs::fstatfs(&file)?;
    let is_huge = file_system.f_type as u32 == libc::HUGETLBFS_MAGIC as u32;
    let block_bytes = if is_huge { file_system.f_bsize as u64 } else { 1 };
    map_in_blocks(file, offset, length, block_bytes)
}

fn map_in_blocks(
    file: File,
    offset: u64,
    length: u64,
    block_bytes: u64,
) -> io::Result<Arc<MmapRegion>> {
    let file = Arc::new(file);
    let skip = offset % block_bytes;
    let padded_length = length
        .checked_add(skip)
        .and_then(|end| end.checked_next_multiple_of(block_bytes))
        .ok_or(io::ErrorKind::InvalidInput)?;
    let first_block = FileOffset::from_arc(file.clone(), offset - skip);
    let blocks =
        MmapRegion::from_file(first_block, padded_length as usize).map_err(io::Error::other)?;
    if padded_length == length {
        return Ok(Arc::new(blocks));
    }
    let start = blocks.as_ptr().wrapping_add(skip as usize);
    // SAFETY: `skip + length` is within `blocks`, which stays in `BLOCKS` while the view exists.
    let view = unsafe { MmapRegionBuilder::new(length as usize).with_raw_mmap_pointer(start) };
    let view = view.with_mmap_prot(blocks.prot()).with_mmap_flags(blocks.flags());
    let view = view.with_file_offset(FileOffset::from_arc(file, offset)).build();
    let view = Arc::new(view.map_err(io::Error::other)?);
    lock(&BLOCKS).push((Arc::downgrade(&view), blocks));
    Ok(view)
}

/// Unmaps the huge pages around the regions that have been dropped. Call it after dropping what may
/// have been the last [`Memory`](crate::Memory) or [`Mapping`](crate::Mapping) to hold a region.
pub fn release_blocks() {
    lock(&BLOCKS).retain(|(view, _)| view.strong_count() > 0);
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use vm_memory::{Bytes, VolatileMemory};

    use super::*;

    #[test]
    fn a_view_shows_its_own_part_of_the_blocks() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(4 << 20).unwrap();
        file.write_all_at(b"first", 0x2c_0000).unwrap();
        let view = map_in_blocks(file, 0x2c_0000, 0x2_0000, 2 << 20).unwrap();
        release_blocks();
        let first: [u8; 5] = view.as_volatile_slice().read_obj(0).unwrap();
        assert_eq!((&first, view.size()), (b"first", 0x2_0000));
    }
}
