//! H.264 rectangles. The viewer keeps a decoder for each place, and we use one place at a time.

use std::io;

use crate::console::h264;
use crate::screen::Rect;

const RESET_ALL_DECODERS: u32 = 2;
const DEFAULT_QUALITY: u8 = 6;

#[derive(Default)]
pub struct Video {
    stream: Option<(Rect, u8, h264::Encoder)>,
}

impl Video {
    pub fn encode(
        &mut self,
        rect: Rect,
        pixels: &[u32],
        quality: Option<u8>,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        let quantizer = 38 - 2 * quality.unwrap_or(DEFAULT_QUALITY);
        let (flags, stream) = match &mut self.stream {
            Some(stream) if (stream.0, stream.1) == (rect, quantizer) => (0, stream),
            old => (
                RESET_ALL_DECODERS,
                old.insert((rect, quantizer, h264::Encoder::new(rect.size(), quantizer)?)),
            ),
        };
        let mut frame = Vec::new();
        stream.2.encode(pixels, &mut frame)?;
        out.extend([frame.len() as u32, flags].into_iter().flat_map(u32::to_be_bytes));
        out.extend(frame);
        Ok(())
    }
}
