//! Host-visible memory: a range of the guest's address space, into which the VMM maps host blobs.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, mpsc};

use virtgpud_ipc::renderer::SharedMemory;

use super::error::{Error, Result};
use crate::limits::{MAX_BLOB_MAPPINGS, PAGE_BYTES};

/// Says whether the VMM has made a mapping. The device is woken when it does.
pub type Answer = mpsc::Receiver<bool>;

/// The transport's side. Requests are carried out in order, and no call waits for that.
pub trait Aperture: Send + Sync {
    fn size(&self) -> u64;
    fn map(&self, offset: u64, memory: SharedMemory) -> Answer;
    fn unmap(&self, offset: u64, length: u64);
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
        if self.offsets.len() >= MAX_BLOB_MAPPINGS {
            return Err(Error::OutOfMemory("too many blobs are mapped"));
        }
        self.offsets.insert(resource, offset);
        self.ranges.insert(offset, end);
        Ok(aperture.map(offset, memory))
    }

    /// Asks the VMM to unmap a blob. Returns whether it was mapped.
    pub fn unmap(&mut self, resource: u32) -> bool {
        let Some((start, end)) = self.forget(resource) else { return false };
        let Some(aperture) = &self.aperture else { return false };
        aperture.unmap(start, end - start);
        true
    }

    /// Drops our record without telling the VMM, and returns the range.
    pub fn forget(&mut self, resource: u32) -> Option<(u64, u64)> {
        self.ranges.remove_entry(&self.offsets.remove(&resource)?)
    }

    pub fn clear(&mut self) {
        self.offsets.clear();
        self.ranges.clear();
    }
}
