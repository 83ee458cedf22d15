//! One head's picture: what is flushed, what has been captured, and what is on its way back from
//! the renderer.
//!
//! A readback takes its place in the renderer's pipeline, so it has the pixels as they were when it
//! was asked for, however late it arrives.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use virtgpud_ipc::renderer::Timeline;
use virtgpud_memory::Mapping;
use virtgpud_screen::{BufferView, Frame, PixelFormat, Rect, Size};

use super::layout::Layout;
use super::renderer::{Renderer, Ticket};
use super::resources::{Resources, Whereabouts};
use crate::display::Hub;
use crate::limits::{BLANK_DELAY, MAX_DAMAGE_RECTS, STALE_AFTER, STALL_TICK, UNWATCHED_INTERVAL};

/// After this many flips in a row, the guest counts as one that flips between buffers.
const STEADY_FLIPS: u32 = 2;

/// Where pixels come from.
pub struct Sources<'a> {
    pub resources: &'a mut Resources,
    pub renderer: &'a mut Renderer,
}

/// The part of a resource that a head shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Scanout {
    pub resource: u32,
    pub rect: Rect,
    pub layout: Option<Layout>,
}

pub struct Head {
    index: usize,
    hub: Arc<Hub>,
    /// What SET_SCANOUT chose. It may not be drawn yet.
    pub chosen: Option<Scanout>,
    /// What was last flushed, and so is on the screen.
    shown: Option<Scanout>,
    /// Flushed and not yet captured, in the coordinates of the resource.
    damage: Vec<Rect>,
    /// How many flushes in a row each brought another buffer.
    flips: u32,
    /// There was a flush since the last `refresh`.
    is_just_flushed: bool,
    frame: Option<Frame>,
    /// `frame` differs from the hub's.
    unpublished: bool,
    readbacks: VecDeque<Readback>,
    /// Flushes that a window gets as dma-bufs, each once the renderer has reached its ticket.
    exports: VecDeque<(Ticket, Scanout)>,
    /// The hub has a dma-buf of this head.
    has_buffer: bool,
    /// Only a window looks, at the dma-buf. It sees every write anyway, so no capture need come before one.
    is_window_only: bool,
    /// The latest capture that was asked for and waits for the renderer, and when patience ends.
    request: Option<(u64, Instant)>,
    /// The last request for which a capture was begun.
    captured_request: u64,
    next_refresh: Option<Instant>,
    captured_at: Instant,
    blank_at: Option<Instant>,
    flushes: u64,
    pub captures: u64,
}

struct Readback {
    ticket: Ticket,
    scanout: Scanout,
    /// In the coordinates of the resource.
    area: Rect,
    format: PixelFormat,
    then: FollowUp,
}

/// What is due once the frame is up to date.
#[derive(Default)]
struct FollowUp {
    publishes: bool,
    /// The number of a flush that taps wait for.
    feeds_taps: Option<u64>,
    answers: Option<u64>,
}

impl Head {
    pub fn new(index: usize, hub: Arc<Hub>) -> Self {
        Self {
            index,
            hub,
            chosen: None,
            shown: None,
            damage: Vec::new(),
            flips: 0,
            is_just_flushed: false,
            frame: None,
            unpublished: false,
            readbacks: VecDeque::new(),
            exports: VecDeque::new(),
            has_buffer: false,
            is_window_only: false,
            request: None,
            captured_request: 0,
            next_refresh: None,
            captured_at: Instant::now(),
            blank_at: None,
            flushes: 0,
            captures: 0,
        }
    }

    pub fn picture(&self) -> Option<Size> {
        self.shown.map(|scanout| scanout.rect.size())
    }

    pub fn shows(&self, resource: u32) -> bool {
        self.shown.is_some_and(|scanout| scanout.resource == resource)
    }

    /// The flushes that taps wait for, and that have not come back from the renderer yet.
    pub fn flushes_owed_to_taps(&self) -> usize {
        self.readbacks.iter().filter(|readback| readback.then.feeds_taps.is_some()).count()
    }

    pub fn flush(&mut self, scanout: Scanout, damage: Rect, from: &mut Sources) {
        // QEMU shows a dma-buf from its corner, whatever it is told. Xorg has all heads in one buffer.
        let is_exported = self.hub.is_imported(self.index)
            && (scanout.rect.x, scanout.rect.y) == (0, 0)
            && from.resources.export(scanout.resource, from.renderer);
        self.is_window_only = is_exported && !self.hub.needs_pixels(self.index);
        (self.blank_at, self.is_just_flushed) = (None, true);
        self.add_damage(scanout, if self.is_window_only { scanout.rect } else { damage });
        let feeds_taps = self.hub.taps().number_flush(self.index);
        if feeds_taps.is_some() || scanout.layout.is_some() || self.damage.len() > MAX_DAMAGE_RECTS
        {
            self.capture(from);
            self.follow_up_unless_lost(FollowUp { feeds_taps, ..FollowUp::default() }, from);
        }
        if is_exported {
            // A fence sends the drawing so far to the GPU, where the window's waits behind it.
            let (_, ticket) = from.renderer.create_fence(Timeline::Global);
            self.exports.push_back((ticket, scanout));
        } else {
            self.drop_buffer(from);
        }
    }

    fn add_damage(&mut self, scanout: Scanout, damage: Rect) {
        if self.shown != Some(scanout) {
            self.flips = if self.shown.is_some() { self.flips.saturating_add(1) } else { 0 };
            (self.shown, self.damage) = (Some(scanout), vec![scanout.rect]);
            return;
        }
        self.flips = 0;
        if !self.damage.iter().any(|known| known.contains(damage)) {
            self.damage.retain(|known| !damage.contains(*known));
            self.damage.push(damage);
        }
    }

    pub fn before_write(&mut self, resource: u32, rect: Rect, from: &mut Sources) {
        let is_hit = self.damage.iter().any(|damage| damage.intersection(rect).is_some());
        if self.shows(resource) && !self.is_window_only && is_hit {
            self.capture(from);
        }
    }

    /// A guest that keeps flipping is trusted to leave the buffer on the screen alone.
    pub fn before_submit(&mut self, can_reach: impl Fn(u32) -> bool, from: &mut Sources) {
        let is_flipping = self.flips >= STEADY_FLIPS && self.chosen == self.shown;
        if !is_flipping
            && !self.is_window_only
            && self.shown.is_some_and(|it| can_reach(it.resource))
        {
            self.capture(from);
        }
    }

    /// The last picture stays.
    pub fn release_resource(&mut self, from: &mut Sources) {
        self.capture(from);
        self.shown = None;
        self.drop_buffer(from);
    }

    pub fn turn_off(&mut self, from: &mut Sources) {
        self.release_resource(from);
        self.chosen = None;
        if self.frame.is_some() || !self.readbacks.is_empty() {
            self.blank_at.get_or_insert(Instant::now() + BLANK_DELAY);
        }
    }

    /// Takes the last picture away.
    pub fn blank(&mut self) {
        let then = self.drop_readbacks();
        if self.frame.take().is_some() {
            self.unpublished = false;
            self.hub.publish_frame(self.index, None);
        }
        self.follow_up(then);
    }

    fn drop_buffer(&mut self, from: &mut Sources) {
        self.exports.clear();
        self.is_window_only = false;
        if std::mem::take(&mut self.has_buffer) {
            // A window that loses its buffer should not find an old frame in its place.
            self.capture(from);
            self.follow_up(FollowUp { publishes: true, ..FollowUp::default() });
            self.hub.publish_buffer(self.index, None);
        }
    }
}

/// Capturing.
impl Head {
    /// Brings `frame` up to date with all that was flushed, now or when the readbacks arrive.
    fn capture(&mut self, from: &mut Sources) {
        let Some(scanout) = self.shown.filter(|_| !self.damage.is_empty()) else { return };
        let damage = std::mem::take(&mut self.damage);
        match from.resources.whereabouts(scanout.resource, scanout.layout) {
            Whereabouts::Lost => return,
            Whereabouts::Renderer(format) => {
                self.readbacks.extend(damage.into_iter().map(|area| {
                    let ticket = from.renderer.read_pixels(scanout.resource, scanout.layout, area);
                    Readback { ticket, scanout, area, format, then: FollowUp::default() }
                }))
            }
            Whereabouts::Here => {
                // They are of an earlier resource, and must not land on top of this one.
                let then = self.drop_readbacks();
                for area in damage {
                    let frame = self.frame_of(scanout);
                    self.unpublished |= from.resources.capture(
                        scanout.resource,
                        scanout.layout,
                        area,
                        scanout.rect,
                        frame,
                    );
                }
                self.follow_up(then);
            }
        }
        (self.captures, self.captured_at) = (self.captures + 1, Instant::now());
    }

    fn frame_of(&mut self, scanout: Scanout) -> &mut Frame {
        self.frame.take_if(|frame| frame.size() != scanout.rect.size());
        self.unpublished |= self.frame.is_none();
        self.frame.get_or_insert_with(|| Frame::solid(scanout.rect.size(), 0))
    }

    /// Returns what was to follow them. The taps are told that their flushes are lost.
    fn drop_readbacks(&mut self) -> FollowUp {
        let follow_ups = self.readbacks.drain(..).map(|readback| readback.then);
        let mut all = follow_ups.fold(FollowUp::default(), FollowUp::and);
        if let Some(flush) = all.feeds_taps.take() {
            self.hub.feed_taps(self.index, flush, None);
        }
        all
    }

    fn follow_up_unless_lost(&mut self, then: FollowUp, from: &Sources) {
        if self.is_lost(from) { self.carry_out(then, true) } else { self.follow_up(then) }
    }

    fn follow_up(&mut self, then: FollowUp) {
        match self.readbacks.back_mut() {
            Some(last) => last.then = std::mem::take(&mut last.then).and(then),
            None => self.carry_out(then, false),
        }
    }

    fn carry_out(&mut self, then: FollowUp, is_stale: bool) {
        if then.publishes && std::mem::take(&mut self.unpublished) {
            self.hub.publish_frame(self.index, self.frame.clone());
        }
        if let Some(flush) = then.feeds_taps {
            self.hub.feed_taps(self.index, flush, self.frame.clone().filter(|_| !is_stale));
        }
        if let Some(request) = then.answers.filter(|&it| it > self.hub.answered_capture(self.index))
        {
            self.request.take_if(|(latest, _)| *latest == request);
            self.hub.answer_capture(self.index, request, is_stale);
        }
    }

    /// Takes a readback that has arrived, if it is this head's. Without `pixels`, it has failed.
    pub fn take_readback(&mut self, ticket: Ticket, pixels: Option<&(Mapping, u64)>) {
        if self.readbacks.front().is_none_or(|readback| readback.ticket != ticket) {
            return;
        }
        let Some(Readback { scanout, area, format, then, .. }) = self.readbacks.pop_front() else {
            return;
        };
        if let Some((memory, offset)) = pixels {
            let place = area.relative_to(scanout.rect);
            self.unpublished |= self.frame_of(scanout).update_from(place, format, |x, y, piece| {
                let before =
                    u64::from(y - place.y) * u64::from(place.width) + u64::from(x - place.x);
                memory.read(offset + before * 4, bytemuck::cast_slice_mut(piece));
            });
        }
        self.carry_out(then, pixels.is_none());
    }

    /// After a GPU reset. What has come back from its backing is captured from there.
    pub fn lose_renderer(&mut self, from: &mut Sources) {
        let unread = self.readbacks.iter().filter(|readback| Some(readback.scanout) == self.shown);
        self.damage.extend(unread.map(|readback| readback.area).reduce(Rect::union));
        let then = self.drop_readbacks();
        self.capture(from);
        self.drop_buffer(from);
        self.carry_out(then, self.is_lost(from));
    }

    fn is_rendered(&self, from: &Sources) -> bool {
        self.shown.is_some_and(|it| from.resources.is_in_renderer(it.resource))
    }

    fn is_lost(&self, from: &Sources) -> bool {
        self.shown.is_some_and(|it| {
            from.resources.whereabouts(it.resource, it.layout) == Whereabouts::Lost
        })
    }
}

/// Pacing.
impl Head {
    /// Captures and publishes what is due, and returns when to call again.
    pub fn refresh(&mut self, period: Duration, from: &mut Sources) -> Option<Instant> {
        let now = Instant::now();
        // Blanking would drop the flushes that taps still wait for.
        let may_blank = self.flushes_owed_to_taps() == 0;
        if self.blank_at.take_if(|at| may_blank && *at <= now).is_some() {
            self.blank();
        }
        self.publish_buffers(from);
        self.answer_requests(now, from);
        let next_capture = self.pace(period, now, from);
        [self.blank_at.filter(|_| may_blank), self.request.map(|(_, until)| until), next_capture]
            .into_iter()
            .flatten()
            .min()
    }

    fn publish_buffers(&mut self, from: &mut Sources) {
        while let Some(&(ticket, Scanout { resource, rect, .. })) = self.exports.front()
            && from.renderer.is_done(ticket)
        {
            self.exports.pop_front();
            match from.resources.dmabuf(resource) {
                Some(buffer) => {
                    (self.has_buffer, self.flushes) = (true, self.flushes + 1);
                    self.hub.publish_buffer(
                        self.index,
                        Some(BufferView { buffer, rect, flush: self.flushes }),
                    );
                }
                None if self.exports.is_empty() => self.drop_buffer(from),
                None => {}
            }
        }
    }

    /// Captures once for each new request. If the renderer is too slow, the last picture is given as stale.
    fn answer_requests(&mut self, now: Instant, from: &mut Sources) {
        let Some(request) = self.hub.capture_request(self.index) else { return };
        let then = || FollowUp { publishes: true, feeds_taps: None, answers: Some(request) };
        let patience = now + STALE_AFTER.saturating_sub(from.renderer.stalled());
        let earlier = self.request.replace((request, patience));
        // A guest that waits for a stalled renderer flushes nothing, and so its picture only looks current.
        let is_in_doubt = self.is_rendered(from) && from.renderer.stalled() >= STALL_TICK;
        if !is_in_doubt && self.captured_request != request {
            self.captured_request = request;
            self.capture(from);
            self.follow_up_unless_lost(then(), from);
        }
        if let Some((_, until)) = &mut self.request {
            // A newer request keeps the earlier deadline, so that asking again cannot put it off.
            *until = earlier.map_or(patience, |(_, until)| until);
            if *until <= now {
                self.carry_out(then(), true);
            }
        }
    }

    fn pace(&mut self, period: Duration, now: Instant, from: &mut Sources) -> Option<Instant> {
        let is_just_flushed = std::mem::take(&mut self.is_just_flushed);
        let is_rendered = self.is_rendered(from);
        let is_reading = self.readbacks.iter().any(|readback| readback.then.publishes)
            && (is_rendered || self.damage.is_empty());
        if is_reading || (self.is_window_only && !self.hub.needs_pixels(self.index)) {
            return None;
        }
        if !self.hub.is_watched(self.index) {
            let due = Some(self.captured_at + UNWATCHED_INTERVAL)
                .filter(|_| is_rendered && !self.damage.is_empty() && self.readbacks.is_empty())?;
            if due <= now {
                self.capture(from);
            }
            return Some(due).filter(|&due| due > now);
        }
        if !self.unpublished && self.damage.is_empty() {
            return None;
        }
        let due = *self.next_refresh.get_or_insert(now);
        // A readback holds up the renderer least right after a flip, so wait a little for one.
        let latest = if self.flips >= STEADY_FLIPS { due + period / 2 } else { due };
        if now < if is_just_flushed { due } else { latest } {
            return Some(latest);
        }
        self.capture(from);
        self.follow_up(FollowUp { publishes: true, ..FollowUp::default() });
        // Half a period of slack lets a guest that flushes at the refresh rate, with jitter, have
        // each frame captured at once.
        let slack = now.checked_sub(period / 2).unwrap_or(now);
        self.next_refresh = Some(due.clamp(slack, now) + period);
        None
    }
}

impl FollowUp {
    fn and(self, other: Self) -> Self {
        Self {
            publishes: self.publishes || other.publishes,
            feeds_taps: self.feeds_taps.max(other.feeds_taps),
            answers: self.answers.max(other.answers),
        }
    }
}
