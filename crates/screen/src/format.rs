//! The pixel formats that a guest may scan out.
//!
//! Everywhere past this module a pixel is a `u32` of `0x00RRGGBB`; in a cursor, `0xAARRGGBB`.

#[cfg(target_endian = "big")]
compile_error!("virtgpud supports little-endian hosts only");

/// The bits of a pixel that hold its colour.
pub const RGB_MASK: u32 = 0x00ff_ffff;

/// The order of a pixel's four bytes in memory. Alpha and padding are the same byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PixelFormat {
    Bgra,
    Argb,
    Rgba,
    Abgr,
}

impl PixelFormat {
    /// Turns one pixel, loaded from memory, into `0xAARRGGBB`.
    #[inline(always)]
    pub fn to_argb(self, pixel: u32) -> u32 {
        match self {
            Self::Bgra => pixel,
            Self::Argb => pixel.swap_bytes(),
            Self::Rgba => pixel.swap_bytes().rotate_right(8),
            Self::Abgr => pixel.rotate_right(8),
        }
    }
}

/// Borrowed pixels in a guest's format, starting with the top-left one.
#[derive(Clone, Copy)]
pub struct Pixels<'a> {
    pub data: &'a [u32],
    /// Pixels from one row to the next.
    pub stride: u32,
    pub format: PixelFormat,
}

impl<'a> Pixels<'a> {
    /// Rows of `width` pixels, in our own format.
    pub fn packed(data: &'a [u32], width: u32) -> Self {
        Self { data, stride: width, format: PixelFormat::Bgra }
    }
}
