//! The guest memory behind resources.

use std::sync::Arc;

use virtgpud_memory::{Extent, Mapping, Memory, Unmappable, release_blocks};

use super::{NO_BACKING, Resource, Resources, Storage, unknown};
use crate::gpu::error::{Error, Result};
use crate::gpu::renderer::Renderer;
use crate::limits::MAX_TOTAL_BACKING_ENTRIES;

impl Resources {
    pub fn attach_backing(
        &mut self,
        id: u32,
        extents: Vec<Extent>,
        renderer: &mut Renderer,
    ) -> Result<()> {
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
        let room = MAX_TOTAL_BACKING_ENTRIES - self.backing_entries;
        let mapping = Mapping::new(&self.memory, &extents, room).map_err(|cause| match cause {
            Unmappable::OutsideMemory => Error::Unspecified("the backing is outside guest memory"),
            Unmappable::TooScattered => Error::OutOfMemory("there are too many backing entries"),
        })?;
        self.backing_entries += mapping.pieces();
        resource.extents = extents;
        resource.set_mapping(id, Some(mapping), renderer);
        Ok(())
    }

    pub fn detach_backing(&mut self, id: u32, renderer: &mut Renderer) -> Result<()> {
        let resource = self.table.get_mut(&id).ok_or_else(|| unknown(id))?;
        if resource.extents.is_empty() {
            return Err(NO_BACKING);
        }
        self.backing_entries -= resource.backing_entries();
        resource.extents = Vec::new();
        resource.set_mapping(id, None, renderer);
        Ok(())
    }

    /// Follows the VMM to a new memory table. QEMU changes it one region at a time, so a backing
    /// that does not resolve now may do so again later.
    pub fn set_memory(&mut self, memory: Memory, renderer: &mut Renderer) {
        if Arc::ptr_eq(&memory, &self.memory) {
            return;
        }
        renderer.follow_memory(&memory);
        for (&id, resource) in &mut self.table {
            let is_current =
                resource.mapping.as_ref().is_some_and(|mapping| mapping.is_current(&memory));
            if !is_current && !resource.extents.is_empty() {
                self.backing_entries -= resource.backing_entries();
                let room = MAX_TOTAL_BACKING_ENTRIES - self.backing_entries;
                let mapping = Mapping::new(&memory, &resource.extents, room).ok();
                resource.set_mapping(id, mapping, renderer);
                self.backing_entries += resource.backing_entries();
            }
        }
        self.memory = memory;
        release_blocks();
    }
}

impl Resource {
    /// What it counts for against [`MAX_TOTAL_BACKING_ENTRIES`].
    pub(super) fn backing_entries(&self) -> usize {
        let mapping = self.mapping.as_ref().filter(|_| !self.extents.is_empty());
        mapping.map_or(self.extents.len(), Mapping::pieces)
    }

    fn set_mapping(&mut self, id: u32, mapping: Option<Mapping>, renderer: &mut Renderer) {
        if std::mem::replace(&mut self.mapping, mapping).is_some() || self.mapping.is_some() {
            self.tell_backing(id, renderer);
        }
    }

    pub(super) fn tell_backing(&self, id: u32, renderer: &mut Renderer) {
        if let Storage::Rendered { .. } = self.storage {
            renderer
                .set_backing(id, self.mapping.as_ref().map(|mapping| (&self.extents[..], mapping)));
        }
    }
}
