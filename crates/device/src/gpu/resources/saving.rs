//! Saving and restoring 2D resources.

use virtgpud_memory::{Extent, Mapping};
use virtgpud_screen::{Pixels, Size};

use super::{Resources, Storage, unknown};
use crate::gpu::error::{Error, Result};
use crate::gpu::layout::PIXEL_BYTES;
use crate::gpu::state::SavedResource;
use crate::limits::MAX_TOTAL_BACKING_ENTRIES;

impl Resources {
    /// The saved form of every resource, or `None` if any is not a 2D resource in this process.
    pub fn save(&self) -> Option<Vec<SavedResource>> {
        let mut saved = Vec::new();
        for (&id, resource) in &self.table {
            let (texture, pixels) = match &resource.storage {
                Storage::Plain { texture, pixels } => (texture, pixels),
                Storage::Tiled { texture, tiled } => (texture, &tiled.frame.to_image().pixels),
                _ => return None,
            };
            let size = texture.size();
            let backing = resource.extents.iter().map(|extent| (extent.address, extent.length));
            saved.push(SavedResource {
                id,
                format: texture.format(),
                size: [size.width, size.height],
                pixels: bytemuck::cast_slice(pixels).to_vec(),
                backing: backing.collect(),
            });
        }
        saved.sort_by_key(|resource| resource.id);
        Some(saved)
    }

    /// Creates a resource from its saved form. The VMM may send the memory table only later, so the
    /// backing need not resolve yet.
    pub fn restore(&mut self, saved: SavedResource) -> Result<()> {
        let SavedResource { id, format, size: [width, height], pixels, backing } = saved;
        let size = Size::new(width, height);
        self.create_2d(id, format, size)?;
        if pixels.len() != size.area() * PIXEL_BYTES as usize
            || self.backing_entries + backing.len() > MAX_TOTAL_BACKING_ENTRIES
        {
            return Err(Error::Parameter(
                "a resource has the wrong number of pixels, or too many backing entries",
            ));
        }
        let resource = self.table.get_mut(&id).ok_or_else(|| unknown(id))?;
        let pixels = bytemuck::pod_collect_to_vec(&pixels);
        match &mut resource.storage {
            Storage::Tiled { tiled, .. } => {
                tiled.frame.update(size.rect(), Pixels::packed(&pixels, width));
            }
            Storage::Plain { pixels: own, .. } => *own = pixels,
            _ => {}
        }
        let room = MAX_TOTAL_BACKING_ENTRIES - self.backing_entries;
        resource.extents =
            backing.into_iter().map(|(address, length)| Extent { address, length }).collect();
        if !resource.extents.is_empty() {
            resource.mapping = Mapping::new(&self.memory, &resource.extents, room).ok();
        }
        self.backing_entries += resource.backing_entries();
        Ok(())
    }
}
