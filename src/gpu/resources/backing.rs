//! The guest memory behind resources.

use std::sync::Arc;

use super::{NO_BACKING, Resource, Resources, Storage, unknown};
use crate::gpu::reply::{Error, Result};
use crate::limits::MAX_TOTAL_BACKING_ENTRIES;
use crate::render::Renderer;
use crate::virtio::{Extent, Mapping, Memory};

impl Resources {
    pub fn attach_backing(&mut self, id: u32, extents: Vec<Extent>) -> Result<()> {
        let resource = self.table.get_mut(&id).ok_or_else(|| unknown(id))?;
        let least = match resource.storage {
            Storage::HostBlob { .. } => return Err(Error::Resource(id, "lies in the host")),
            Storage::GuestBlob { size } => size,
            _ => 1,
        };
        if extents.iter().map(|extent| u64::from(extent.length)).sum::<u64>() < least {
            return Err(Error::Parameter("the backing is empty, or smaller than its blob"));
        }
        if !resource.extents.is_empty() {
            return Err(Error::Unspecified("the resource has a backing already"));
        }
        if self.backing_entries + extents.len() > MAX_TOTAL_BACKING_ENTRIES {
            return Err(Error::OutOfMemory("there are too many backing entries"));
        }
        let mapping = Mapping::new(&self.memory, &extents)
            .ok_or(Error::Unspecified("the backing is outside guest memory"))?;
        self.backing_entries += extents.len();
        resource.extents = extents;
        resource.set_mapping(id, Some(mapping), &mut self.renderer);
        Ok(())
    }

    pub fn detach_backing(&mut self, id: u32) -> Result<()> {
        let resource = self.table.get_mut(&id).ok_or_else(|| unknown(id))?;
        if resource.extents.is_empty() {
            return Err(NO_BACKING);
        }
        self.backing_entries -= std::mem::take(&mut resource.extents).len();
        resource.set_mapping(id, None, &mut self.renderer);
        Ok(())
    }

    /// Follows the VMM to a new memory table. QEMU changes it one region at a time, so a backing
    /// that does not resolve now may do so again later.
    pub fn set_memory(&mut self, memory: Memory) {
        if Arc::ptr_eq(&memory, &self.memory) {
            return;
        }
        for (&id, resource) in &mut self.table {
            let is_current =
                resource.mapping.as_ref().is_some_and(|mapping| mapping.is_current(&memory));
            if !is_current && !resource.extents.is_empty() {
                resource.set_mapping(
                    id,
                    Mapping::new(&memory, &resource.extents),
                    &mut self.renderer,
                );
            }
        }
        self.memory = memory;
    }
}

impl Resource {
    fn set_mapping(
        &mut self,
        id: u32,
        mapping: Option<Mapping>,
        renderer: &mut Option<Box<dyn Renderer>>,
    ) {
        if let (Storage::Rendered { .. }, Some(renderer)) = (&self.storage, renderer) {
            renderer.set_backing(id, mapping.clone());
        }
        self.mapping = mapping;
    }
}
