//! Host-visible memory: a range of the guest's address space, in which the guest sees host blobs.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, mpsc};

use virtgpud_ipc::renderer::SharedMemory;

use super::error::{Error, Result};
use crate::limits::{APERTURE_BYTES, PAGE_BYTES};

/// Says whether the VMM has made a mapping. The device is woken when it does.
pub type Answer = mpsc::Receiver<bool>;

/// The VMM's side. Requests are carried out in order, and no call waits for that.
pub trait Aperture: Send + Sync {
    fn size(&self) -> u64;
    /// How many blobs can be mapped at once.
    fn max_mappings(&self) -> usize;
    fn map(&self, offset: u64, memory: SharedMemory) -> Answer;
    fn unmap(&self, offset: u64, length: u64);
}

/// The size of a PCI BAR for blobs of this many `bytes` together, which must be a power of two.
pub fn bar_bytes(bytes: u64) -> u64 {
    bytes.clamp(*APERTURE_BYTES.start(), *APERTURE_BYTES.end()).next_power_of_two()
}

/// What is mapped where. VMMs drop every mapping at a reset by themselves.
#[derive(Default)]
pub struct Mappings {
    pub aperture: Option<Arc<dyn Aperture>>,
    /// Where each mapped resource begins.
    offsets: HashMap<u32, u64>,
    /// From the start of each mapping to its end.
    ranges: BTreeMap<u64, u64>,
}

impl Mappings {
    /// Checks the place, and asks the VMM to map a blob there.
    pub fn map(&mut self, resource: u32, offset: u64, memory: SharedMemory) -> Result<Answer> {
        let aperture = self
            .aperture
            .as_ref()
            .ok_or(Error::Unspecified("this VMM has no host-visible memory"))?;
        if self.offsets.contains_key(&resource) {
            return Err(Error::Resource(resource, "is mapped already"));
        }
        let end = offset.saturating_add(memory.length);
        let overlaps =
            self.ranges.range(..end).next_back().is_some_and(|(_, &other)| other > offset);
        if overlaps || end > aperture.size() || !offset.is_multiple_of(PAGE_BYTES) {
            return Err(Error::Parameter(
                "the place is taken, unaligned or outside the host-visible memory",
            ));
        }
        if self.offsets.len() >= aperture.max_mappings() {
            return Err(Error::OutOfMemory("too many blobs are mapped"));
        }
        self.offsets.insert(resource, offset);
        self.ranges.insert(offset, end);
        Ok(aperture.map(offset, memory))
    }

    /// Asks the VMM to unmap a blob. Returns where it was, if it was mapped.
    pub fn unmap(&mut self, resource: u32) -> Option<Range<u64>> {
        let range = self.forget(resource)?;
        self.aperture.as_ref()?.unmap(range.start, range.end - range.start);
        Some(range)
    }

    /// Drops our record without telling the VMM, and returns the range.
    pub fn forget(&mut self, resource: u32) -> Option<Range<u64>> {
        let (start, end) = self.ranges.remove_entry(&self.offsets.remove(&resource)?)?;
        Some(start..end)
    }

    pub fn clear(&mut self) {
        self.offsets.clear();
        self.ranges.clear();
    }
}
