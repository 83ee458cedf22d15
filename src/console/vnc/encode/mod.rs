//! Pixels to RFB rectangles. One `Encoder` holds the compression state of one viewer.

mod deflate;
mod palette;
mod shared;
mod tight;
#[cfg(feature = "h264")]
mod video;
mod zrle;

use std::io;

use self::deflate::Deflater;
pub use self::shared::SharedJpegs;
use self::tight::Tight;
use super::damage::{Content, Lossy};
use super::pixel::PixelFormat;
use super::wire::{self, COMPRESSION_0, H264, QUALITY_0, RAW, TIGHT, ZLIB, ZRLE};
use crate::screen::{Frame, Rect, Size};

/// Tight allows no wider rectangle, and some decoders no larger one.
const MAX_WIDTH: u32 = 2048;
const MAX_AREA: u32 = 65536;

/// How a viewer wants its pixels.
#[derive(Clone, Copy)]
pub struct Preferences {
    pub format: PixelFormat,
    /// For all that is not video.
    encoding: i32,
    video: bool,
    /// From 0 to 9. Without one, JPEG is not allowed.
    quality: Option<u8>,
    zlib_level: u32,
}

impl Preferences {
    pub fn new(format: PixelFormat, encodings: &[i32]) -> Self {
        let level = |first: i32| {
            encodings.iter().find_map(|number| {
                u8::try_from(number.checked_sub(first)?).ok().filter(|&level| level < 10)
            })
        };
        let first =
            |among: &[i32]| encodings.iter().copied().find(|encoding| among.contains(encoding));
        Self {
            format,
            encoding: first(&[RAW, ZLIB, TIGHT, ZRLE]).unwrap_or(RAW),
            // TigerVNC lists H.264 even when its user wants no loss, but then never first.
            video: cfg!(feature = "h264") && first(&[RAW, ZLIB, TIGHT, ZRLE, H264]) == Some(H264),
            quality: level(QUALITY_0),
            zlib_level: level(COMPRESSION_0).map_or(2, |level| level.clamp(2, 6).into()),
        }
    }

    pub fn lossy(&self) -> Lossy {
        let jpeg = cfg!(feature = "jpeg") && self.encoding == TIGHT && self.quality.is_some();
        let is_deep = self.format.bits >= 16 && self.format.true_colour;
        Lossy { jpeg: jpeg && is_deep, video: self.video && is_deep }
    }

    /// The quality level, if such content may go as JPEG.
    pub fn jpeg_level(&self, content: Content) -> Option<u8> {
        self.quality.filter(|_| content == Content::Moving)
    }

    pub fn name(&self) -> &'static str {
        match self.encoding {
            ZLIB => "zlib",
            TIGHT => "tight",
            ZRLE => "zrle",
            _ => "raw",
        }
    }

    /// Cuts a piece into the rectangles that go on the wire.
    pub fn split(
        &self,
        (rect, content): (Rect, Content),
    ) -> impl Iterator<Item = (Rect, Content)> + use<> {
        let width = rect.width.min(MAX_WIDTH);
        let limit = match content {
            Content::Video => rect.size(),
            Content::Solid(_) if self.encoding == TIGHT => Size::new(width, rect.height),
            // Whole blocks of JPEG, and whole tiles of ZRLE.
            _ => Size::new(
                width,
                (MAX_AREA / width).next_multiple_of(if self.encoding == ZRLE { 64 } else { 16 }),
            ),
        };
        rect.pieces(limit).map(move |rect| (rect, content))
    }
}

#[derive(Default)]
pub struct Encoder {
    pixels: Vec<u32>,
    bytes: Vec<u8>,
    zlib: Deflater,
    zrle: Deflater,
    tight: Tight,
    #[cfg(feature = "h264")]
    video: video::Video,
}

impl Encoder {
    /// Appends one rectangle to `out`, and returns whether it went as JPEG.
    pub fn encode(
        &mut self,
        frame: &Frame,
        (rect, content): (Rect, Content),
        wanted: &Preferences,
        out: &mut Vec<u8>,
    ) -> io::Result<bool> {
        let encoding = if content == Content::Video { H264 } else { wanted.encoding };
        out.extend(wire::rect_header(rect, encoding));
        if let (TIGHT, Content::Solid(colour)) = (encoding, content) {
            tight::fill(colour, wanted.format, out);
            return Ok(false);
        }
        frame.read(rect, &mut self.pixels);
        match encoding {
            #[cfg(feature = "h264")]
            H264 => self.video.encode(rect, &self.pixels, wanted.quality, out)?,
            TIGHT => {
                return self.tight.encode(
                    &mut self.pixels,
                    rect.size(),
                    content == Content::Moving,
                    wanted,
                    out,
                );
            }
            _ => self.encode_plainly(rect.size(), wanted, out)?,
        }
        Ok(false)
    }

    fn encode_plainly(
        &mut self,
        size: Size,
        wanted: &Preferences,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        wanted.format.translate(&mut self.pixels);
        self.bytes.clear();
        let stream = match wanted.encoding {
            ZRLE => {
                zrle::encode(&self.pixels, size, wanted.format.zrle_packing(), &mut self.bytes);
                &mut self.zrle
            }
            ZLIB => {
                wanted.format.packing().put(&self.pixels, &mut self.bytes);
                &mut self.zlib
            }
            _ => {
                wanted.format.packing().put(&self.pixels, out);
                return Ok(());
            }
        };
        let packed = stream.compress(&self.bytes, wanted.zlib_level)?;
        out.extend((packed.len() as u32).to_be_bytes());
        out.extend_from_slice(packed);
        Ok(())
    }
}
