//! One head's picture: what the guest has flushed, and when that is captured for those who watch.
//!
//! A flush only records *damage*. A *capture* copies the damaged pixels into the head's frame, and
//! *publishing* gives that frame to the [`Hub`]. Captures are put off for as long as nobody would
//! notice:
//!
//! - This file has the guest's actions, and the captures that they force.
//! - `pacing` has the captures that time and the consumers call for.
//! - `capture` does a capture, at once or through the renderer.
//! - `mirror` follows what a renderer on a GPU keeps of the picture, and has its YUV tiles made exact.
//! - `export` gives the picture to a window as a dma-buf, which needs no capture.
//!
//! A head reads no clock, and reaches resources and the renderer only through a [`PixelSource`].

mod capture;
mod export;
mod mirror;
mod pacing;
mod source;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use virtgpud_screen::{Frame, Rect, Size};

use self::capture::{FollowUp, Readback};
use self::export::DmaBufFeed;
use self::mirror::Mirror;
use self::pacing::Schedule;
pub use self::source::{PixelSource, Sources};
use super::layout::Scanout;
use crate::display::Hub;
use crate::limits::{BLANK_DELAY, MAX_DAMAGE_RECTS};

/// One of the device's outputs.
pub struct Head {
    index: usize,
    hub: Arc<Hub>,
    /// What SET_SCANOUT has chosen. It may not be drawn yet, so it is shown only at its first flush.
    pub chosen: Option<Scanout>,
    output: Output,
    buffering: Buffering,
    /// What is flushed and not yet captured, in the coordinates of the shown resource.
    damage: Vec<Rect>,
    /// What has been captured. `None` while the head is dark.
    frame: Option<Frame>,
    /// Whether `frame` differs from the one that the hub has.
    is_unpublished: bool,
    /// The parts of captures that are on their way back from the renderer, oldest first.
    readbacks: VecDeque<Readback>,
    mirror: Mirror,
    feed: DmaBufFeed,
    schedule: Schedule,
    /// The number of captures so far, for the statistics.
    pub captures: u64,
    /// The bytes that have come back from the renderer, for the statistics.
    pub readback_bytes: u64,
}

/// What is on the screen.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    /// No resource is shown. The last frame, if there is one, stays.
    Idle,
    /// The scanout that was last flushed.
    Showing(Scanout),
    /// The guest has turned the head off. The last frame stays until `at`, since Linux turns a head
    /// off for a moment at each mode change.
    Blanking { at: Instant },
}

/// How the guest presents its frames, judged by its latest flushes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Buffering {
    /// It draws into the buffer that is on the screen.
    Single,
    /// The last flush brought another buffer, which may be no more than a change of mode.
    FlippedOnce,
    /// Each of the last two flushes brought another buffer.
    Flipping,
}

impl Head {
    pub fn new(index: usize, hub: Arc<Hub>) -> Self {
        Self {
            index,
            hub,
            chosen: None,
            output: Output::Idle,
            buffering: Buffering::Single,
            damage: Vec::new(),
            frame: None,
            is_unpublished: false,
            readbacks: VecDeque::new(),
            mirror: Mirror::default(),
            feed: DmaBufFeed::default(),
            schedule: Schedule::default(),
            captures: 0,
            readback_bytes: 0,
        }
    }

    fn shown(&self) -> Option<Scanout> {
        match self.output {
            Output::Showing(scanout) => Some(scanout),
            Output::Idle | Output::Blanking { .. } => None,
        }
    }

    /// The size of what the head shows, captured or not.
    pub fn picture(&self) -> Option<Size> {
        self.shown().map(|scanout| scanout.rect.size())
    }

    pub fn shows(&self, resource: u32) -> bool {
        self.shown().is_some_and(|scanout| scanout.resource == resource)
    }

    /// Shows `scanout`, in which the guest has flushed `damage`.
    pub fn flush(&mut self, scanout: Scanout, damage: Rect, source: &mut impl PixelSource) {
        let is_exported = self.try_export(scanout, source);
        self.feed.is_only_consumer = is_exported && !self.hub.needs_pixels(self.index);
        self.schedule.note_flush();
        // While only the window looks, writes pass uncaptured, so any pixel may be out of date.
        let damage = if self.feed.is_only_consumer { scanout.rect } else { damage };
        self.show(scanout, damage);

        let tap_flush = self.hub.taps().number_flush(self.index);
        // The guest writes a blob without telling us, so its pixels are right only now.
        let is_blob = scanout.layout.is_some();
        if tap_flush.is_some() || is_blob || self.damage.len() > MAX_DAMAGE_RECTS {
            self.capture(source);
            self.follow_up_unless_lost(FollowUp { tap_flush, ..FollowUp::default() }, source);
        }

        if is_exported {
            self.feed.queue_flush(scanout, source);
        } else {
            self.withdraw_dmabuf(source);
        }
    }

    /// Puts `scanout` on the screen, and records its damage.
    fn show(&mut self, scanout: Scanout, damage: Rect) {
        let before = self.shown();
        self.output = Output::Showing(scanout);
        if before == Some(scanout) {
            self.buffering = Buffering::Single;
            self.add_damage(damage);
            return;
        }
        self.buffering = match (before, self.buffering) {
            (None, _) => Buffering::Single,
            (Some(_), Buffering::Single) => Buffering::FlippedOnce,
            (Some(_), Buffering::FlippedOnce | Buffering::Flipping) => Buffering::Flipping,
        };
        self.damage = vec![scanout.rect];
    }

    fn add_damage(&mut self, damage: Rect) {
        if !self.damage.iter().any(|known| known.contains(damage)) {
            self.damage.retain(|known| !damage.contains(*known));
            self.damage.push(damage);
        }
    }

    /// Call it before `rect` of a resource is written. It captures any damage there first.
    pub fn before_write(&mut self, resource: u32, rect: Rect, source: &mut impl PixelSource) {
        let hits_damage = self.damage.iter().any(|damage| damage.intersection(rect).is_some());
        if self.shows(resource) && !self.feed.is_only_consumer && hits_damage {
            self.capture(source);
        }
    }

    /// Call it before a command stream runs that may draw into the resources that `can_reach`
    /// accepts. A guest that keeps flipping is trusted to leave the buffer on the screen alone.
    pub fn before_submit(
        &mut self,
        can_reach: impl Fn(u32) -> bool,
        source: &mut impl PixelSource,
    ) {
        let Some(shown) = self.shown() else { return };
        let is_flipping = self.buffering == Buffering::Flipping && self.chosen == Some(shown);
        if !is_flipping && !self.feed.is_only_consumer && can_reach(shown.resource) {
            self.capture(source);
        }
    }

    /// Captures what is left of the shown resource, and lets go of it. The last frame stays.
    pub fn release_resource(&mut self, source: &mut impl PixelSource) {
        self.capture(source);
        if let Output::Showing(_) = self.output {
            self.output = Output::Idle;
        }
        self.withdraw_dmabuf(source);
    }

    /// Lets go of the resource. The head goes dark after [`BLANK_DELAY`], unless a flush comes first.
    pub fn turn_off(&mut self, now: Instant, source: &mut impl PixelSource) {
        self.release_resource(source);
        self.chosen = None;
        let has_picture = self.frame.is_some() || !self.readbacks.is_empty();
        if self.output == Output::Idle && has_picture {
            self.output = Output::Blanking { at: now + BLANK_DELAY };
        }
    }

    /// Takes the last frame away at once. The head must be off.
    pub fn blank(&mut self) {
        self.output = Output::Idle;
        let follow_up = self.drop_readbacks();
        if self.frame.take().is_some() {
            self.is_unpublished = false;
            self.hub.publish_frame(self.index, None);
        }
        self.follow_up(follow_up);
    }

    /// Call it when a new renderer takes over the old one's requests. It does the readbacks too.
    pub fn follow_rebuild(&mut self, source: &mut impl PixelSource) {
        if self.is_reading_lost_pixels(source) {
            self.lose_renderer(source);
        } else {
            self.withdraw_dmabuf(source);
        }
    }

    /// Gives up the readbacks. A resource that still has its pixels is captured again. For any other,
    /// those who wait are told that the last frame is stale.
    pub fn lose_renderer(&mut self, source: &mut impl PixelSource) {
        if let Some(unread) = self.unread_area() {
            self.damage.push(unread);
        }
        let follow_up = self.drop_readbacks();
        self.damage_if_yuv();
        self.capture(source);
        self.withdraw_dmabuf(source);
        self.carry_out(follow_up, self.freshness(source));
    }
}
