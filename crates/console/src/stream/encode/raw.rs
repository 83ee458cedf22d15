//! The Raw encoding: the pixels as they are (RFC 6143, section 7.7.1).

use std::io;

use virtgpud_rfb::encoding::RAW;
use virtgpud_rfb::rect_header;
use virtgpud_screen::Frame;

use super::encoder::{Encoded, Encoder, Settings};
use crate::stream::damage::Piece;

#[derive(Default)]
pub struct Raw {
    pixels: Vec<u32>,
}

impl Encoder for Raw {
    fn encode(
        &mut self,
        frame: &Frame,
        (rect, _): Piece,
        settings: Settings,
    ) -> io::Result<Encoded> {
        frame.read(rect, &mut self.pixels);
        settings.format.translate(&mut self.pixels);
        let mut bytes = rect_header(rect, RAW);
        settings.format.packing().put(&self.pixels, &mut bytes);
        Ok(Encoded::plain(bytes))
    }

    fn reset(&mut self) {}
}
