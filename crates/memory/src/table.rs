//! A memory table that changes one region at a time.

use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use vm_memory::{
    GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion, GuestRegionMmap,
};

use crate::file::check_memory_file;
use crate::limits::MAX_MEMORY_REGIONS;
use crate::region::map_region;

/// One version of the guest's memory table. Holding it keeps its regions mapped.
pub type Memory = Arc<GuestMemoryMmap>;

/// Returns `memory` with one more region: `length` bytes of `file` from `offset`, at the guest's
/// `address`.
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
    let mapped = map_region(file, offset, length)?;
    let region = GuestRegionMmap::with_arc(mapped, GuestAddress(address))
        .ok_or_else(|| io::Error::other("a region ends past the last address"))?;
    Ok(Arc::new(memory.insert_region(Arc::new(region)).map_err(io::Error::other)?))
}

/// Returns `memory` without the regions that begin in `range`.
pub fn without_regions(memory: &Memory, range: RangeInclusive<u64>) -> io::Result<Memory> {
    let mut rest = memory.clone();
    for region in memory.iter() {
        let start = region.start_addr();
        if range.contains(&start.0) {
            let (smaller, _) = rest.remove_region(start, region.len()).map_err(io::Error::other)?;
            rest = Arc::new(smaller);
        }
    }
    Ok(rest)
}
