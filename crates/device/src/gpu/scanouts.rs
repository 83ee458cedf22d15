//! All heads and their cursors, as the guest's commands change them.
//!
//! A flush only records damage, which a [`Head`] captures later. So that a late capture still shows
//! what was flushed, the device calls a `before_` method here ahead of anything that could change
//! those pixels.

use std::sync::Arc;
use std::time::{Duration, Instant};

use virtgpud_screen::limits::{MAX_HEADS, MODE_SIDE};
use virtgpud_screen::{Desktop, Frame, Rect, Size, keep_spare_tiles};

use super::cursor::CursorState;
use super::error::{Error, Result};
use super::head::{Head, Sources};
use super::layout::Scanout;
use super::renderer::{ReadbackPixels, Ticket};
use super::request::CursorCommand;
use super::state::{SavedHead, SavedScanout};
use crate::display::Hub;

/// The device's heads and cursors. Callers have checked the index of any head that they name.
pub struct Scanouts {
    heads: [Head; MAX_HEADS],
    cursors: [CursorState; MAX_HEADS],
    hub: Arc<Hub>,
    /// The time of one frame at the refresh rate.
    period: Duration,
}

impl Scanouts {
    pub fn new(hub: Arc<Hub>, refresh_rate: u32) -> Self {
        Self {
            heads: std::array::from_fn(|index| Head::new(index, hub.clone())),
            cursors: Default::default(),
            hub,
            period: Duration::from_secs(1) / refresh_rate,
        }
    }

    /// The number of captures so far, over all heads.
    pub fn captures(&self) -> u64 {
        self.heads.iter().map(|head| head.captures).sum()
    }

    /// The bytes that have come back from the renderer so far, over all heads.
    pub fn readback_bytes(&self) -> u64 {
        self.heads.iter().map(|head| head.readback_bytes).sum()
    }

    /// The size of what each head shows, captured or not.
    pub fn pictures(&self) -> [Option<Size>; MAX_HEADS] {
        self.heads.each_ref().map(Head::picture)
    }

    /// The number of flushes that taps wait for, and that have not come back from the renderer yet.
    pub fn flushes_owed_to_taps(&self) -> usize {
        self.heads.iter().map(Head::flushes_owed_to_taps).sum()
    }

    /// Chooses what a head will show from its next flush on. Resource 0 turns it off.
    pub fn set(&mut self, head: usize, scanout: Scanout, sources: &mut Sources) -> Result<()> {
        let Scanout { resource, rect, layout } = scanout;
        if resource == 0 {
            self.turn_off(head, sources);
            return Ok(());
        }
        let size = sources.resources.prepare_picture(resource, layout)?;
        if rect.is_empty() || !size.rect().contains(rect) {
            return Err(Error::Parameter("the rectangle is empty or outside the resource"));
        }
        if rect.width.max(rect.height) > *MODE_SIDE.end() {
            return Err(Error::Parameter("the rectangle is larger than any mode"));
        }
        let earlier = self.heads[head].chosen.replace(scanout).map(|earlier| earlier.resource);

        // Heads flip one after another, so the others may still be at the framebuffer before.
        let is_shared =
            |other: Scanout| other.resource == resource || Some(other.resource) == earlier;
        let is_one_framebuffer = self.chosen().count() > 1 && self.chosen().all(is_shared);
        self.hub.change_desktop(|desktop| {
            desktop.set(head, Some(rect));
            desktop.is_one_framebuffer = is_one_framebuffer;
        });
        // The tiles that one frame leaves behind are those that the next will need.
        keep_spare_tiles(self.chosen().map(|scanout| Frame::bytes(scanout.rect.size())).sum());
        Ok(())
    }

    /// The scanouts of the heads that are on.
    fn chosen(&self) -> impl Iterator<Item = Scanout> {
        self.heads.iter().filter_map(|head| head.chosen)
    }

    fn turn_off(&mut self, head: usize, sources: &mut Sources) {
        self.heads[head].turn_off(Instant::now(), sources);
        self.hub.change_desktop(|desktop| desktop.set(head, None));
    }

    /// Flushes `rect` of a resource to each head that has chosen a part of that.
    pub fn flush(&mut self, resource: u32, rect: Rect, sources: &mut Sources) -> Result<()> {
        if sources.resources.size(resource)?.is_some_and(|size| !size.rect().contains(rect)) {
            return Err(Error::Parameter("the rectangle is outside the resource"));
        }
        for head in &mut self.heads {
            if let Some(scanout) = head.chosen
                && scanout.resource == resource
                && let Some(damage) = rect.intersection(scanout.rect)
            {
                head.flush(scanout, damage, sources);
            }
        }
        Ok(())
    }

    /// Call it before `rect` of a resource is written.
    pub fn before_write(&mut self, resource: u32, rect: Rect, sources: &mut Sources) {
        for head in &mut self.heads {
            head.before_write(resource, rect, sources);
        }
    }

    /// Call it before a command stream runs that may draw into the resources that `can_reach` accepts.
    pub fn before_submit(&mut self, can_reach: impl Fn(u32) -> bool, sources: &mut Sources) {
        for head in &mut self.heads {
            head.before_submit(&can_reach, sources);
        }
    }

    /// Call it before a resource is destroyed. A head that has chosen that resource is turned off.
    pub fn before_destroy(&mut self, resource: u32, sources: &mut Sources) {
        for index in 0..MAX_HEADS {
            let head = &mut self.heads[index];
            if head.chosen.is_some_and(|scanout| scanout.resource == resource) {
                self.turn_off(index, sources);
            } else if head.shows(resource) {
                head.release_resource(sources);
            }
        }
    }

    /// Turns every head off, and hides every cursor.
    pub fn reset(&mut self, sources: &mut Sources) {
        self.hub.change_desktop(|desktop| *desktop = Desktop::default());
        self.cursors = Default::default();
        for (index, head) in self.heads.iter_mut().enumerate() {
            head.turn_off(Instant::now(), sources);
            self.hub.publish_cursor(index, None);
        }
    }

    /// Carries out a command of the cursor queue.
    pub fn set_cursor(
        &mut self,
        head: usize,
        command: CursorCommand,
        sources: &mut Sources,
    ) -> Result<()> {
        self.cursors[head].update(command, sources.resources, sources.renderer)?;
        self.publish_cursor(head);
        Ok(())
    }

    fn publish_cursor(&self, head: usize) {
        self.hub.publish_cursor(head, self.cursors[head].cursor());
    }

    /// Gives a readback to the head or cursor that waits for it. Without `pixels`, it has failed.
    pub fn take_readback(&mut self, ticket: Ticket, pixels: Option<&ReadbackPixels>) {
        for head in 0..MAX_HEADS {
            self.heads[head].take_readback(ticket, pixels);
            if self.cursors[head].take_readback(ticket, pixels) {
                self.publish_cursor(head);
            }
        }
    }

    /// Call it when a new renderer takes over the old one's requests.
    pub fn follow_rebuild(&mut self, sources: &mut Sources) {
        for head in &mut self.heads {
            head.follow_rebuild(sources);
        }
    }

    /// Call it when the renderer's requests have been dropped, so that no head waits for them.
    pub fn lose_renderer(&mut self, sources: &mut Sources) {
        for head in &mut self.heads {
            head.lose_renderer(sources);
        }
    }

    /// The saved form of a head whose monitor has `mode`.
    pub fn save(&self, head: usize, mode: Option<Size>) -> SavedHead {
        SavedHead {
            mode: mode.map(|size| [size.width, size.height]),
            scanout: self.heads[head].chosen.map(SavedScanout::from),
            cursor: self.cursors[head].save(),
        }
    }

    /// Restores a head's scanout and cursor. The resources must have been restored first.
    pub fn restore(&mut self, head: usize, saved: SavedHead, sources: &mut Sources) -> Result<()> {
        if let Some(saved) = saved.scanout {
            let scanout = Scanout::try_from(saved)?;
            self.set(head, scanout, sources)?;
            self.flush(scanout.resource, scanout.rect, sources)?;
        }
        if let Some(cursor) = saved.cursor {
            self.cursors[head] = CursorState::restore(cursor)?;
            self.publish_cursor(head);
        }
        Ok(())
    }

    /// Takes the last frames off the heads at once. They must be off.
    pub fn blank(&mut self) {
        self.heads.iter_mut().for_each(Head::blank);
    }

    /// Captures and publishes what is due, and returns when to call again at the latest.
    pub fn refresh(&mut self, now: Instant, sources: &mut Sources) -> Option<Instant> {
        self.heads.iter_mut().filter_map(|head| head.refresh(now, self.period, sources)).min()
    }
}
