//! Giving a head's picture to the VMM's window as a dma-buf.

use std::collections::VecDeque;

use virtgpud_screen::BufferView;

use super::capture::FollowUp;
use super::{Head, PixelSource};
use crate::gpu::layout::Scanout;
use crate::gpu::renderer::Ticket;

/// The flushes that a window gets as dma-bufs.
#[derive(Default)]
pub(super) struct DmaBufFeed {
    /// At the last flush, nobody looked but the window. It sees every write to the dma-buf anyway,
    /// so no capture need come before one.
    pub is_only_consumer: bool,
    /// Each of these flushes is published once the renderer has reached its ticket.
    pending: VecDeque<(Ticket, Scanout)>,
    /// Whether the hub has a dma-buf of this head.
    is_published: bool,
    /// The number of flushes that have been published.
    flushes: u64,
}

impl DmaBufFeed {
    /// Has a flush of an exported scanout published, once its drawing has gone to the GPU.
    pub fn queue_flush(&mut self, scanout: Scanout, source: &mut impl PixelSource) {
        self.pending.push_back((source.flush_drawing(), scanout));
    }
}

impl Head {
    /// Has the scanout exported if a window can use that. Returns whether it is, or may soon be.
    pub(super) fn try_export(&self, scanout: Scanout, source: &mut impl PixelSource) -> bool {
        // QEMU shows a dma-buf from its corner, whatever it is told. Xorg has all heads in one buffer.
        let is_at_corner = scanout.rect.x == 0 && scanout.rect.y == 0;
        self.hub.is_imported(self.index) && is_at_corner && source.export(scanout.resource)
    }

    /// Publishes the flushes that the renderer has reached. If the export of the last has failed,
    /// the window goes back to pixels.
    pub(super) fn publish_dmabufs(&mut self, source: &mut impl PixelSource) {
        while let Some(&(ticket, scanout)) = self.feed.pending.front()
            && source.is_done(ticket)
        {
            self.feed.pending.pop_front();
            match source.dmabuf(scanout.resource) {
                Some(buffer) => {
                    self.feed.is_published = true;
                    self.feed.flushes += 1;
                    let view = BufferView { buffer, rect: scanout.rect, flush: self.feed.flushes };
                    self.hub.publish_buffer(self.index, Some(view));
                }
                None if self.feed.pending.is_empty() => self.withdraw_dmabuf(source),
                None => {}
            }
        }
    }

    /// Takes the dma-buf from the window, which goes back to pixels.
    pub(super) fn withdraw_dmabuf(&mut self, source: &mut impl PixelSource) {
        self.feed.pending.clear();
        self.feed.is_only_consumer = false;
        if self.feed.is_published {
            self.feed.is_published = false;
            // A window that loses its buffer should not find an old frame in its place.
            self.capture(source);
            self.follow_up(FollowUp::PUBLISH);
            self.hub.publish_buffer(self.index, None);
        }
    }
}
