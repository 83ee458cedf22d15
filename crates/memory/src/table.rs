//! A memory table that changes one region at a time.

use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::fs::FileType;
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestMemoryRegion, GuestRegionMmap};

use super::{Memory, map_region};
use crate::limits::MAX_MEMORY_REGIONS;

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
    let region =
        GuestRegionMmap::with_arc(map_region(file, offset, length)?, GuestAddress(address))
            .ok_or_else(|| io::Error::other("a region ends past the last address"))?;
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

/// Touching a mapping past the end of its file would kill the process.
pub fn check_memory_file(file: impl AsFd, offset: u64, length: u64) -> io::Result<()> {
    let status = rustix::fs::fstat(file)?;
    if FileType::from_raw_mode(status.st_mode).is_file()
        && offset.saturating_add(length) > status.st_size.cast_unsigned()
    {
        return Err(io::Error::other("a region of memory is longer than its file"));
    }
    Ok(())
}
