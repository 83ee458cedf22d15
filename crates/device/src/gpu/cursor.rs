//! One head's cursor.

use std::sync::Arc;

use virtgpud_screen::{CURSOR_SIZE, Cursor, CursorShape, PixelFormat};

use super::error::Result;
use super::renderer::{ReadbackPixels, Renderer, Ticket};
use super::request::{CursorCommand, NewShape};
use super::resources::{CursorPixels, NOT_CURSOR_SIZE, Resources};
use super::state::SavedCursor;

/// A cursor as the guest has set it. The default is hidden.
#[derive(Default)]
pub struct CursorState {
    /// `None` while it is hidden.
    shape: Option<Arc<CursorShape>>,
    x: i32,
    y: i32,
    /// The next shape, while it is read back from the renderer.
    pending: Option<PendingShape>,
}

struct PendingShape {
    ticket: Ticket,
    shape: NewShape,
    format: PixelFormat,
}

impl CursorState {
    /// What viewers are to draw.
    pub fn cursor(&self) -> Option<Cursor> {
        self.shape.clone().map(|shape| Cursor { shape, x: self.x, y: self.y })
    }

    /// Moves the cursor, and changes its shape if the command has one. The old shape stays for as
    /// long as the new one is read back.
    pub fn update(
        &mut self,
        command: CursorCommand,
        resources: &mut Resources,
        renderer: &mut Renderer,
    ) -> Result<()> {
        match command.shape {
            None => {}
            Some(shape) if shape.resource == 0 => *self = Self::default(),
            Some(shape) => match resources.read_cursor(shape.resource)? {
                (CursorPixels::Copied(pixels), format) => {
                    self.set_shape(pixels, &shape, format);
                    self.pending = None;
                }
                (CursorPixels::InRenderer, format) => {
                    let ticket = renderer.read_cursor(shape.resource);
                    self.pending = Some(PendingShape { ticket, shape, format });
                }
            },
        }
        self.x = command.x;
        self.y = command.y;
        Ok(())
    }

    /// Takes a readback that has arrived, if it is this cursor's. Without `pixels`, it has failed.
    /// Returns whether the cursor has got a shape from it.
    pub fn take_readback(&mut self, ticket: Ticket, pixels: Option<&ReadbackPixels>) -> bool {
        let pending = self.pending.take_if(|pending| pending.ticket == ticket);
        let (Some(pending), Some(pixels)) = (pending, pixels) else { return false };
        let mut copy = vec![0; CURSOR_SIZE.area()];
        pixels.read(0, &mut copy);
        self.set_shape(copy, &pending.shape, pending.format);
        true
    }

    /// Linux declares its cursors opaque but fills in their alpha, so the fourth byte counts in
    /// every format.
    fn set_shape(&mut self, pixels: Vec<u32>, new: &NewShape, format: PixelFormat) {
        let pixels = pixels.into_iter().map(|pixel| format.to_argb(pixel)).collect();
        let shape = CursorShape::new(pixels, new.hot_x, new.hot_y);
        if self.shape.as_deref() != Some(&shape) {
            self.shape = Some(Arc::new(shape));
        }
    }

    /// A hidden cursor is not saved.
    pub fn save(&self) -> Option<SavedCursor> {
        let shape = self.shape.as_ref()?;
        Some(SavedCursor {
            pixels: shape.pixels.clone(),
            hotspot: [shape.hot_x, shape.hot_y],
            position: [self.x, self.y],
        })
    }

    pub fn restore(saved: SavedCursor) -> Result<Self> {
        let SavedCursor { pixels, hotspot: [hot_x, hot_y], position: [x, y] } = saved;
        if pixels.len() != CURSOR_SIZE.area() {
            return Err(NOT_CURSOR_SIZE);
        }
        let shape = Arc::new(CursorShape::new(pixels, hot_x, hot_y));
        Ok(Self { shape: Some(shape), x, y, pending: None })
    }
}
