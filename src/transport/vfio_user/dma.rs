//! Guest memory, as the VMM maps and unmaps it one range at a time.

use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use vm_memory::{FileOffset, GuestAddress, GuestMemoryBackend, GuestMemoryRegion, GuestRegionMmap};

use crate::limits::MAX_MEMORY_REGIONS;
use crate::transport::check_memory_file;
use crate::virtio::Memory;

pub fn with_region(
    memory: &Memory,
    address: u64,
    length: u64,
    file: File,
    offset: u64,
) -> io::Result<Memory> {
    if memory.num_regions() >= MAX_MEMORY_REGIONS {
        return Err(io::Error::other("guest memory has too many regions"));
    }
    check_memory_file(&file, offset, length)?;
    let file = Some(FileOffset::new(file, offset));
    let region = GuestRegionMmap::from_range(GuestAddress(address), length as usize, file)
        .map_err(io::Error::other)?;
    Ok(Arc::new(memory.insert_region(Arc::new(region)).map_err(io::Error::other)?))
}

/// Leaves out every region that begins in `range`.
pub fn without_regions(memory: &Memory, range: RangeInclusive<u64>) -> io::Result<Memory> {
    let mut doomed = memory.iter().filter(|region| range.contains(&region.start_addr().0));
    doomed.try_fold(memory.clone(), |rest, region| {
        Ok(Arc::new(
            rest.remove_region(region.start_addr(), region.len()).map_err(io::Error::other)?.0,
        ))
    })
}
