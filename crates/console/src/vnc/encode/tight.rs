//! The Tight encoding: a fill, a palette, full colour, or JPEG.

use std::io;

use virtgpud_rfb::PixelFormat;
use virtgpud_screen::Size;

use super::Preferences;
use super::coder::Coded;
use super::deflate::{Deflaters, Stream};
use super::palette::Palette;
use crate::vnc::damage::Content;

const FILL: u8 = 0x80;
const HAS_FILTER: u8 = 0x40;
const PALETTE_FILTER: u8 = 1;
/// Less data than this is never compressed.
const MIN_TO_COMPRESS: usize = 12;
/// Scrolling text has fewer colours than this, and so stays exact even while it moves.
const MAX_MOVING_COLOURS: usize = 96;

#[derive(Default)]
pub struct Tight {
    palette: Palette,
    bytes: Vec<u8>,
    #[cfg(feature = "jpeg")]
    jpeg: super::jpeg::Jpeg,
}

pub fn fill(colour: u32, format: PixelFormat, out: &mut Vec<u8>) {
    let ((format, packing), mut value) = (format.for_tight(), [colour]);
    format.translate(&mut value);
    out.push(FILL);
    packing.put(&value, out);
}

impl Tight {
    /// `coded` has the rectangle's header. Only moving or hurried content may go as JPEG.
    pub fn encode(
        &mut self,
        (pixels, size): (&mut [u32], Size),
        content: Content,
        wanted: &Preferences,
        deflaters: &mut Deflaters,
        coded: Coded,
    ) -> io::Result<Coded> {
        let most = if content == Content::Moving { MAX_MOVING_COLOURS } else { 256 };
        // Indices would be no smaller than pixels of one byte.
        let is_shallow = wanted.format.for_tight().1.bytes() == 1;
        let limit = if is_shallow { 2 } else { most.min(pixels.len() / 4 + 1) };
        let stream = match (self.palette.build(pixels, limit), self.palette.colours.len()) {
            (false, _) => Stream::FullColour,
            (true, 1) => {
                let mut bytes = coded.bytes;
                fill(pixels[0], wanted.format, &mut bytes);
                return Ok(Coded::plain(bytes));
            }
            (true, 2) => Stream::TwoColours,
            (true, _) => Stream::Palette,
        };
        #[cfg(feature = "jpeg")]
        if stream == Stream::FullColour && matches!(content, Content::Moving | Content::Hurried) {
            const JPEG: u8 = 0x90;
            let (file, mut bytes) =
                (self.jpeg.encode(pixels, size, wanted.level())?, coded.bytes.clone());
            if content == Content::Hurried {
                // Windows and text pack about as well without loss, and then need no repaint.
                let exact = self.exactly((pixels, size), stream, wanted, deflaters, coded)?;
                if exact.packed.as_ref().is_none_or(|packed| packed.data.len() <= 2 * file.len()) {
                    return Ok(exact);
                }
                // The viewer never gets those blocks, so no later one may refer to them.
                deflaters.forget();
            }
            bytes.push(JPEG);
            put_length(file.len(), &mut bytes);
            bytes.extend(file);
            return Ok(Coded { is_jpeg: true, ..Coded::plain(bytes) });
        }
        self.exactly((pixels, size), stream, wanted, deflaters, coded)
    }

    fn exactly(
        &mut self,
        (pixels, size): (&mut [u32], Size),
        stream: Stream,
        wanted: &Preferences,
        deflaters: &mut Deflaters,
        mut coded: Coded,
    ) -> io::Result<Coded> {
        let ((format, packing), control) = (wanted.format.for_tight(), (stream as u8) << 4);
        if stream == Stream::FullColour {
            coded.bytes.push(control);
            format.translate(pixels);
        } else {
            let colours = &mut self.palette.colours;
            coded.bytes.extend([control | HAS_FILTER, PALETTE_FILTER, (colours.len() - 1) as u8]);
            format.translate(colours);
            packing.put(colours, &mut coded.bytes);
        }
        self.bytes.clear();
        match stream {
            Stream::FullColour => packing.put(pixels, &mut self.bytes),
            Stream::TwoColours => self.palette.pack(size.width, 1, &mut self.bytes),
            _ => std::mem::swap(&mut self.bytes, &mut self.palette.indices),
        }
        if self.bytes.len() < MIN_TO_COMPRESS {
            coded.bytes.extend_from_slice(&self.bytes);
        } else {
            coded.packed = Some(deflaters.pack(stream, &self.bytes, wanted.zlib_level)?);
        }
        Ok(coded)
    }
}

/// A length takes seven bits a byte, and all eight of a third.
pub fn put_length(length: usize, out: &mut Vec<u8>) {
    match length {
        ..0x80 => out.push(length as u8),
        0x80..0x4000 => out.extend([length as u8 | 0x80, (length >> 7) as u8]),
        _ => out.extend([length as u8 | 0x80, (length >> 7) as u8 | 0x80, (length >> 14) as u8]),
    }
}
