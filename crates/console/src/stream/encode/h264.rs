//! The Open H.264 encoding. The viewer keeps a decoder for each rectangle's place and size, so each
//! stripe of a video is an H.264 stream of its own.

use std::io;
use std::sync::Arc;

use virtgpud_rfb::{encoding, rect_header};
use virtgpud_screen::{Frame, Size};

use super::encoder::{Encoded, Encoder, Kind, MACROBLOCK, Settings};
use crate::encoders::Encoders;
use crate::h264::{self, nal};
use crate::stream::damage::Piece;

/// A rectangle's flag that has the viewer discard its decoder for that rectangle first.
const RESET_CONTEXT: u32 = 1;
/// A rectangle's flag that has the viewer discard all of its decoders first.
const RESET_ALL_CONTEXTS: u32 = 2;
/// A video of more pixels than this is cut into stripes, for several cores to encode and decode.
const STRIPE_AREA: usize = 1 << 20;
/// The quantizer at quality level 0. Each level above that takes [`QUANTIZER_STEP`] off.
const COARSEST_QUANTIZER: u8 = 38;
const QUANTIZER_STEP: u8 = 2;

/// The encoder of one stripe. It must be given the same rectangle each time.
pub struct H264 {
    next_flags: u32,
    encoders: Arc<Encoders>,
    /// Made for the first frame, which tells the size.
    encoder: Option<h264::Encoder>,
}

impl H264 {
    /// The encoder of a new video's stripe. The first stripe frees the decoders of earlier videos.
    pub fn for_stripe(index: usize, encoders: Arc<Encoders>) -> Self {
        let next_flags = if index == 0 { RESET_ALL_CONTEXTS } else { RESET_CONTEXT };
        Self { next_flags, encoders, encoder: None }
    }
}

impl Encoder for H264 {
    fn rectangle_size((rect, _): Piece, cores: usize) -> Size {
        let stripes = rect.area().div_ceil(STRIPE_AREA).min(cores) as u32;
        Size::new(rect.width, rect.height.div_ceil(stripes).next_multiple_of(MACROBLOCK))
    }

    fn encode(
        &mut self,
        frame: &Frame,
        (stripe, _): Piece,
        settings: Settings,
    ) -> io::Result<Encoded> {
        let quantizer = COARSEST_QUANTIZER - QUANTIZER_STEP * settings.quality;
        let new_encoder = || h264::Encoder::new(self.encoders.clone(), stripe.size());
        let encoder = self.encoder.get_or_insert_with(new_encoder);
        let nal_units =
            encoder.encode(quantizer, |canvas| canvas.paint_from(frame, (stripe.x, stripe.y)))?;
        let mut flags = std::mem::take(&mut self.next_flags);
        let kind = if nal::is_key(&nal_units) { Kind::KeyFrame } else { Kind::Other };
        if kind == Kind::KeyFrame && flags == 0 {
            // It may come from another encoder than the frame before.
            flags = RESET_CONTEXT;
        }
        let header = rect_header(stripe, encoding::H264);
        let length = (nal_units.len() as u32).to_be_bytes();
        let bytes = [&header[..], &length, &flags.to_be_bytes(), &nal_units].concat();
        Ok(Encoded { kind, ..Encoded::plain(bytes) })
    }

    fn reset(&mut self) {
        if let Some(encoder) = &mut self.encoder {
            encoder.force_key_frame();
        }
    }
}
