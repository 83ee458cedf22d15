//! The heads and their cursors, as the guest's commands change them.
//!
//! A flush only records damage. It is captured at the refresh rate while someone watches, and
//! otherwise when someone asks. So that a late capture still shows what was flushed, the device
//! calls a `before_` method here ahead of anything that could change those pixels. A blob
//! changes without the device knowing, so it is captured at the flush.

use std::sync::Arc;
use std::time::{Duration, Instant};

use virtgpud_ipc::renderer::Request;
use virtgpud_memory::Mapping;
use virtgpud_screen::limits::{MAX_HEADS, MODE_SIDE};
use virtgpud_screen::{
    CURSOR_SIZE, Cursor, CursorShape, Desktop, Frame, PixelFormat, Rect, Size, keep_spare_tiles,
};

use super::error::{Error, Result};
use super::head::{Head, Scanout, Sources};
use super::layout::Layout;
use super::renderer::{Purpose, Ticket};
use super::request::{CursorCommand, NewShape};
use super::state::{SavedCursor, SavedHead};
use crate::display::Hub;

pub struct Scanouts {
    heads: [Head; MAX_HEADS],
    pointers: [Pointer; MAX_HEADS],
    hub: Arc<Hub>,
    period: Duration,
}

#[derive(Default)]
struct Pointer {
    shape: Option<Arc<CursorShape>>,
    x: i32,
    y: i32,
    /// The next shape, while it is read back.
    coming: Option<(Ticket, NewShape, PixelFormat)>,
}

impl Pointer {
    /// Linux declares its cursors opaque but fills in their alpha, so the fourth byte counts in
    /// every format.
    fn set_shape(&mut self, pixels: Vec<u32>, new: &NewShape, format: PixelFormat) {
        let pixels = pixels.into_iter().map(|pixel| format.to_argb(pixel)).collect();
        let shape = CursorShape::new(pixels, new.hot_x, new.hot_y);
        if self.shape.as_deref() != Some(&shape) {
            self.shape = Some(Arc::new(shape));
        }
    }

    fn cursor(&self) -> Option<Cursor> {
        self.shape.clone().map(|shape| Cursor { shape, x: self.x, y: self.y })
    }
}

impl Scanouts {
    pub fn new(hub: Arc<Hub>, refresh_rate: u32) -> Self {
        Self {
            heads: std::array::from_fn(|index| Head::new(index, hub.clone())),
            pointers: Default::default(),
            hub,
            period: Duration::from_secs(1) / refresh_rate,
        }
    }

    pub fn captures(&self) -> u64 {
        self.heads.iter().map(|head| head.captures).sum()
    }

    pub fn pictures(&self) -> [Option<Size>; MAX_HEADS] {
        self.heads.each_ref().map(Head::picture)
    }

    pub fn flushes_owed_to_taps(&self) -> usize {
        self.heads.iter().map(Head::flushes_owed_to_taps).sum()
    }

    pub fn set(
        &mut self,
        head: usize,
        resource: u32,
        rect: Rect,
        layout: Option<Layout>,
        from: &mut Sources,
    ) -> Result<()> {
        if resource == 0 {
            self.heads[head].turn_off(from);
            self.hub.change_desktop(|desktop| desktop.set(head, None));
            return Ok(());
        }
        let size = from.resources.prepare_picture(resource, layout)?;
        if rect.is_empty() || !size.rect().contains(rect) {
            return Err(Error::Parameter("the rectangle is empty or outside the resource"));
        }
        if rect.width.max(rect.height) > *MODE_SIDE.end() {
            return Err(Error::Parameter("the rectangle is larger than any mode"));
        }
        let earlier = self.heads[head].chosen.replace(Scanout { resource, rect, layout });
        // Heads flip one after another, so the others may still be at the framebuffer before.
        let is_shared = |other: Scanout| {
            [Some(resource), earlier.map(|it| it.resource)].contains(&Some(other.resource))
        };
        let shown = || self.heads.iter().filter_map(|head| head.chosen);
        self.hub.change_desktop(|desktop| {
            desktop.set(head, Some(rect));
            desktop.is_one_framebuffer = shown().count() > 1 && shown().all(is_shared);
        });
        // The tiles that one frame leaves behind are those that the next will need.
        keep_spare_tiles(shown().map(|scanout| Frame::bytes(scanout.rect.size())).sum());
        Ok(())
    }

    pub fn flush(&mut self, resource: u32, rect: Rect, from: &mut Sources) -> Result<()> {
        if from.resources.size(resource)?.is_some_and(|size| !size.rect().contains(rect)) {
            return Err(Error::Parameter("the rectangle is outside the resource"));
        }
        for head in &mut self.heads {
            if let Some(scanout) = head.chosen.filter(|scanout| scanout.resource == resource)
                && let Some(damage) = rect.intersection(scanout.rect)
            {
                head.flush(scanout, damage, from);
            }
        }
        Ok(())
    }

    pub fn before_write(&mut self, resource: u32, rect: Rect, from: &mut Sources) {
        self.heads.iter_mut().for_each(|head| head.before_write(resource, rect, from));
    }

    /// A command stream may draw into any resource that `can_reach` accepts.
    pub fn before_submit(&mut self, can_reach: impl Fn(u32) -> bool, from: &mut Sources) {
        self.heads.iter_mut().for_each(|head| head.before_submit(&can_reach, from));
    }

    pub fn before_destroy(&mut self, resource: u32, from: &mut Sources) {
        for (index, head) in self.heads.iter_mut().enumerate() {
            if head.chosen.is_some_and(|scanout| scanout.resource == resource) {
                head.turn_off(from);
                self.hub.change_desktop(|desktop| desktop.set(index, None));
            } else if head.shows(resource) {
                head.release_resource(from);
            }
        }
    }

    pub fn reset(&mut self, from: &mut Sources) {
        self.hub.change_desktop(|desktop| *desktop = Desktop::default());
        self.pointers = Default::default();
        for (index, head) in self.heads.iter_mut().enumerate() {
            head.turn_off(from);
            self.hub.publish_cursor(index, None);
        }
    }

    pub fn set_cursor(
        &mut self,
        head: usize,
        command: CursorCommand,
        from: &mut Sources,
    ) -> Result<()> {
        let pointer = &mut self.pointers[head];
        match command.shape {
            None => {}
            Some(new) if new.resource == 0 => *pointer = Pointer::default(),
            Some(new) => match from.resources.read_cursor(new.resource)? {
                (Some(pixels), format) => {
                    pointer.set_shape(pixels, &new, format);
                    pointer.coming = None;
                }
                (None, format) => {
                    let read = Request::ReadPixels {
                        resource: new.resource,
                        layout: None,
                        area: CURSOR_SIZE.rect(),
                        offset: 0,
                    };
                    pointer.coming =
                        Some((from.renderer.request(read, Purpose::Read), new, format));
                }
            },
        }
        (pointer.x, pointer.y) = (command.x, command.y);
        self.hub.publish_cursor(head, pointer.cursor());
        Ok(())
    }

    /// Without `pixels`, the readback has failed.
    pub fn take_readback(&mut self, ticket: Ticket, pixels: Option<(Mapping, u64)>) {
        for (index, (head, pointer)) in self.heads.iter_mut().zip(&mut self.pointers).enumerate() {
            head.take_readback(ticket, pixels.as_ref());
            if let Some((_, new, format)) =
                pointer.coming.take_if(|(awaited, ..)| *awaited == ticket)
                && let Some((memory, offset)) = &pixels
            {
                let mut shape = vec![0; CURSOR_SIZE.area()];
                memory.read(*offset, bytemuck::cast_slice_mut(&mut shape));
                pointer.set_shape(shape, &new, format);
                self.hub.publish_cursor(index, pointer.cursor());
            }
        }
    }

    pub fn lose_renderer(&mut self, from: &mut Sources) {
        self.heads.iter_mut().for_each(|head| head.lose_renderer(from));
    }

    pub fn save(&self, head: usize, mode: Option<Size>) -> SavedHead {
        let place =
            |Scanout { resource, rect, .. }| (resource, [rect.x, rect.y, rect.width, rect.height]);
        let cursor = self.pointers[head].cursor().map(|Cursor { shape, x, y }| SavedCursor {
            pixels: shape.pixels.clone(),
            hotspot: [shape.hot_x, shape.hot_y],
            position: [x, y],
        });
        SavedHead {
            mode: mode.map(|size| [size.width, size.height]),
            scanout: self.heads[head].chosen.map(place),
            cursor,
        }
    }

    pub fn restore(&mut self, head: usize, saved: SavedHead, from: &mut Sources) -> Result<()> {
        if let Some((resource, [x, y, width, height])) = saved.scanout {
            let rect = Rect::new(x, y, width, height);
            self.set(head, resource, rect, None, from)?;
            self.flush(resource, rect, from)?;
        }
        if let Some(SavedCursor { pixels, hotspot: [hot_x, hot_y], position: [x, y] }) =
            saved.cursor
        {
            if pixels.len() != CURSOR_SIZE.area() {
                return Err(Error::Parameter("a cursor must be 64x64"));
            }
            let shape = Some(Arc::new(CursorShape::new(pixels, hot_x, hot_y)));
            self.pointers[head] = Pointer { shape, x, y, coming: None };
            self.hub.publish_cursor(head, self.pointers[head].cursor());
        }
        Ok(())
    }

    /// Takes the last pictures off the heads at once.
    pub fn blank(&mut self) {
        self.heads.iter_mut().for_each(Head::blank);
    }

    /// Captures and publishes what is due, and returns when to call again.
    pub fn refresh(&mut self, from: &mut Sources) -> Option<Instant> {
        self.heads.iter_mut().filter_map(|head| head.refresh(self.period, from)).min()
    }
}
