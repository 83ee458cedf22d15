//! When a head is captured for those who watch it, and for those who ask.

use std::time::{Duration, Instant};

use super::capture::{FollowUp, Freshness};
use super::{Buffering, Head, Output, PixelSource};
use crate::limits::{STALE_AFTER, STALL_TICK, UNWATCHED_INTERVAL};

/// What a head remembers in order to time its captures.
#[derive(Default)]
pub(super) struct Schedule {
    /// Whether there was a flush since the last refresh.
    is_just_flushed: bool,
    /// When the last capture was. A capture leaves `None`, and the refresh that follows it fills in
    /// the time. That spares the guest's commands a look at the clock.
    captured_at: Option<Instant>,
    /// The earliest time of the next capture for those who watch.
    next_capture: Option<Instant>,
    request: Option<PendingRequest>,
    /// The number of the last request for which a capture was begun.
    captured_request: u64,
}

/// The latest request for a capture, while it waits for the renderer.
struct PendingRequest {
    number: u64,
    /// At this time it is answered with the last frame, marked as stale.
    deadline: Instant,
}

/// Which rule times a head's next capture.
enum Pace {
    /// A capture for the watchers is on its way back from the renderer. The next waits for it.
    AwaitingReadback,
    /// Only a window watches, through a dma-buf, so no pixels are needed.
    WindowOnly,
    /// Nobody watches.
    Unwatched,
    /// Someone watches the pixels.
    Watched,
}

impl Schedule {
    pub fn note_flush(&mut self) {
        self.is_just_flushed = true;
    }

    pub fn note_capture(&mut self) {
        self.captured_at = None;
    }

    pub fn note_answer(&mut self, request: u64) {
        self.request.take_if(|pending| pending.number == request);
    }
}

impl Head {
    /// Captures and publishes what is due, and returns when to call again at the latest. Call it
    /// after each round of commands too. `period` is the time of one frame at the refresh rate.
    pub fn refresh(
        &mut self,
        now: Instant,
        period: Duration,
        source: &mut impl PixelSource,
    ) -> Option<Instant> {
        let blank_at = self.blank_if_due(now);
        self.publish_dmabufs(source);
        self.answer_request(now, source);
        let capture_at = match self.pace(source) {
            Pace::AwaitingReadback | Pace::WindowOnly => None,
            Pace::Unwatched => self.capture_unwatched(now, source),
            Pace::Watched => self.capture_watched(now, period, source),
        };
        self.schedule.is_just_flushed = false;
        self.schedule.captured_at.get_or_insert(now);
        let exact_at = self.make_exact_if_due(now, source);
        let stale_at = self.schedule.request.as_ref().map(|request| request.deadline);
        [blank_at, stale_at, capture_at, exact_at].into_iter().flatten().min()
    }

    /// Blanks a head that has been off for long enough, or returns when that will be.
    fn blank_if_due(&mut self, now: Instant) -> Option<Instant> {
        let Output::Blanking { at } = self.output else { return None };
        // Blanking would drop the flushes that taps still wait for.
        if self.flushes_owed_to_taps() > 0 {
            return None;
        }
        if now < at {
            return Some(at);
        }
        self.blank();
        None
    }

    /// Captures once for each new request. If the renderer is too slow, the answer is the last
    /// frame, marked as stale.
    fn answer_request(&mut self, now: Instant, source: &mut impl PixelSource) {
        let Some(number) = self.hub.capture_request(self.index) else { return };
        let deadline = match &self.schedule.request {
            // A newer request keeps the earlier deadline, so that asking again cannot put it off.
            Some(earlier) => earlier.deadline,
            None => now + STALE_AFTER.saturating_sub(source.stalled()),
        };
        self.schedule.request = Some(PendingRequest { number, deadline });
        let answer = FollowUp { request: Some(number), ..FollowUp::PUBLISH };

        // A guest that waits for a stalled renderer flushes nothing, so its picture only looks current.
        let is_in_doubt = self.is_rendered(source) && source.stalled() >= STALL_TICK;
        if !is_in_doubt && self.schedule.captured_request != number {
            self.schedule.captured_request = number;
            self.capture(source);
            self.make_exact(source);
            self.follow_up_unless_lost(answer, source);
        }
        let is_unanswered = self.schedule.request.is_some();
        if is_unanswered && deadline <= now {
            self.carry_out(answer, Freshness::Stale);
        }
    }

    /// Whether the shown resource is in the renderer.
    fn is_rendered(&self, source: &impl PixelSource) -> bool {
        self.shown().is_some_and(|scanout| source.is_in_renderer(scanout.resource))
    }

    fn pace(&self, source: &impl PixelSource) -> Pace {
        // New damage to a 2D picture does not wait for the readback of the 3D one before it.
        if self.will_publish() && (self.is_rendered(source) || self.damage.is_empty()) {
            Pace::AwaitingReadback
        } else if self.feed.is_only_consumer && !self.hub.needs_pixels(self.index) {
            Pace::WindowOnly
        } else if self.hub.is_watched(self.index) {
            Pace::Watched
        } else {
            Pace::Unwatched
        }
    }

    /// Captures a 3D picture now and then, so that a hang or a crash leaves a recent one. Returns
    /// when a capture that is not due yet will be.
    fn capture_unwatched(
        &mut self,
        now: Instant,
        source: &mut impl PixelSource,
    ) -> Option<Instant> {
        if self.damage.is_empty() || !self.readbacks.is_empty() || !self.is_rendered(source) {
            return None;
        }
        let due = self.schedule.captured_at.unwrap_or(now) + UNWATCHED_INTERVAL;
        if now < due {
            return Some(due);
        }
        self.capture(source);
        None
    }

    /// Captures and publishes at most once a `period`. Returns when a capture that is not due yet
    /// will be.
    fn capture_watched(
        &mut self,
        now: Instant,
        period: Duration,
        source: &mut impl PixelSource,
    ) -> Option<Instant> {
        if !self.is_unpublished && self.damage.is_empty() {
            return None;
        }
        let earliest = *self.schedule.next_capture.get_or_insert(now);
        // A readback holds up the renderer least right after a flip, so wait a little for one.
        let latest =
            if self.buffering == Buffering::Flipping { earliest + period / 2 } else { earliest };
        let due = if self.schedule.is_just_flushed { earliest } else { latest };
        if now < due {
            return Some(latest);
        }
        self.capture(source);
        self.follow_up(FollowUp::PUBLISH);
        // Half a period of slack lets a guest that flushes at the refresh rate, with jitter, have
        // each frame captured at once.
        let half_a_period_ago = now.checked_sub(period / 2).unwrap_or(now);
        self.schedule.next_capture = Some(earliest.clamp(half_a_period_ago, now) + period);
        None
    }
}
