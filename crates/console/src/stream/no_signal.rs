//! The "NO SIGNAL" picture that viewers see of a head without a picture of its own.

use std::sync::Arc;

use font8x8::legacy::BASIC_LEGACY;
use virtgpud_control::Signal;
use virtgpud_screen::{Frame, Pixels, Rect, Size};

const BACKGROUND: u32 = 0x14161a;
const INK: u32 = 0x8a919c;
/// The side of a letter, in the font's dots.
const LETTER: u32 = 8;
/// A dot grows by one pixel for each so many pixels of the picture's width.
const WIDTH_PER_SCALE: u32 = 640;

/// Keeps the picture from one update to the next, so that it is drawn once and compares as unchanged.
#[derive(Default)]
pub struct NoSignal(Option<(Signal, Arc<Frame>)>);

impl NoSignal {
    /// The picture that explains `signal`. `size` applies only if it has to be drawn anew.
    pub fn frame(&mut self, size: Size, signal: Signal) -> Arc<Frame> {
        self.0.take_if(|(shown, _)| *shown != signal);
        let (_, frame) = self.0.get_or_insert_with(|| (signal, Arc::new(draw(size, signal))));
        frame.clone()
    }

    /// Frees the picture.
    pub fn clear(&mut self) {
        self.0 = None;
    }
}

fn draw(size: Size, signal: Signal) -> Frame {
    let mut frame = Frame::solid(size, BACKGROUND);
    let scale = (size.width.min(size.height * 2) / WIDTH_PER_SCALE).max(1);
    let middle = size.height / 2;
    write_line(&mut frame, "NO SIGNAL", middle.saturating_sub(3 * LETTER * scale), 2 * scale);
    write_line(&mut frame, signal.reason(), middle + LETTER * scale, scale);
    frame
}

/// Draws a centred line of ASCII, if it fits. `scale` is the side of a dot, in pixels.
fn write_line(frame: &mut Frame, text: &str, top: u32, scale: u32) {
    let width = text.len() as u32 * LETTER * scale;
    let height = LETTER * scale;
    let area = Rect::new(frame.size().width.saturating_sub(width) / 2, top, width, height);
    if !frame.size().rect().contains(area) {
        return;
    }
    let colour = |index: u32| {
        let (x, y) = (index % width / scale, index / width / scale);
        let glyph = BASIC_LEGACY[usize::from(text.as_bytes()[(x / LETTER) as usize])];
        let is_set = (glyph[y as usize] >> (x % LETTER)) & 1 != 0;
        if is_set { INK } else { BACKGROUND }
    };
    let pixels: Vec<_> = (0..width * height).map(colour).collect();
    frame.update(area, Pixels::packed(&pixels, width));
}
