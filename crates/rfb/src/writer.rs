//! Writing big-endian fields.

use virtgpud_screen::{Rect, Size};

/// Builds a message field by field, in the order of the specification's tables.
pub struct Writer(Vec<u8>);

impl Default for Writer {
    /// Has room for any message of a fixed size, so that such a message takes one allocation.
    fn default() -> Self {
        Self(Vec::with_capacity(32))
    }
}

impl Writer {
    /// Starts a message of this type.
    pub fn message(kind: u8) -> Self {
        Self::default().u8(kind)
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// Writes a 32-bit length, and then the bytes.
    pub fn bytes_with_length(self, bytes: &[u8]) -> Self {
        self.u32(bytes.len() as u32).bytes(bytes)
    }

    pub fn padding(mut self, length: usize) -> Self {
        self.0.resize(self.0.len() + length, 0);
        self
    }

    pub fn u8(self, value: u8) -> Self {
        self.bytes(&[value])
    }

    pub fn u16(self, value: u16) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn i32(self, value: i32) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn size(self, size: Size) -> Self {
        self.u16(size.width as u16).u16(size.height as u16)
    }

    pub fn rect(self, rect: Rect) -> Self {
        self.u16(rect.x as u16).u16(rect.y as u16).size(rect.size())
    }

    /// Writes the entry of a screen layout for one screen, with id 1 and no flags, that is all of
    /// the framebuffer.
    pub fn only_screen(self, size: Size) -> Self {
        self.u32(1).rect(size.rect()).u32(0)
    }

    pub fn finish(self) -> Vec<u8> {
        self.0
    }
}
