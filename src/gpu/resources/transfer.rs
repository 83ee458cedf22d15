//! Copying between a resource and its backing.

use super::{NO_BACKING, Resources, Storage, unknown};
use crate::gpu::reply::{Error, Result};
use crate::render::{Direction, Transfer};

impl Resources {
    /// Returns the number of bytes that the transfer would move. A guest blob is its backing, so
    /// there are none; Linux asks for the transfer anyway.
    pub fn check_transfer(&self, id: u32, transfer: &Transfer) -> Result<u64> {
        let resource = self.get(id)?;
        let texture = match &resource.storage {
            Storage::Plain { texture, .. } | Storage::Rendered { texture, .. } => texture,
            Storage::GuestBlob { .. } => return Ok(0),
            Storage::HostBlob { .. } => return Err(Error::Resource(id, "lies in the host")),
        };
        texture.check_transfer(transfer, resource.mapping.as_ref().ok_or(NO_BACKING)?.length())?;
        Ok(texture.box_bytes(transfer.rect.size(), transfer.depth))
    }

    /// Carries out a transfer that has been checked. One with a context, or from the host, needs
    /// the resource to be in the renderer.
    pub fn transfer(
        &mut self,
        context: u32,
        id: u32,
        direction: Direction,
        transfer: Transfer,
    ) -> Result<()> {
        let resource = self.table.get_mut(&id).ok_or_else(|| unknown(id))?;
        let (width, pixels) = match &mut resource.storage {
            Storage::Plain { texture, pixels } => (texture.size.width, pixels),
            Storage::Rendered { .. } => {
                return Ok(self.renderer()?.transfer(context, id, direction, transfer)?);
            }
            Storage::GuestBlob { .. } | Storage::HostBlob { .. } => return Ok(()),
        };
        let (backing, rect) = (resource.mapping.as_ref().ok_or(NO_BACKING)?, transfer.rect);
        if !rect.is_empty() {
            // The offset already points at the rectangle's first pixel.
            for (index, row) in (0..).zip(rect.rows(width)) {
                let offset = transfer.offset + index * u64::from(width) * 4;
                backing.read(offset, bytemuck::cast_slice_mut(&mut pixels[row]));
            }
        }
        Ok(())
    }
}
