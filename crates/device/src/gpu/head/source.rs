//! Where a head gets its pixels.

use std::sync::Arc;
use std::time::Duration;

use virtgpud_ipc::renderer::{MirrorRead, Timeline};
use virtgpud_screen::{DmaBuf, Frame, Rect};

use crate::gpu::layout::Scanout;
use crate::gpu::renderer::{Renderer, Ticket};
use crate::gpu::resources::{PixelLocation, Resources};

/// All that a head needs of the resources and the renderer. No call waits.
pub trait PixelSource {
    fn locate(&self, scanout: Scanout) -> PixelLocation;

    /// Whether the renderer has the resource, and so may draw into it.
    fn is_in_renderer(&self, resource: u32) -> bool;

    /// Copies `area` of a picture that is in this process into `frame`, which has the scanout's
    /// size. Returns whether that has changed the frame.
    fn copy(&mut self, scanout: Scanout, area: Rect, frame: &mut Frame) -> bool;

    /// Asks the renderer for `area` of a picture. The pixels arrive later, under the returned ticket.
    fn start_readback(&mut self, scanout: Scanout, area: Rect, mirror: MirrorRead) -> Ticket;

    /// Asks the renderer for the exact pixels of the tiles that it has sent as YUV.
    fn start_exact_readback(&mut self, mirror: MirrorRead) -> Ticket;

    /// How long the renderer has had work and made no progress.
    fn stalled(&self) -> Duration;

    /// Asks for a resource as a dma-buf. Returns whether it is one, or may soon be.
    fn export(&mut self, resource: u32) -> bool;

    /// The resource as a dma-buf, once [`Self::export`] has worked.
    fn dmabuf(&self, resource: u32) -> Option<Arc<DmaBuf>>;

    /// Has the drawing so far sent to the GPU, where a window's drawing waits behind it. That has
    /// happened once the returned ticket is done.
    fn flush_drawing(&mut self) -> Ticket;

    fn is_done(&self, ticket: Ticket) -> bool;
}

/// The device's own [`PixelSource`].
pub struct Sources<'a> {
    pub resources: &'a mut Resources,
    pub renderer: &'a mut Renderer,
}

impl PixelSource for Sources<'_> {
    fn locate(&self, scanout: Scanout) -> PixelLocation {
        self.resources.locate(scanout)
    }

    fn is_in_renderer(&self, resource: u32) -> bool {
        self.resources.is_in_renderer(resource)
    }

    fn copy(&mut self, scanout: Scanout, area: Rect, frame: &mut Frame) -> bool {
        self.resources.capture(scanout, area, frame)
    }

    fn start_readback(&mut self, scanout: Scanout, area: Rect, mirror: MirrorRead) -> Ticket {
        self.renderer.read_pixels(scanout.resource, scanout.layout, area, mirror)
    }

    fn start_exact_readback(&mut self, mirror: MirrorRead) -> Ticket {
        self.renderer.read_exact_tiles(mirror)
    }

    fn stalled(&self) -> Duration {
        self.renderer.stalled()
    }

    fn export(&mut self, resource: u32) -> bool {
        self.resources.export(resource, self.renderer)
    }

    fn dmabuf(&self, resource: u32) -> Option<Arc<DmaBuf>> {
        self.resources.dmabuf(resource)
    }

    fn flush_drawing(&mut self) -> Ticket {
        // Making a fence flushes. Nobody needs to wait for the fence itself.
        let (_fence, ticket) = self.renderer.create_fence(Timeline::Global);
        ticket
    }

    fn is_done(&self, ticket: Ticket) -> bool {
        self.renderer.is_done(ticket)
    }
}
