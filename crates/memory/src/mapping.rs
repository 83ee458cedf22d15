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

use crate::table::Memory;

/// The most that a read asks the CPU to fetch beyond its own end.
const PREFETCH_BYTES: usize = 2048;

/// One contiguous piece of a buffer, by its guest-physical address.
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
    /// Whether `memory` has this very mapping, and not merely another at the same address.
    pub fn is_in(&self, memory: &Memory) -> bool {
        memory.find_region(self.start).is_some_and(|region| {
            region.start_addr() == self.start && Arc::ptr_eq(&region.get_mmap(), &self.mapped)
        })
    }
}

/// Why a list of extents cannot be made into a [`Mapping`].
pub enum Unmappable {
    /// A part of the buffer lies in no region.
    OutsideMemory,
    /// The buffer has more pieces than the caller allows.
    TooScattered,
}

/// A buffer that the guest shares with us. It stays mapped while this or a clone of it lives.
#[derive(Clone)]
pub struct Mapping(Rc<Resolved>);

struct Resolved {
    spans: Vec<Span>,
    length: u64,
    pieces: usize,
    /// Keeps every span mapped, whatever becomes of the memory table.
    regions: Vec<Region>,
}

/// A part of a buffer that is contiguous in the host's address space.
struct Span {
    /// Where in the buffer this span begins.
    offset: u64,
    host: *mut u8,
    length: usize,
}

impl Mapping {
    /// Looks up `extents` in `memory`. `max_pieces` is the most that [`Self::pieces`] may be.
    pub fn new(memory: &Memory, extents: &[Extent], max_pieces: usize) -> Result<Self, Unmappable> {
        use Unmappable::{OutsideMemory, TooScattered};
        let mut resolved =
            Resolved { spans: Vec::new(), length: 0, pieces: extents.len(), regions: Vec::new() };
        for extent in extents {
            let mut address = extent.address;
            let mut left = u64::from(extent.length);
            while left > 0 && resolved.pieces <= max_pieces {
                let (region, within) =
                    memory.to_region_addr(GuestAddress(address)).ok_or(OutsideMemory)?;
                let length = left.min(region.len() - within.0);
                let host = region.get_host_address(within).map_err(|_| OutsideMemory)?;
                resolved.push(host, length as usize);
                let start = region.start_addr();
                if !resolved.regions.iter().any(|known| known.start == start) {
                    resolved.regions.push(Region { start, mapped: region.get_mmap() });
                }
                address = address.checked_add(length).ok_or(OutsideMemory)?;
                left -= length;
                if left > 0 {
                    // The extent goes on in the next region.
                    resolved.pieces += 1;
                }
            }
        }
        if resolved.pieces > max_pieces {
            return Err(TooScattered);
        }
        resolved.spans.shrink_to_fit();
        Ok(Self(Rc::new(resolved)))
    }

    /// Maps a part of a host file that the guest has mapped too, such as a blob's memory.
    pub fn of_file(file: &Arc<File>, offset: u64, length: u64) -> Option<Self> {
        let start = FileOffset::from_arc(file.clone(), offset);
        let region = MmapRegion::from_file(start, length as usize).ok()?;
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

    /// The regions of guest memory that this mapping lies in.
    pub fn regions(&self) -> &[Region] {
        &self.0.regions
    }

    /// The number of pieces in the buffer, where an extent counts once for every region that it lies
    /// in. This bounds the host memory that the mapping's own lists take.
    pub fn pieces(&self) -> usize {
        self.0.pieces
    }

    /// The size of the buffer in bytes.
    pub fn length(&self) -> u64 {
        self.0.length
    }

    /// The host address and length of each part of the buffer, in order. The addresses are valid
    /// while this mapping or a clone of it lives.
    pub fn spans(&self) -> impl Iterator<Item = (*mut u8, usize)> {
        self.0.spans.iter().map(|span| (span.host, span.length))
    }

    /// Copies the buffer from `offset` into `out`. If the buffer ends first, the rest of `out` is left
    /// as it was.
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

    /// Copies `bytes` into the buffer from `offset` on, as far as that goes. It is meant for a few bytes
    /// near the start.
    pub fn write(&self, offset: u64, bytes: &[u8]) {
        let addresses =
            self.spans().flat_map(|(host, length)| (0..length).map(move |at| (host, at)));
        for ((host, at), &byte) in addresses.skip(offset as usize).zip(bytes) {
            // SAFETY: `regions` keeps the span mapped, and `at` is within it.
            unsafe { host.add(at).write_volatile(byte) };
        }
    }
}

impl Resolved {
    /// Appends host memory to the buffer, as a part of the last span if it follows that directly.
    fn push(&mut self, host: *mut u8, length: usize) {
        match self.spans.last_mut() {
            Some(last) if last.host.wrapping_add(last.length) == host => last.length += length,
            _ => self.spans.push(Span { offset: self.length, host, length }),
        }
        self.length += length as u64;
    }
}
