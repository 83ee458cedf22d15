//! JPEG rectangles that viewers share. Unlike zlib's, they do not depend on what went before.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, Weak};

use virtgpud_base::sync::lock;
use virtgpud_screen::{Frame, Rect};

use super::coder::Coded;

/// Locked while it is encoded, so that the next viewer waits instead of doing the same.
type Slot = Arc<Mutex<Vec<u8>>>;
/// By area and quality level.
type Slots = HashMap<(Rect, u8), Slot>;

/// Keeps a frame's rectangles for as long as someone holds that frame.
#[derive(Default)]
pub struct SharedJpegs(Mutex<Vec<(Weak<Frame>, Slots)>>);

impl SharedJpegs {
    /// `key` is the area and the quality level.
    pub fn get_or_encode(
        &self,
        frame: &Arc<Frame>,
        key: (Rect, u8),
        encode: impl FnOnce() -> io::Result<Coded>,
    ) -> io::Result<Coded> {
        let slot = self.slot(frame, key);
        let mut known = lock(&slot);
        if !known.is_empty() {
            return Ok(Coded { is_jpeg: true, ..Coded::plain(known.clone()) });
        }
        let coded = encode()?;
        if coded.is_jpeg {
            known.clone_from(&coded.bytes);
        }
        Ok(coded)
    }

    fn slot(&self, frame: &Arc<Frame>, key: (Rect, u8)) -> Slot {
        let mut frames = lock(&self.0);
        frames.retain(|(frame, _)| frame.strong_count() > 0);
        let index = frames
            .iter()
            .position(|(known, _)| known.as_ptr() == Arc::as_ptr(frame))
            .unwrap_or_else(|| {
                frames.push((Arc::downgrade(frame), Slots::new()));
                frames.len() - 1
            });
        frames[index].1.entry(key).or_default().clone()
    }
}
