//! What the renderer's answers do to the device, and what its loss does.
//!
//! The device takes it that a request will work, so that the next command need not wait. One that
//! has not worked is undone here.

use log::warn;
use virtgpud_ipc::renderer::Outcome;
use virtgpud_memory::Mapping;

use super::Device;
use crate::gpu::error::Error;
use crate::gpu::renderer::{News, Purpose, Ticket};

impl Device {
    /// `refuse` is called with each request that has failed.
    pub fn follow_renderer(&mut self, mut refuse: impl FnMut(Ticket, Error)) {
        self.renderer.listen();
        while let Some(news) = self.renderer.next_news() {
            match news {
                News::Done { ticket, purpose, outcome, pixels } => {
                    if let Err(error) = self.finish(ticket, purpose, outcome, pixels) {
                        self.undo(ticket, purpose, &error);
                        refuse(ticket, error);
                    }
                }
                News::Lost(requests) => {
                    for (ticket, purpose) in requests {
                        if let Purpose::Work | Purpose::CreateContext(_) | Purpose::CreateBlob(_) =
                            purpose
                        {
                            refuse(ticket, Error::Unspecified("it was lost in a GPU reset"));
                        }
                    }
                    self.reset_gpu();
                }
            }
        }
        // An undo may have made requests, and the next command's reply must not wait for them.
        self.renderer.take_awaited();
    }

    /// Does what the reset of a real GPU does. Every fence has passed already.
    fn reset_gpu(&mut self) {
        self.gpu_resets += 1;
        self.contexts.lose_all();
        self.resources.lose_all();
        let (scanouts, mut from) = self.split();
        scanouts.lose_renderer(&mut from);
    }

    fn finish(
        &mut self,
        ticket: Ticket,
        purpose: Purpose,
        outcome: Outcome,
        pixels: Option<(Mapping, u64)>,
    ) -> Result<(), Error> {
        match (purpose, outcome) {
            (Purpose::Read, Outcome::Refused(cause)) => {
                warn!("cannot read a picture back from the renderer: {cause}");
                self.scanouts.take_readback(ticket, None);
            }
            (Purpose::Read, _) => self.scanouts.take_readback(ticket, pixels),
            (Purpose::Export(resource), Outcome::DmaBuf(buffer)) => {
                self.resources.set_dmabuf(resource, ticket, Some(buffer))
            }
            (Purpose::Export(resource), _) => self.resources.set_dmabuf(resource, ticket, None),
            (Purpose::CreateBlob(resource), Outcome::Blob(memory))
                if self.resources.made_by(resource) == Some(ticket) =>
            {
                self.resources.set_shared_memory(resource, memory)
            }
            (_, Outcome::Refused(cause)) => return Err(Error::Renderer(cause)),
            (_, Outcome::OutOfMemory(cause)) => return Err(Error::RendererMemory(cause)),
            _ => {}
        }
        Ok(())
    }

    fn undo(&mut self, ticket: Ticket, purpose: Purpose, error: &Error) {
        let is_current = |resource| self.resources.made_by(resource) == Some(ticket);
        match purpose {
            Purpose::CreateContext(context) if self.contexts.is_made_by(context, ticket) => {
                let _ = self.contexts.destroy(context, &mut self.renderer);
            }
            Purpose::CreateResource(resource) | Purpose::CreateBlob(resource)
                if is_current(resource) =>
            {
                let _ = self.destroy_resource(resource);
            }
            Purpose::MoveResource(resource) if is_current(resource) => {
                warn!("3D contexts cannot use resource {resource}: {error}");
                self.resources.lose(resource);
            }
            _ => {}
        }
    }
}
