//! Textures in the renderer as dma-bufs, for the VMM's window.

use std::sync::Arc;

use virtgpud_ipc::renderer::Request;
use virtgpud_screen::DmaBuf;

use super::{Resources, Storage};
use crate::gpu::renderer::{Purpose, Renderer, Ticket};
use crate::limits::MAX_EXPORTS;

/// How far the export of a resource has come.
pub enum Export {
    Asked(Ticket),
    Done(Arc<DmaBuf>),
    /// The renderer could not export it, and is not asked again.
    Impossible,
}

impl Resources {
    /// Asks the renderer, once, for a resource as a dma-buf. Returns whether it is one, or may soon be.
    pub fn export(&mut self, id: u32, renderer: &mut Renderer) -> bool {
        let is_rendered = matches!(self.storage(id), Some(Storage::Rendered { .. }));
        if is_rendered && !self.exports.contains_key(&id) && self.exports.len() < MAX_EXPORTS {
            let ticket = renderer.queue(Request::Export { resource: id }, Purpose::Export(id));
            self.exports.insert(id, Export::Asked(ticket));
        }
        matches!(self.exports.get(&id), Some(Export::Asked(_) | Export::Done(_)))
    }

    /// Takes the renderer's answer to an export, unless the resource has been destroyed since.
    pub fn set_dmabuf(&mut self, id: u32, ticket: Ticket, buffer: Option<DmaBuf>) {
        if let Some(export) = self.exports.get_mut(&id)
            && matches!(export, Export::Asked(asked) if *asked == ticket)
        {
            *export = match buffer {
                Some(buffer) => Export::Done(Arc::new(buffer)),
                None => Export::Impossible,
            };
        }
    }

    /// The resource as a dma-buf, once its export has worked.
    pub fn dmabuf(&self, id: u32) -> Option<Arc<DmaBuf>> {
        match self.exports.get(&id)? {
            Export::Done(buffer) => Some(buffer.clone()),
            Export::Asked(_) | Export::Impossible => None,
        }
    }
}
