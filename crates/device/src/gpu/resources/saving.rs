//! 2D resources to saved state, and back.

use virtgpud_memory::{Extent, Mapping};
use virtgpud_screen::{Pixels, Size};

use super::{Resources, Storage, unknown};
use crate::gpu::error::{Error, Result};
use crate::gpu::state::SavedResource;
use crate::limits::MAX_TOTAL_BACKING_ENTRIES;

impl Resources {
    /// `None` if any is not a plain 2D resource.
    pub fn save(&self) -> Option<Vec<SavedResource>> {
        let mut saved = Vec::new();
        for (&id, resource) in &self.table {
            let (texture, pixels) = match &resource.storage {
                Storage::Plain { texture, pixels } => (texture, pixels),
                Storage::Tiled { texture, tiled } => (texture, &tiled.frame.to_image().pixels),
                _ => return None,
            };
            saved.push(SavedResource {
                id,
                format: texture.format,
                size: [texture.size.width, texture.size.height],
                pixels: bytemuck::cast_slice(pixels).to_vec(),
                backing: resource
                    .extents
                    .iter()
                    .map(|extent| (extent.address, extent.length))
                    .collect(),
            });
        }
        saved.sort_by_key(|resource| resource.id);
        Some(saved)
    }

    /// The VMM may send the memory table only later, so the backing need not resolve yet.
    pub fn restore(&mut self, saved: SavedResource) -> Result<()> {
        let SavedResource { id, format, size: [width, height], pixels, backing } = saved;
        let size = Size::new(width, height);
        self.create_2d(id, format, size)?;
        if pixels.len() != size.area() * 4
            || self.backing_entries + backing.len() > MAX_TOTAL_BACKING_ENTRIES
        {
            return Err(Error::Parameter(
                "a resource has the wrong number of pixels, or too many backing entries",
            ));
        }
        let (resource, pixels) = (
            self.table.get_mut(&id).ok_or_else(|| unknown(id))?,
            bytemuck::pod_collect_to_vec(&pixels),
        );
        match &mut resource.storage {
            Storage::Tiled { tiled, .. } => {
                _ = tiled.frame.update(size.rect(), Pixels::packed(&pixels, width))
            }
            Storage::Plain { pixels: own, .. } => *own = pixels,
            _ => {}
        }
        let room = MAX_TOTAL_BACKING_ENTRIES - self.backing_entries;
        resource.extents =
            backing.into_iter().map(|(address, length)| Extent { address, length }).collect();
        resource.mapping = Mapping::new(&self.memory, &resource.extents, room)
            .ok()
            .filter(|_| !resource.extents.is_empty());
        self.backing_entries += resource.backing_entries();
        Ok(())
    }
}
