//! The picture of a head that has none.

use font8x8::legacy::BASIC_LEGACY;
use virtgpud_control::Signal;
use virtgpud_screen::{Frame, Pixels, Rect, Size};

const BACKGROUND: u32 = 0x14161a;
const INK: u32 = 0x8a919c;
/// The side of a letter, in dots.
const LETTER: u32 = 8;

pub fn frame(size: Size, signal: Signal) -> Frame {
    let mut frame = Frame::solid(size, BACKGROUND);
    let scale = (size.width.min(size.height * 2) / 640).max(1);
    write_line(
        &mut frame,
        "NO SIGNAL",
        (size.height / 2).saturating_sub(3 * LETTER * scale),
        2 * scale,
    );
    write_line(&mut frame, signal.reason(), size.height / 2 + LETTER * scale, scale);
    frame
}

/// Centres a line of ASCII, if it fits. `scale` is the side of a dot.
fn write_line(frame: &mut Frame, text: &str, top: u32, scale: u32) {
    let (width, height) = (text.len() as u32 * LETTER * scale, LETTER * scale);
    let area = Rect::new(frame.size().width.saturating_sub(width) / 2, top, width, height);
    let colour = |index: u32| {
        let (x, y) = (index % width / scale, index / width / scale);
        let letter = BASIC_LEGACY[usize::from(text.as_bytes()[(x / LETTER) as usize])];
        if letter[y as usize] >> (x % LETTER) & 1 != 0 { INK } else { BACKGROUND }
    };
    if frame.size().rect().contains(area) {
        let pixels: Vec<_> = (0..width * height).map(colour).collect();
        frame.update(area, Pixels::packed(&pixels, width));
    }
}
