//! Sharing JPEG rectangles between viewers. Unlike zlib's, they do not depend on what went before.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, Weak};

use virtgpud_base::sync::lock;
use virtgpud_screen::{Frame, Rect};

use super::encoder::{Encoded, Kind};

/// The bytes of one rectangle, or none as yet. It is locked while the rectangle is encoded, so that
/// the next viewer waits instead of doing the same work.
type Slot = Arc<Mutex<Vec<u8>>>;
/// One frame's rectangles, by area and quality level.
type Slots = HashMap<(Rect, u8), Slot>;

/// A cache of JPEG rectangles. It keeps those of a frame for as long as someone holds that frame.
#[derive(Default)]
pub struct SharedJpegs(Mutex<Vec<(Weak<Frame>, Slots)>>);

impl SharedJpegs {
    /// The cached JPEG of `rect` in `frame` at this quality `level`. If there is none, returns what
    /// `encode` makes, and keeps that if it is a JPEG.
    pub fn get_or_encode(
        &self,
        frame: &Arc<Frame>,
        rect: Rect,
        level: u8,
        encode: impl FnOnce() -> io::Result<Encoded>,
    ) -> io::Result<Encoded> {
        let slot = self.slot(frame, rect, level);
        let mut cached = lock(&slot);
        if !cached.is_empty() {
            return Ok(Encoded::jpeg(cached.clone()));
        }
        let encoded = encode()?;
        if encoded.kind == Kind::Jpeg {
            cached.clone_from(&encoded.bytes);
        }
        Ok(encoded)
    }

    fn slot(&self, frame: &Arc<Frame>, rect: Rect, level: u8) -> Slot {
        let mut frames = lock(&self.0);
        frames.retain(|(known, _)| known.strong_count() > 0);
        let index = frames.iter().position(|(known, _)| known.as_ptr() == Arc::as_ptr(frame));
        let index = index.unwrap_or_else(|| {
            frames.push((Arc::downgrade(frame), Slots::new()));
            frames.len() - 1
        });
        let (_, slots) = &mut frames[index];
        slots.entry((rect, level)).or_default().clone()
    }
}
