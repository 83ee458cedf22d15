//! H.264 rectangles. The viewer keeps a decoder for each place, and we use those of one video's stripes.

use std::io;

use virtgpud_rfb::encoding::H264;
use virtgpud_rfb::rect_header;
use virtgpud_screen::{Frame, Rect};

use crate::h264;

const RESET_DECODER: u32 = 1;
const RESET_ALL_DECODERS: u32 = 2;

#[derive(Default)]
pub struct Videos(Vec<Video>);

/// The stream of one stripe.
pub struct Video {
    stripe: Rect,
    /// For its next frame.
    flags: u32,
    encoder: Option<h264::Encoder>,
}

impl Videos {
    /// Starts afresh, unless these are the stripes that it has, or none.
    pub fn set_stripes(&mut self, stripes: Vec<Rect>) {
        if !stripes.is_empty() && !self.0.iter().map(|video| &video.stripe).eq(&stripes) {
            let flags = [RESET_ALL_DECODERS].into_iter().chain(std::iter::repeat(RESET_DECODER));
            let new = |(stripe, flags)| Video { stripe, flags, encoder: None };
            self.0 = stripes.into_iter().zip(flags).map(new).collect();
        }
    }

    pub fn take(&mut self, stripe: Rect) -> Option<Video> {
        let index = self.0.iter().position(|video| video.stripe == stripe)?;
        Some(self.0.remove(index))
    }

    /// They come back in the order in which they were taken.
    pub fn put_back(&mut self, video: Video) {
        self.0.push(video);
    }
}

impl Video {
    /// Returns the whole rectangle.
    pub fn encode(&mut self, frame: &Frame, level: u8) -> io::Result<Vec<u8>> {
        let (stripe, quantizer) = (self.stripe, 38 - 2 * level);
        let encoder = match &mut self.encoder {
            Some(encoder) => encoder,
            empty => empty.insert(h264::Encoder::new(stripe.size(), quantizer)?),
        };
        encoder.set_quantizer(quantizer);
        let read = |band: Rect, pixels: &mut [u32]| {
            frame.read_into(Rect { x: stripe.x, y: stripe.y + band.y, ..band }, pixels)
        };
        let mut units = Vec::new();
        encoder.encode(read, &mut units)?;
        let header = [units.len() as u32, std::mem::take(&mut self.flags)].map(u32::to_be_bytes);
        Ok([&rect_header(stripe, H264), header.as_flattened(), &units].concat())
    }
}
