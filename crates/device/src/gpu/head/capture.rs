//! Bringing a head's frame up to date, and serving those who wait for that.
//!
//! Pixels in this process are copied at once. Those in the renderer are read back. A readback takes
//! its place in the renderer's pipeline, so it has the pixels as they were when it was asked for,
//! however late it arrives.

use virtgpud_screen::{Frame, PixelFormat, Rect};

use super::{Head, PixelSource};
use crate::gpu::layout::Scanout;
use crate::gpu::renderer::{ReadbackPixels, Ticket};
use crate::gpu::resources::PixelLocation;

/// A part of a capture that the renderer has been asked for.
pub(super) struct Readback {
    ticket: Ticket,
    scanout: Scanout,
    /// In the coordinates of the resource.
    area: Rect,
    format: PixelFormat,
    follow_up: FollowUp,
}

/// What must be done once the frame is up to date.
#[derive(Clone, Copy, Default)]
pub(super) struct FollowUp {
    /// Give the frame to the hub, if it has changed.
    pub publish: bool,
    /// Give the frame to the taps, as the flush with this number.
    pub tap_flush: Option<u64>,
    /// Answer the request for a capture that has this number, and so all before it.
    pub request: Option<u64>,
}

impl FollowUp {
    pub const PUBLISH: Self = Self { publish: true, tap_flush: None, request: None };

    fn merge(self, other: Self) -> Self {
        Self {
            publish: self.publish || other.publish,
            tap_flush: self.tap_flush.max(other.tap_flush),
            request: self.request.max(other.request),
        }
    }
}

/// Whether the frame shows all that the guest has flushed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Freshness {
    Current,
    /// The renderer is stuck, has failed to read the pixels, or has lost them.
    Stale,
}

impl Head {
    /// Brings the frame up to date with all that was flushed, now or when the readbacks arrive.
    pub(super) fn capture(&mut self, source: &mut impl PixelSource) {
        let Some(scanout) = self.shown() else { return };
        if self.damage.is_empty() {
            return;
        }
        let damage = std::mem::take(&mut self.damage);
        match source.locate(scanout) {
            PixelLocation::Lost => return,
            PixelLocation::Renderer(format) => {
                for area in damage {
                    let ticket = source.start_readback(scanout, area);
                    let follow_up = FollowUp::default();
                    self.readbacks.push_back(Readback { ticket, scanout, area, format, follow_up });
                }
            }
            PixelLocation::Device => {
                // Any readbacks are of an earlier resource, and must not land on top of this one.
                let follow_up = self.drop_readbacks();
                for area in damage {
                    let has_changed = source.copy(scanout, area, self.frame_for(scanout));
                    self.is_unpublished |= has_changed;
                }
                self.follow_up(follow_up);
            }
        }
        self.captures += 1;
        self.schedule.note_capture();
    }

    /// The frame, which is first replaced by a black one unless it has the size of `scanout`.
    fn frame_for(&mut self, scanout: Scanout) -> &mut Frame {
        let size = scanout.rect.size();
        self.frame.take_if(|frame| frame.size() != size);
        self.is_unpublished |= self.frame.is_none();
        self.frame.get_or_insert_with(|| Frame::solid(size, 0))
    }

    /// Takes a readback that has arrived, if it is this head's. Without `pixels`, it has failed.
    pub fn take_readback(&mut self, ticket: Ticket, pixels: Option<&ReadbackPixels>) {
        if self.readbacks.front().is_none_or(|oldest| oldest.ticket != ticket) {
            return;
        }
        let Some(readback) = self.readbacks.pop_front() else { return };
        let Some(pixels) = pixels else {
            return self.carry_out(readback.follow_up, Freshness::Stale);
        };
        let place = readback.area.relative_to(readback.scanout.rect);
        let frame = self.frame_for(readback.scanout);
        let has_changed = frame.update_from(place, readback.format, |x, y, piece| {
            let first = u64::from(y - place.y) * u64::from(place.width) + u64::from(x - place.x);
            pixels.read(first, piece);
        });
        self.is_unpublished |= has_changed;
        self.carry_out(readback.follow_up, Freshness::Current);
    }

    /// The number of flushes that taps wait for, and that have not come back from the renderer yet.
    pub fn flushes_owed_to_taps(&self) -> usize {
        self.readbacks.iter().filter(|readback| readback.follow_up.tap_flush.is_some()).count()
    }

    /// Whether a readback is under way whose arrival will publish the frame.
    pub(super) fn will_publish(&self) -> bool {
        self.readbacks.iter().any(|readback| readback.follow_up.publish)
    }

    /// Whether a readback is under way for a resource whose pixels a GPU reset has taken.
    pub(super) fn is_reading_lost_pixels(&self, source: &impl PixelSource) -> bool {
        self.readbacks.iter().any(|readback| source.locate(readback.scanout) == PixelLocation::Lost)
    }

    /// The bounds of all parts of the shown resource that are still being read back.
    pub(super) fn unread_area(&self) -> Option<Rect> {
        let of_shown = self.readbacks.iter().filter(|it| Some(it.scanout) == self.shown());
        of_shown.map(|readback| readback.area).reduce(Rect::union)
    }

    /// Gives up the readbacks, and tells the taps that those flushes are lost. Returns what else was
    /// to follow the readbacks.
    pub(super) fn drop_readbacks(&mut self) -> FollowUp {
        let mut all = FollowUp::default();
        for readback in self.readbacks.drain(..) {
            all = all.merge(readback.follow_up);
        }
        if let Some(flush) = all.tap_flush.take() {
            self.hub.feed_taps(self.index, flush, None);
        }
        all
    }

    /// Stale if a GPU reset has taken the pixels of the shown resource.
    pub(super) fn freshness(&self, source: &impl PixelSource) -> Freshness {
        match self.shown() {
            Some(scanout) if source.locate(scanout) == PixelLocation::Lost => Freshness::Stale,
            _ => Freshness::Current,
        }
    }

    /// Carries out `follow_up` when the last readback arrives, or now if there is none.
    pub(super) fn follow_up(&mut self, follow_up: FollowUp) {
        match self.readbacks.back_mut() {
            Some(last) => last.follow_up = last.follow_up.merge(follow_up),
            None => self.carry_out(follow_up, Freshness::Current),
        }
    }

    /// Like [`Self::follow_up`], but if the pixels are lost it goes on now, with the stale frame.
    pub(super) fn follow_up_unless_lost(&mut self, follow_up: FollowUp, source: &impl PixelSource) {
        match self.freshness(source) {
            Freshness::Current => self.follow_up(follow_up),
            Freshness::Stale => self.carry_out(follow_up, Freshness::Stale),
        }
    }

    /// Carries out `follow_up` now, with the frame as it is.
    pub(super) fn carry_out(&mut self, follow_up: FollowUp, freshness: Freshness) {
        let is_stale = freshness == Freshness::Stale;
        if follow_up.publish && self.is_unpublished {
            self.is_unpublished = false;
            self.hub.publish_frame(self.index, self.frame.clone());
        }
        if let Some(flush) = follow_up.tap_flush {
            let frame = if is_stale { None } else { self.frame.clone() };
            self.hub.feed_taps(self.index, flush, frame);
        }
        if let Some(request) = follow_up.request
            && request > self.hub.answered_capture(self.index)
        {
            self.schedule.note_answer(request);
            self.hub.answer_capture(self.index, request, is_stale);
        }
    }
}
