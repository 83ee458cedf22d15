//! Choosing encodings and levels from the list that a viewer has sent.

use virtgpud_rfb::PixelFormat;
use virtgpud_rfb::encoding::{COMPRESSION_0, QUALITY_0, VIDEO_MASK};

use super::codecs::{CODECS, Codec, RAW, VIDEO_CODECS, VideoCodec};
use super::encoder::Settings;
use crate::stream::damage::{Content, Lossy, Piece};

/// The number of quality levels, and of compression levels.
const LEVELS: u8 = 10;
/// The quality level of a viewer that takes video and names none.
const DEFAULT_VIDEO_LEVEL: u8 = 6;
/// The zlib levels that we use. A viewer that names no level gets the lowest.
const MIN_ZLIB_LEVEL: u8 = 2;
const MAX_ZLIB_LEVEL: u8 = 6;

/// How a viewer wants its pixels.
#[derive(Clone, Copy)]
pub struct Preferences {
    pub format: PixelFormat,
    /// The encoding of all that is not video.
    pub(super) codec: &'static Codec,
    pub(super) video: Option<&'static VideoCodec>,
    takes_masks: bool,
    /// The quality level that the viewer has named, from 0 to 9. Without one, JPEG is not allowed.
    quality: Option<u8>,
    /// By how many levels the quality is lowered for now, because the link is full.
    reduction: u8,
    zlib_level: u8,
}

impl Preferences {
    /// `encodings` are the numbers of RFB's SetEncodings, with the most wanted first.
    pub fn new(format: PixelFormat, encodings: &[i32]) -> Self {
        let still = |number: &i32| CODECS.iter().find(|codec| codec.number == *number);
        let video = |number: &i32| VIDEO_CODECS.iter().find(|codec| codec.number == *number);
        // TigerVNC lists H.264 even when its user wants no loss, but then never first.
        let mut before_any_still = encodings.iter().take_while(|number| still(number).is_none());
        let compression = find_level(encodings, COMPRESSION_0).unwrap_or(MIN_ZLIB_LEVEL);
        Self {
            format,
            codec: encodings.iter().find_map(still).unwrap_or(&RAW),
            video: before_any_still.find_map(video),
            takes_masks: encodings.contains(&VIDEO_MASK),
            quality: find_level(encodings, QUALITY_0),
            reduction: 0,
            zlib_level: compression.clamp(MIN_ZLIB_LEVEL, MAX_ZLIB_LEVEL),
        }
    }

    /// The lossy encodings that the viewer allows. Both need true colour of 16 bits or more.
    pub fn lossy(&self) -> Lossy {
        let is_deep = self.format.bits >= 16 && self.format.true_colour;
        Lossy {
            jpeg: is_deep && self.codec.has_jpeg && self.quality.is_some(),
            video: is_deep && self.video.is_some(),
            masked_video: self.takes_masks,
        }
    }

    /// These preferences, with a quality that is `reduction` levels below the viewer's own.
    pub fn reduced_by(self, reduction: u8) -> Self {
        Self { reduction, ..self }
    }

    /// The quality level of all that is lossy.
    pub fn level(&self) -> u8 {
        self.quality.unwrap_or(DEFAULT_VIDEO_LEVEL).saturating_sub(self.reduction)
    }

    /// The name of the encoding for still pictures, as `status` shows it.
    pub fn encoding_name(&self) -> &'static str {
        self.codec.name
    }

    pub(super) fn settings(&self) -> Settings {
        Settings { format: self.format, quality: self.level(), zlib_level: self.zlib_level.into() }
    }

    /// Cuts a piece into the rectangles that go on the wire, for `cores` threads to encode.
    pub fn split(&self, piece: Piece, cores: usize) -> impl Iterator<Item = Piece> + use<> {
        let (rect, content) = piece;
        let size = match self.video {
            Some(video) if content == Content::Video => (video.rectangle_size)(piece, cores),
            _ => (self.codec.rectangle_size)(piece, cores),
        };
        rect.pieces(size).map(move |rect| (rect, content))
    }
}

/// The first level in `encodings` from the range of pseudo-encodings that starts at `level_0`.
fn find_level(encodings: &[i32], level_0: i32) -> Option<u8> {
    encodings.iter().find_map(|number| {
        let level = u8::try_from(number.checked_sub(level_0)?).ok()?;
        (level < LEVELS).then_some(level)
    })
}

#[cfg(test)]
mod tests {
    use virtgpud_rfb::encoding::{CURSOR, H264, TIGHT, ZRLE};

    use super::*;

    fn choose(encodings: &[i32]) -> Preferences {
        Preferences::new(PixelFormat::NATIVE, encodings)
    }

    #[test]
    fn the_first_known_encoding_wins_and_raw_is_the_fallback() {
        assert_eq!(choose(&[CURSOR, 12345, H264, ZRLE, TIGHT]).encoding_name(), "zrle");
        assert_eq!(choose(&[CURSOR, H264]).encoding_name(), "raw");
    }

    #[test]
    fn video_must_come_first_and_jpeg_needs_tight_and_a_level() {
        assert_eq!(choose(&[CURSOR, H264, TIGHT]).lossy().video, cfg!(feature = "h264"));
        assert!(!choose(&[TIGHT, H264]).lossy().video);
        assert_eq!(choose(&[TIGHT, QUALITY_0 + 9]).lossy().jpeg, cfg!(feature = "jpeg"));
        assert!(!choose(&[TIGHT, QUALITY_0 + 10]).lossy().jpeg);
        assert!(!choose(&[ZRLE, QUALITY_0]).lossy().jpeg);
    }
}
