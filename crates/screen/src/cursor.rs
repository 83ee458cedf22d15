//! The cursor, which travels apart from the frame.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Frame, Pixels, Rect, Size};

/// virtio-gpu cursors have this one size.
pub const CURSOR_SIZE: Size = Size::new(64, 64);

/// A cursor's picture, of [`CURSOR_SIZE`], and its hotspot.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CursorShape {
    /// `0xAARRGGBB` with premultiplied alpha, as DRM has it.
    pub pixels: Vec<u32>,
    pub hot_x: u32,
    pub hot_y: u32,
}

impl CursorShape {
    /// Moves a hotspot that is outside the shape to the nearest edge, since viewers refuse it.
    /// Linux sends a negative one as a large number.
    pub fn new(pixels: Vec<u32>, hot_x: u32, hot_y: u32) -> Self {
        let inside = |at: u32, side: u32| at.cast_signed().max(0).cast_unsigned().min(side - 1);
        Self {
            pixels,
            hot_x: inside(hot_x, CURSOR_SIZE.width),
            hot_y: inside(hot_y, CURSOR_SIZE.height),
        }
    }
}

/// A cursor at its place on a head.
#[derive(Clone, PartialEq, Eq)]
pub struct Cursor {
    pub shape: Arc<CursorShape>,
    /// The position of the shape's top-left corner, which may be off the screen.
    pub x: i32,
    pub y: i32,
}

impl Cursor {
    /// Blends the cursor into `frame`, as far as it lies within it.
    pub fn draw(&self, frame: &mut Frame) {
        // What hangs over the top or left edge.
        let cut_x = self.x.min(0).unsigned_abs();
        let cut_y = self.y.min(0).unsigned_abs();
        let placed = Rect::new(
            self.x.max(0).unsigned_abs(),
            self.y.max(0).unsigned_abs(),
            CURSOR_SIZE.width.saturating_sub(cut_x),
            CURSOR_SIZE.height.saturating_sub(cut_y),
        );
        let Some(area) = placed.intersection(frame.size().rect()) else {
            return;
        };
        let mut pixels = Vec::new();
        frame.read(area, &mut pixels);
        let visible = Rect { x: cut_x, y: cut_y, ..area };
        let shape = visible.rows(CURSOR_SIZE.width).flat_map(|row| &self.shape.pixels[row]);
        for (below, &above) in pixels.iter_mut().zip(shape) {
            *below = blend(above, *below);
        }
        frame.update(area, Pixels::packed(&pixels, area.width));
    }
}

/// Lays a pixel with premultiplied alpha over an opaque one.
fn blend(above: u32, below: u32) -> u32 {
    let transparency = 255 - (above >> 24);
    let channel = |shift: u32| {
        let sum = (above >> shift & 0xff) + ((below >> shift & 0xff) * transparency + 127) / 255;
        sum.min(255) << shift
    };
    channel(16) | channel(8) | channel(0)
}
