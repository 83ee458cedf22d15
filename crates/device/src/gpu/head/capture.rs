//! Bringing a head's frame up to date, and serving those who wait for that.
//!
//! Pixels in this process are copied at once. Those in the renderer are read back. A readback takes
//! its place in the renderer's pipeline, so it has the pixels as they were when it was asked for,
//! however late it arrives.

use virtgpud_ipc::renderer::SentTile;
use virtgpud_screen::{Frame, PixelFormat, Rect};

use super::{Head, PixelSource};
use crate::gpu::layout::{PIXEL_BYTES, Scanout};
use crate::gpu::renderer::{ReadbackPixels, Ticket};
use crate::gpu::resources::PixelLocation;

/// A part of a capture that the renderer has been asked for.
pub(super) struct Readback {
    ticket: Ticket,
    /// `None` if it only makes the YUV tiles exact.
    part: Option<Part>,
    follow_up: FollowUp,
}

/// What a readback reads of a resource.
#[derive(Clone, Copy)]
struct Part {
    scanout: Scanout,
    /// In the coordinates of the resource.
    area: Rect,
    format: PixelFormat,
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
        let mut damage = std::mem::take(&mut self.damage);
        match source.locate(scanout) {
            PixelLocation::Lost => return,
            PixelLocation::Renderer(format) => {
                for area in damage {
                    let mirror = self.next_mirror_read(scanout, area);
                    let ticket = source.start_readback(scanout, area, mirror);
                    let part = Some(Part { scanout, area, format });
                    self.readbacks.push_back(Readback {
                        ticket,
                        part,
                        follow_up: FollowUp::default(),
                    });
                }
            }
            PixelLocation::Device => {
                // Any readbacks are of an earlier resource, and must not land on top of this one.
                let follow_up = self.drop_readbacks();
                if self.frame.take_if(|frame| frame.has_yuv()).is_some() {
                    damage = vec![scanout.rect];
                }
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

    /// Has the YUV tiles replaced by exact ones, if there may be any.
    pub(super) fn make_exact(&mut self, source: &mut impl PixelSource) {
        if let Some(mirror) = self.mirror.take_exact_read() {
            let ticket = source.start_exact_readback(mirror);
            self.readbacks.push_back(Readback {
                ticket,
                part: None,
                follow_up: FollowUp::default(),
            });
        }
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
            self.damage_if_yuv();
            return self.carry_out(readback.follow_up, Freshness::Stale);
        };
        let mut freshness = Freshness::Current;
        match (&pixels.tiles, readback.part) {
            (Some(tiles), part) => self.take_tiles(part.map(|part| part.scanout), tiles, pixels),
            (None, Some(part)) => self.take_rows(part, pixels),
            // A renderer that has lost its mirror has no exact tiles to give.
            (None, None) if self.damage_if_yuv() => freshness = Freshness::Stale,
            (None, None) => {}
        }
        self.carry_out(readback.follow_up, freshness);
    }

    fn take_tiles(
        &mut self,
        scanout: Option<Scanout>,
        tiles: &[SentTile],
        pixels: &ReadbackPixels,
    ) {
        if let Some(scanout) = scanout {
            self.frame_for(scanout);
        }
        let Some(frame) = &mut self.frame else { return };
        for tile in tiles {
            self.is_unpublished |= frame.replace_tile(tile.index, tile.is_yuv, |bytes| {
                self.readback_bytes += bytes.len() as u64;
                pixels.read_tile(tile, bytes);
            });
        }
    }

    fn take_rows(&mut self, Part { scanout, area, format }: Part, pixels: &ReadbackPixels) {
        if area == scanout.rect {
            // A YUV tile that happens to have the new pixels would stay.
            self.frame.take_if(|frame| frame.has_yuv());
        } else {
            self.damage_if_yuv();
        }
        let place = area.relative_to(scanout.rect);
        let has_changed = self.frame_for(scanout).update_from(place, format, |x, y, piece| {
            let first = u64::from(y - place.y) * u64::from(place.width) + u64::from(x - place.x);
            pixels.read(first, piece);
        });
        self.is_unpublished |= has_changed;
        self.readback_bytes += u64::from(PIXEL_BYTES) * area.area() as u64;
    }

    /// Call it when the renderer has no mirror. If the frame has YUV tiles, this has all of it captured again, and
    /// returns true.
    pub(super) fn damage_if_yuv(&mut self) -> bool {
        let has_yuv = self.frame.as_ref().is_some_and(Frame::has_yuv);
        if let Some(scanout) = self.shown().filter(|_| has_yuv) {
            self.add_damage(scanout.rect);
        }
        has_yuv
    }

    /// The number of flushes that taps wait for, and that have not come back from the renderer yet.
    pub fn flushes_owed_to_taps(&self) -> usize {
        self.readbacks.iter().filter(|readback| readback.follow_up.tap_flush.is_some()).count()
    }

    /// Whether a readback is under way whose arrival will publish the frame.
    pub(super) fn will_publish(&self) -> bool {
        self.readbacks.iter().any(|readback| readback.follow_up.publish)
    }

    /// The parts of resources that are being read back.
    fn parts(&self) -> impl Iterator<Item = Part> {
        self.readbacks.iter().filter_map(|readback| readback.part)
    }

    /// Whether a readback is under way for a resource whose pixels a GPU reset has taken.
    pub(super) fn is_reading_lost_pixels(&self, source: &impl PixelSource) -> bool {
        self.parts().any(|part| source.locate(part.scanout) == PixelLocation::Lost)
    }

    /// The bounds of all parts of the shown resource that are still being read back.
    pub(super) fn unread_area(&self) -> Option<Rect> {
        let of_shown = self.parts().filter(|part| Some(part.scanout) == self.shown());
        of_shown.map(|part| part.area).reduce(Rect::union)
    }

    /// Gives up the readbacks, and tells the taps that those flushes are lost. Returns what else was
    /// to follow the readbacks.
    pub(super) fn drop_readbacks(&mut self) -> FollowUp {
        self.mirror.abandon();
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
