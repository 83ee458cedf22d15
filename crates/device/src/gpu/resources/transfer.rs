//! Copying between a resource and its backing.

use virtgpud_ipc::renderer::{Direction, Request, Transfer};

use super::{NO_BACKING, Resources, Storage};
use crate::gpu::error::{Error, Result};
use crate::gpu::renderer::{Purpose, Renderer};
use crate::gpu::texture::TextureLayout;

impl Resources {
    /// Returns the number of bytes that the transfer would move. A guest blob is its backing, so
    /// there are none; Linux asks for the transfer anyway.
    pub fn check_transfer(&self, id: u32, transfer: &Transfer) -> Result<u64> {
        let resource = self.get(id)?;
        let texture = match &resource.storage {
            Storage::Plain { texture, .. }
            | Storage::Tiled { texture, .. }
            | Storage::Rendered { texture, .. }
            | Storage::Lost { texture } => texture,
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
        renderer: &mut Renderer,
    ) -> Result<()> {
        if let Storage::Lost { .. } = self.get(id)?.storage {
            self.move_to_renderer(id, renderer)?;
        }
        match self.get(id)?.storage {
            _ if transfer.rect.is_empty() => {}
            Storage::Rendered { .. } => {
                renderer.request(
                    Request::Transfer { context, resource: id, direction, transfer },
                    Purpose::Work,
                );
            }
            _ => self.copy_from_backing(id, transfer),
        }
        Ok(())
    }

    /// Does nothing unless the resource's pixels are in this process.
    pub(super) fn copy_from_backing(&mut self, id: u32, transfer: Transfer) {
        let Some(resource) = self.table.get_mut(&id) else { return };
        let (Some(texture), Some(backing)) = (resource.storage.texture(), &resource.mapping) else {
            return;
        };
        let (rect, width) = (transfer.rect, texture.size.width);
        // The offset already points at the rectangle's first pixel.
        let read = |x: u32, y: u32, pixels: &mut [u32]| {
            let offset = transfer.offset
                + (u64::from(y - rect.y) * u64::from(width) + u64::from(x - rect.x)) * 4;
            backing.read(offset, bytemuck::cast_slice_mut(pixels));
        };
        match &mut resource.storage {
            Storage::Plain { pixels, .. } => (rect.y..)
                .zip(rect.rows(width))
                .for_each(|(y, row)| read(rect.x, y, &mut pixels[row])),
            Storage::Tiled { tiled, .. } => tiled.transfer(rect, read),
            _ => {}
        }
    }
}
