//! Resources in the renderer: making them, moving them there, and what is left when it fails.

use std::sync::Arc;

use rustix::process::{Resource as Limit, getrlimit};
use virtgpud_ipc::renderer::{HostBlob, Request, SharedMemory, Texture, Transfer, Words};
use virtgpud_memory::check_memory_file;
use virtgpud_screen::{DmaBuf, Size};

use super::{Export, Resources, Storage, unknown};
use crate::gpu::error::{Error, Result};
use crate::gpu::renderer::{Purpose, Renderer, Ticket};
use crate::gpu::texture::TextureLayout;
use crate::limits::{MAX_EXPORTS, MAX_HOST_BLOBS, PAGE_BYTES, UPLOAD_PIXELS};

impl Resources {
    pub fn create_3d(&mut self, id: u32, texture: Texture, renderer: &mut Renderer) -> Result<()> {
        self.check_new_texture(id, &texture)?;
        let request = Request::CreateResource { resource: id, texture, cost: texture.cost() };
        let made_by = renderer.request(request, Purpose::CreateResource(id));
        self.insert(id, Storage::Rendered { texture, made_as_2d: false, made_by });
        Ok(())
    }

    pub fn create_host_blob(
        &mut self,
        context: u32,
        id: u32,
        blob: HostBlob,
        renderer: &mut Renderer,
    ) -> Result<()> {
        self.check_new(id, blob.size)?;
        if !blob.size.is_multiple_of(PAGE_BYTES) {
            return Err(Error::Parameter("a host blob must be whole pages"));
        }
        // The VMM must always find descriptors left for it.
        let descriptors = getrlimit(Limit::Nofile).current.unwrap_or(u64::MAX);
        if self.host_blobs >= MAX_HOST_BLOBS.min(descriptors as usize / 2) {
            return Err(Error::OutOfMemory("there are too many host blobs"));
        }
        let made_by =
            Some(renderer.request(
                Request::CreateBlob { context, resource: id, blob },
                Purpose::CreateBlob(id),
            ));
        self.host_blobs += 1;
        self.insert(id, Storage::HostBlob { size: blob.size, memory: None, made_by });
        Ok(())
    }

    /// The request that has made it in the renderer, if it is there.
    pub fn made_by(&self, id: u32) -> Option<Ticket> {
        self.table.get(&id)?.storage.made_by()
    }

    /// Takes the renderer's word for a blob's memory only if that is all there.
    pub fn set_shared_memory(&mut self, id: u32, shared: SharedMemory) {
        if let Some(Storage::HostBlob { size, memory, .. }) =
            self.table.get_mut(&id).map(|it| &mut it.storage)
        {
            let is_whole = check_memory_file(&shared.file, shared.offset, shared.length).is_ok();
            *memory = (is_whole && shared.length == *size).then_some(shared);
        }
    }

    pub fn shared_memory(&self, id: u32) -> Result<SharedMemory> {
        match &self.get(id)?.storage {
            Storage::HostBlob { memory: Some(memory), .. } => Ok(memory.clone()),
            _ => Err(Error::Resource(id, "is not a host blob that can be mapped")),
        }
    }

    /// Moves a 2D resource into the renderer, or makes a lost one again. Any other stays as it is.
    pub fn move_to_renderer(&mut self, id: u32, renderer: &mut Renderer) -> Result<()> {
        let resource = self.table.get_mut(&id).ok_or_else(|| unknown(id))?;
        let (texture, made_as_2d) = match resource.storage {
            Storage::Plain { texture, .. } | Storage::Tiled { texture, .. } => (texture, true),
            Storage::Lost { texture } => (texture, false),
            _ => return Ok(()),
        };
        let request = Request::CreateResource { resource: id, texture, cost: texture.cost() };
        let made_by = renderer.request(request, Purpose::MoveResource(id));
        let old = std::mem::replace(
            &mut resource.storage,
            Storage::Rendered { texture, made_as_2d, made_by },
        );
        let width = texture.size.width;
        let bands =
            made_as_2d.then(|| texture.size.rect().pieces(Size::new(width, UPLOAD_PIXELS / width)));
        for area in bands.into_iter().flatten() {
            let mut band = Vec::new();
            match &old {
                Storage::Tiled { tiled, .. } => tiled.frame.read(area, &mut band),
                Storage::Plain { pixels, .. } => {
                    area.rows(width).for_each(|row| band.extend(&pixels[row]))
                }
                _ => {}
            }
            renderer.request(
                Request::WritePixels { resource: id, area, pixels: Words(band) },
                Purpose::Upkeep,
            );
        }
        resource.tell_backing(id, renderer);
        Ok(())
    }

    /// The renderer has lost them all.
    pub fn lose_all(&mut self) {
        self.table.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.lose(id));
    }

    /// A 2D resource comes back from its backing, which has all that the guest has put into it.
    pub fn lose(&mut self, id: u32) {
        self.exports.remove(&id);
        let Some(resource) = self.table.get_mut(&id) else { return };
        match resource.storage {
            Storage::HostBlob { ref mut made_by, .. } => *made_by = None,
            Storage::Rendered { texture, made_as_2d, .. } => {
                let flat = made_as_2d.then(|| Storage::flat(texture).ok()).flatten();
                resource.storage = flat.unwrap_or(Storage::Lost { texture });
                self.copy_from_backing(id, Transfer::flat(texture.size.rect(), 0, 0));
            }
            _ => {}
        }
    }

    /// Returns whether the resource is, or may soon be, a dma-buf.
    pub fn export(&mut self, id: u32, renderer: &mut Renderer) -> bool {
        let is_texture =
            matches!(self.table.get(&id).map(|it| &it.storage), Some(Storage::Rendered { .. }));
        if is_texture && !self.exports.contains_key(&id) && self.exports.len() < MAX_EXPORTS {
            let ticket = renderer.queue(Request::Export { resource: id }, Purpose::Export(id));
            self.exports.insert(id, Export::Asked(ticket));
        }
        matches!(self.exports.get(&id), Some(Export::Asked(_) | Export::Done(_)))
    }

    pub fn set_dmabuf(&mut self, id: u32, ticket: Ticket, buffer: Option<DmaBuf>) {
        if let Some(export) = self
            .exports
            .get_mut(&id)
            .filter(|it| matches!(it, Export::Asked(asked) if *asked == ticket))
        {
            *export = buffer.map_or(Export::Impossible, |buffer| Export::Done(Arc::new(buffer)));
        }
    }

    pub fn dmabuf(&self, id: u32) -> Option<Arc<DmaBuf>> {
        match self.exports.get(&id)? {
            Export::Done(buffer) => Some(buffer.clone()),
            _ => None,
        }
    }
}
