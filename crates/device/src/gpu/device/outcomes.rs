//! What the renderer's answers do to the device, and what its failure does.
//!
//! The device assumes that a request will work, so that the next command need not wait. One that
//! has not worked is undone here.

use log::warn;
use virtgpud_ipc::renderer::Outcome;

use super::Device;
use crate::gpu::error::{Error, Result};
use crate::gpu::renderer::{Completion, Losses, Progress, Purpose, ReadbackPixels, Ticket};

impl Device {
    /// Acts on all that the renderer has sent. `refuse` is called with each request that has failed.
    pub fn follow_renderer(&mut self, mut refuse: impl FnMut(Ticket, Error)) {
        self.renderer.receive();
        while let Some(progress) = self.renderer.next_progress() {
            match progress {
                Progress::Done(completion) => {
                    let Completion { ticket, purpose, .. } = completion;
                    if let Err(error) = self.apply(completion) {
                        self.undo(ticket, purpose, &error);
                        refuse(ticket, error);
                    }
                }
                Progress::Reset(losses) => {
                    for &(ticket, purpose) in losses.dropped.iter().flatten() {
                        if purpose.fails_if_dropped() {
                            refuse(ticket, Error::Unspecified("it was lost in a GPU reset"));
                        }
                    }
                    self.gpu_resets += 1;
                    self.follow_replacement(losses);
                }
                Progress::Dropped(ticket, purpose) if purpose.fails_if_dropped() => {
                    let error = Error::Unspecified("there is no Vulkan renderer for it");
                    self.undo(ticket, purpose, &error);
                    refuse(ticket, error);
                }
                Progress::Dropped(..) => {}
                Progress::Moved(losses) => self.follow_replacement(losses),
                Progress::ResourceGone(resource) => {
                    warn!("the new renderer cannot make resource {resource} again");
                    self.resources.withdraw(resource, &mut self.renderer);
                }
            }
        }
        self.resources.answer_queries(self.renderer.take_unanswered_queries());
        self.blob_file.free_released(&self.renderer);
        // An undo may have made requests, and the next command's reply must not wait for them.
        self.renderer.take_awaited();
    }

    fn follow_replacement(&mut self, losses: Losses) {
        self.resources.follow_replacement(&losses, &mut self.renderer);
        self.with_scanouts(|scanouts, sources| match losses.dropped {
            Some(_) => scanouts.lose_renderer(sources),
            None => scanouts.follow_rebuild(sources),
        });
    }

    /// Gives what the renderer has answered to whatever waits for it. Fails if the request has.
    fn apply(&mut self, completion: Completion) -> Result<()> {
        let Completion { ticket, purpose, outcome, pixels } = completion;
        match (purpose, outcome) {
            (Purpose::Readback, Outcome::Refused(cause)) => {
                warn!("cannot read a picture back from the renderer: {cause}");
                self.scanouts.take_readback(ticket, None);
            }
            (Purpose::Readback, Outcome::Tiles(tiles)) => {
                let pixels = pixels.map(|pixels| ReadbackPixels { tiles: Some(tiles), ..pixels });
                self.scanouts.take_readback(ticket, pixels.as_ref())
            }
            (Purpose::Readback, _) => self.scanouts.take_readback(ticket, pixels.as_ref()),
            (Purpose::Export(resource), Outcome::DmaBuf(buffer)) => {
                self.resources.set_dmabuf(resource, ticket, Some(buffer))
            }
            (Purpose::Export(resource), _) => self.resources.set_dmabuf(resource, ticket, None),
            (Purpose::CreateBlob(resource), Outcome::Blob(blob))
                if self.resources.made_by(resource) == Some(ticket) =>
            {
                self.resources.set_exported_memory(resource, blob.memory)
            }
            (_, Outcome::Refused(cause)) => return Err(Error::Renderer(cause)),
            (_, Outcome::OutOfMemory(cause)) => return Err(Error::RendererMemory(cause)),
            _ => {}
        }
        Ok(())
    }

    /// Takes back what a failed request was assumed to make, unless the guest has destroyed that since.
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
            Purpose::ImportBlob(resource) if is_current(resource) => {
                self.unmap_blob(resource);
            }
            Purpose::MoveResource(resource) if is_current(resource) => {
                warn!("3D contexts cannot use resource {resource}: {error}");
                self.resources.withdraw(resource, &mut self.renderer);
            }
            _ => {}
        }
    }
}
