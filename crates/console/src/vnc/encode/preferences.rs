//! What a viewer's list of encodings and its pixel format come to.

use virtgpud_rfb::PixelFormat;
use virtgpud_rfb::encoding::{COMPRESSION_0, H264, QUALITY_0, RAW, TIGHT, ZLIB, ZRLE};
use virtgpud_screen::{Rect, Size};

use crate::vnc::damage::{Content, Lossy};

/// Tight allows no wider rectangle, and some decoders no larger one.
const MAX_WIDTH: u32 = 2048;
const MAX_AREA: u32 = 65536;
/// A video of more pixels than this is cut into stripes, for several cores to encode and decode.
const STRIPE_AREA: usize = 1 << 20;
/// For a viewer that takes H.264 and names no quality level.
const VIDEO_LEVEL: u8 = 6;

/// How a viewer wants its pixels.
#[derive(Clone, Copy)]
pub struct Preferences {
    pub format: PixelFormat,
    /// For all that is not video.
    pub(super) encoding: i32,
    video: bool,
    /// From 0 to 9. Without one, JPEG is not allowed.
    quality: Option<u8>,
    /// How many levels lower a full link has it for now.
    reduction: u8,
    pub(super) zlib_level: u32,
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
            reduction: 0,
            zlib_level: level(COMPRESSION_0).map_or(2, |level| level.clamp(2, 6).into()),
        }
    }

    pub fn lossy(&self) -> Lossy {
        let jpeg = cfg!(feature = "jpeg") && self.encoding == TIGHT && self.quality.is_some();
        let is_deep = self.format.bits >= 16 && self.format.true_colour;
        Lossy { jpeg: jpeg && is_deep, video: self.video && is_deep }
    }

    pub fn reduced_by(self, reduction: u8) -> Self {
        Self { reduction, ..self }
    }

    /// The quality level of all that is lossy.
    pub fn level(&self) -> u8 {
        self.quality.unwrap_or(VIDEO_LEVEL).saturating_sub(self.reduction)
    }

    pub fn name(&self) -> &'static str {
        match self.encoding {
            ZLIB => "zlib",
            TIGHT => "tight",
            ZRLE => "zrle",
            _ => "raw",
        }
    }

    /// Cuts a piece into the rectangles that go on the wire, for `cores` to encode.
    pub fn split(
        &self,
        (rect, content): (Rect, Content),
        cores: usize,
    ) -> impl Iterator<Item = (Rect, Content)> + use<> {
        let width = rect.width.min(MAX_WIDTH);
        let limit = match content {
            Content::Video => {
                let stripes = rect.area().div_ceil(STRIPE_AREA).min(cores) as u32;
                Size::new(rect.width, rect.height.div_ceil(stripes).next_multiple_of(16))
            }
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
