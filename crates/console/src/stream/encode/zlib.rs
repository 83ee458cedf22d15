//! The zlib encoding: Raw's bytes, in one zlib stream.

use std::io;

use virtgpud_rfb::encoding::ZLIB;
use virtgpud_rfb::rect_header;
use virtgpud_screen::Frame;

use super::deflate::{Deflater, ZlibStream};
use super::encoder::{Encoded, Encoder, Settings};
use crate::stream::damage::Piece;

#[derive(Default)]
pub struct Zlib {
    pixels: Vec<u32>,
    /// The bytes that go into the compressor.
    plain: Vec<u8>,
    deflater: Deflater,
}

impl Encoder for Zlib {
    fn encode(
        &mut self,
        frame: &Frame,
        (rect, _): Piece,
        settings: Settings,
    ) -> io::Result<Encoded> {
        frame.read(rect, &mut self.pixels);
        settings.format.translate(&mut self.pixels);
        self.plain.clear();
        settings.format.packing().put(&self.pixels, &mut self.plain);
        let deflated = self.deflater.deflate(ZlibStream::Zlib, &self.plain, settings.zlib_level)?;
        Ok(Encoded::deflated(rect_header(rect, ZLIB), deflated))
    }

    fn reset(&mut self) {
        self.deflater.reset();
    }
}
