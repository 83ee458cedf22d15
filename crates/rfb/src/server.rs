//! The messages that a server sends after the handshake.

use virtgpud_screen::Rect;

use crate::writer::Writer;

/// Encodes the header that starts each rectangle of an update.
pub fn rect_header(rect: Rect, encoding: i32) -> Vec<u8> {
    Writer::default().rect(rect).i32(encoding).finish()
}
