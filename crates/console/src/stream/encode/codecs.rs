//! The table of encodings.

use std::sync::Arc;

use virtgpud_rfb::encoding;
use virtgpud_screen::Size;

use super::encoder::Encoder;
use super::raw::Raw;
use super::tight::Tight;
use super::zlib::Zlib;
use super::zrle::Zrle;
use crate::encoders::Encoders;
use crate::stream::damage::Piece;

/// An encoding for all pieces that are not video.
pub struct Codec {
    /// Its number in RFB.
    pub number: i32,
    /// Its name in `status`.
    pub name: &'static str,
    /// Whether it can send moving and hurried pieces as JPEG.
    pub has_jpeg: bool,
    pub rectangle_size: fn(Piece, usize) -> Size,
    pub new_encoder: fn() -> Box<dyn Encoder>,
}

/// An encoding for video. The viewer keeps a decoder for each stripe of a video, so each stripe has
/// an encoder of its own.
pub struct VideoCodec {
    /// Its number in RFB.
    pub number: i32,
    pub rectangle_size: fn(Piece, usize) -> Size,
    /// Makes the encoder for the stripe with this index, of a video that replaces any earlier one.
    pub new_encoder: fn(usize, Arc<Encoders>) -> Box<dyn Encoder>,
}

/// The encoding that every viewer must understand.
pub const RAW: Codec = Codec::of::<Raw>(encoding::RAW, "raw");

/// The encodings for still pictures. The viewer's order of preference chooses among them.
pub const CODECS: &[Codec] = &[
    RAW,
    Codec::of::<Zlib>(encoding::ZLIB, "zlib"),
    Codec { has_jpeg: cfg!(feature = "jpeg"), ..Codec::of::<Tight>(encoding::TIGHT, "tight") },
    Codec::of::<Zrle>(encoding::ZRLE, "zrle"),
];

/// The encodings for video that this build has.
pub const VIDEO_CODECS: &[VideoCodec] = &[
    #[cfg(feature = "h264")]
    VideoCodec {
        number: encoding::H264,
        rectangle_size: super::h264::H264::rectangle_size,
        new_encoder: |stripe, encoders| Box::new(super::h264::H264::for_stripe(stripe, encoders)),
    },
];

impl Codec {
    const fn of<E: Encoder + Default + 'static>(number: i32, name: &'static str) -> Self {
        Self {
            number,
            name,
            has_jpeg: false,
            rectangle_size: E::rectangle_size,
            new_encoder: || Box::new(E::default()),
        }
    }
}
