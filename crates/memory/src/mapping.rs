//! A scattered buffer in guest memory, resolved to host addresses.
//!
//! The guest can write to it at any time, so it is only ever copied, never borrowed as a slice.
#![allow(unsafe_code)]

use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use virtgpud_base::sys::prefetch;
use vm_memory::{FileOffset, GuestAddress, GuestMemoryBackend, GuestMemoryRegion, MmapRegion};

use super::Memory;

const PREFETCH_BYTES: usize = 2048;

/// One piece of a buffer, as the guest names it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub address: u64,
    pub length: u32,
}

/// One region of a memory table.
#[derive(Clone)]
pub struct Region {
    pub start: GuestAddress,
    pub mapped: Arc<MmapRegion>,
}

impl Region {
    pub fn is_in(&self, memory: &Memory) -> bool {
        memory.find_region(self.start).is_some_and(|region| {
            region.start_addr() == self.start && Arc::ptr_eq(&region.get_mmap(), &self.mapped)
        })
    }
}

pub enum Unmappable {
    OutsideMemory,
    TooScattered,
}

#[derive(Clone)]
pub struct Mapping(Rc<Resolved>);

struct Resolved {
    spans: Vec<Span>,
    length: u64,
    pieces: usize,
    /// Keeps every span mapped, whatever becomes of the memory table.
    regions: Vec<Region>,
}

struct Span {
    /// Where in the buffer this span begins.
    offset: u64,
    host: *mut u8,
    length: usize,
}

impl Mapping {
    pub fn new(memory: &Memory, extents: &[Extent], max_pieces: usize) -> Result<Self, Unmappable> {
        use Unmappable::{OutsideMemory, TooScattered};
        let mut resolved =
            Resolved { spans: Vec::new(), length: 0, pieces: extents.len(), regions: Vec::new() };
        for extent in extents {
            let (mut address, mut left) = (extent.address, u64::from(extent.length));
            while left > 0 && resolved.pieces <= max_pieces {
                let (region, within) =
                    memory.to_region_addr(GuestAddress(address)).ok_or(OutsideMemory)?;
                let length = left.min(region.len() - within.0);
                let host = region.get_host_address(within).map_err(|_| OutsideMemory)?;
                resolved.push(host, length as usize);
                if !resolved.regions.iter().any(|known| known.start == region.start_addr()) {
                    resolved
                        .regions
                        .push(Region { start: region.start_addr(), mapped: region.get_mmap() });
                }
                address = address.checked_add(length).ok_or(OutsideMemory)?;
                left -= length;
                resolved.pieces += usize::from(left > 0);
            }
        }
        if resolved.pieces > max_pieces {
            return Err(TooScattered);
        }
        resolved.spans.shrink_to_fit();
        Ok(Self(Rc::new(resolved)))
    }

    /// Memory of the host that the guest has mapped too.
    pub fn of_file(file: &Arc<File>, offset: u64, length: u64) -> Option<Self> {
        let region =
            MmapRegion::from_file(FileOffset::from_arc(file.clone(), offset), length as usize)
                .ok()?;
        let spans = vec![Span { offset: 0, host: region.as_ptr(), length: region.size() }];
        Some(Self(Rc::new(Resolved {
            spans,
            length,
            pieces: 1,
            regions: vec![Region { start: GuestAddress(0), mapped: Arc::new(region) }],
        })))
    }

    /// Whether `memory` still has the very regions that this was resolved against.
    pub fn is_current(&self, memory: &Memory) -> bool {
        self.regions().iter().all(|region| region.is_in(memory))
    }

    /// Those that it lies in.
    pub fn regions(&self) -> &[Region] {
        &self.0.regions
    }

    /// What bounds the size of its lists: each extent counts once for every region that it lies in.
    pub fn pieces(&self) -> usize {
        self.0.pieces
    }

    pub fn length(&self) -> u64 {
        self.0.length
    }

    /// Pointers and lengths, valid while this mapping or a clone of it lives.
    pub fn spans(&self) -> impl Iterator<Item = (*mut u8, usize)> {
        self.0.spans.iter().map(|span| (span.host, span.length))
    }

    /// Fills `out` from `offset`. What lies past the end of the buffer is left as it was.
    pub fn read(&self, mut offset: u64, mut out: &mut [u8]) {
        let spans = &self.0.spans;
        let first = spans.partition_point(|span| span.offset + span.length as u64 <= offset);
        for span in &spans[first..] {
            if out.is_empty() {
                break;
            }
            let skip = (offset - span.offset) as usize;
            let (part, rest) = out.split_at_mut(out.len().min(span.length - skip));
            // SAFETY: `regions` keeps the span mapped, and `skip + part.len()` is within it. `part`
            // is host memory, so the two cannot overlap. A racing guest only tears its own bytes.
            unsafe {
                std::ptr::copy_nonoverlapping(span.host.add(skip), part.as_mut_ptr(), part.len())
            };
            // Readers go on where they stopped, and the CPU by itself does not fetch ahead across pages.
            prefetch(span.host.wrapping_add(skip + part.len()), part.len().min(PREFETCH_BYTES));
            offset += part.len() as u64;
            out = rest;
        }
    }
}

impl Resolved {
    fn push(&mut self, host: *mut u8, length: usize) {
        match self.spans.last_mut() {
            Some(last) if last.host.wrapping_add(last.length) == host => last.length += length,
            _ => self.spans.push(Span { offset: self.length, host, length }),
        }
        self.length += length as u64;
    }
}
