//! Encoding one rectangle, in any encoding but H.264.

use std::io;

use virtgpud_rfb::encoding::{TIGHT, ZLIB, ZRLE};
use virtgpud_rfb::rect_header;
use virtgpud_screen::{Rect, Size};

use super::deflate::{Deflaters, Packed, Stream, Streams};
use super::tight::{self, Tight};
use super::{Preferences, Source, zrle};
use crate::vnc::damage::Content;

/// One thread's buffers and compressors.
#[derive(Default)]
pub struct Coder {
    pixels: Vec<u32>,
    bytes: Vec<u8>,
    deflaters: Deflaters,
    tight: Tight,
}

pub struct Coded {
    /// From the rectangle's header on.
    pub bytes: Vec<u8>,
    /// What follows them, if it is part of a zlib stream.
    pub packed: Option<Packed>,
    pub is_jpeg: bool,
}

impl Coded {
    pub fn plain(bytes: Vec<u8>) -> Self {
        Self { bytes, packed: None, is_jpeg: false }
    }

    pub fn put(&self, streams: &mut Streams, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.bytes);
        let Some(Packed { stream, data }) = &self.packed else { return };
        let header = streams.header_due(*stream);
        match (stream, header.len() + data.len()) {
            (Stream::Zlib | Stream::Zrle, length) => out.extend((length as u32).to_be_bytes()),
            (_, length) => tight::put_length(length, out),
        }
        out.extend_from_slice(header);
        out.extend_from_slice(data);
    }
}

impl Coder {
    /// Has what it compresses next refer to nothing earlier.
    pub fn forget(&mut self) {
        self.deflaters.forget();
    }

    pub fn encode(
        &mut self,
        source: &Source,
        piece @ (rect, content): (Rect, Content),
    ) -> io::Result<Coded> {
        match &source.shared {
            Some(shared) if content == Content::Moving => {
                let key = (rect, source.preferences.level());
                shared.get_or_encode(&source.frame, key, || self.encode_anew(source, piece))
            }
            _ => self.encode_anew(source, piece),
        }
    }

    fn encode_anew(
        &mut self,
        Source { frame, preferences: wanted, .. }: &Source,
        (rect, content): (Rect, Content),
    ) -> io::Result<Coded> {
        let mut coded = Coded::plain(rect_header(rect, wanted.encoding));
        if let (TIGHT, Content::Solid(colour)) = (wanted.encoding, content) {
            tight::fill(colour, wanted.format, &mut coded.bytes);
            return Ok(coded);
        }
        frame.read(rect, &mut self.pixels);
        if wanted.encoding == TIGHT {
            let picture = (&mut self.pixels[..], rect.size());
            return self.tight.encode(picture, content, wanted, &mut self.deflaters, coded);
        }
        self.encode_plainly(rect.size(), wanted, coded)
    }

    fn encode_plainly(
        &mut self,
        size: Size,
        wanted: &Preferences,
        mut coded: Coded,
    ) -> io::Result<Coded> {
        wanted.format.translate(&mut self.pixels);
        self.bytes.clear();
        let stream = match wanted.encoding {
            ZRLE => {
                zrle::encode(&self.pixels, size, wanted.format.zrle_packing(), &mut self.bytes);
                Stream::Zrle
            }
            ZLIB => {
                wanted.format.packing().put(&self.pixels, &mut self.bytes);
                Stream::Zlib
            }
            _ => {
                wanted.format.packing().put(&self.pixels, &mut coded.bytes);
                return Ok(coded);
            }
        };
        coded.packed = Some(self.deflaters.pack(stream, &self.bytes, wanted.zlib_level)?);
        Ok(coded)
    }
}
