//! The pointer, which travels apart from the frame.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Frame, Pixels, Rect, Size};

/// virtio-gpu cursors have this one size.
pub const CURSOR_SIZE: Size = Size::new(64, 64);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CursorShape {
    /// `0xAARRGGBB` with premultiplied alpha, as DRM has it.
    pub pixels: Vec<u32>,
    pub hot_x: u32,
    pub hot_y: u32,
}

impl CursorShape {
    /// Viewers refuse a hotspot outside the shape, so it is moved to the nearest edge. Linux sends a
    /// negative one as a large number.
    pub fn new(pixels: Vec<u32>, hot_x: u32, hot_y: u32) -> Self {
        let inside = |at: u32, side: u32| at.cast_signed().max(0).cast_unsigned().min(side - 1);
        let (hot_x, hot_y) = (inside(hot_x, CURSOR_SIZE.width), inside(hot_y, CURSOR_SIZE.height));
        Self { pixels, hot_x, hot_y }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Cursor {
    pub shape: Arc<CursorShape>,
    /// The position of the shape's top-left corner, which may be off the screen.
    pub x: i32,
    pub y: i32,
}

impl Cursor {
    pub fn draw(&self, frame: &mut Frame) {
        // What hangs over the top or left edge.
        let (cut_x, cut_y) = (self.x.min(0).unsigned_abs(), self.y.min(0).unsigned_abs());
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

fn blend(above: u32, below: u32) -> u32 {
    let through = 255 - (above >> 24);
    let channel = |shift: u32| {
        let sum = (above >> shift & 0xff) + ((below >> shift & 0xff) * through + 127) / 255;
        sum.min(255) << shift
    };
    channel(16) | channel(8) | channel(0)
}
