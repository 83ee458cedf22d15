//! What an encoding has to implement.

use std::io;

use virtgpud_rfb::PixelFormat;
use virtgpud_screen::{Frame, Rect, Size};

use super::deflate::Deflated;
use crate::stream::damage::Piece;

/// Tight allows no wider rectangle.
const MAX_WIDTH: u32 = 2048;
/// Some decoders allow no rectangle with more pixels.
const MAX_AREA: u32 = 65536;
/// The side of a macroblock, in JPEG and in H.264.
pub const MACROBLOCK: u32 = 16;

/// Encodes rectangles for one viewer, on one thread at a time.
///
/// A viewer has several encoders of the same kind, so that several threads can work on one update.
/// Their rectangles reach the viewer interleaved, which is what [`Self::reset`] is for.
pub trait Encoder: Send {
    /// The size of the rectangles into which `piece` is cut, when `cores` threads will encode them.
    fn rectangle_size((rect, _): Piece, _cores: usize) -> Size
    where
        Self: Sized,
    {
        band_size(rect, MACROBLOCK)
    }

    /// Encodes the pixels that `frame` has in `piece`, which is no larger than
    /// [`Self::rectangle_size`] allows.
    fn encode(&mut self, frame: &Frame, piece: Piece, settings: Settings) -> io::Result<Encoded>;

    /// Makes the next rectangle refer to nothing that this encoder has produced before.
    fn reset(&mut self);
}

/// The viewer's choices that apply to a rectangle.
#[derive(Clone, Copy)]
pub struct Settings {
    pub format: PixelFormat,
    /// The quality level of lossy rectangles, from 0 to 9.
    #[cfg_attr(not(any(feature = "jpeg", feature = "h264")), expect(dead_code))]
    pub quality: u8,
    pub zlib_level: u32,
}

/// One encoded rectangle.
pub struct Encoded {
    /// The rectangle's header, and all that follows it up to `deflated`.
    pub bytes: Vec<u8>,
    /// The end of the rectangle, if that is part of one of the connection's zlib streams.
    pub deflated: Option<Deflated>,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It must be repainted later, and other viewers can use the same bytes.
    Jpeg,
    /// A video's key frame, which is much longer than the frames that follow.
    #[cfg_attr(not(feature = "h264"), expect(dead_code))]
    KeyFrame,
    Other,
}

impl Encoded {
    /// A rectangle that is all in `bytes`, and is no JPEG.
    pub fn plain(bytes: Vec<u8>) -> Self {
        Self { bytes, deflated: None, kind: Kind::Other }
    }

    /// A JPEG rectangle.
    pub fn jpeg(bytes: Vec<u8>) -> Self {
        Self { bytes, deflated: None, kind: Kind::Jpeg }
    }

    /// A rectangle that ends with blocks of a zlib stream.
    pub fn deflated(bytes: Vec<u8>, deflated: Deflated) -> Self {
        Self { bytes, deflated: Some(deflated), kind: Kind::Other }
    }
}

/// The size of the bands into which to cut `rect` so that every decoder takes them. Their height is
/// a multiple of `row_step`.
pub fn band_size(rect: Rect, row_step: u32) -> Size {
    let width = rect.width.min(MAX_WIDTH);
    Size::new(width, (MAX_AREA / width).next_multiple_of(row_step))
}
