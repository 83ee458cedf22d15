//! The Tight encoding: each rectangle is a fill, a palette, full colour, or JPEG.

use std::io;

use virtgpud_rfb::encoding::TIGHT;
use virtgpud_rfb::{PixelFormat, rect_header};
use virtgpud_screen::{Frame, Rect, Size};

use super::deflate::{Deflater, ZlibStream};
use super::encoder::{Encoded, Encoder, MACROBLOCK, Settings, band_size};
use super::palette::Palette;
use crate::stream::damage::{Content, Piece};

// A rectangle starts with the compression-control byte. It is one of the first two of these, or else
// it holds the number of a zlib stream, and perhaps the flag that a filter's id follows.
const FILL_COMPRESSION: u8 = 0x80;
#[cfg(feature = "jpeg")]
const JPEG_COMPRESSION: u8 = 0x90;
const STREAM_SHIFT: u8 = 4;
const READ_FILTER_ID: u8 = 0x40;

const PALETTE_FILTER: u8 = 1;
const MAX_PALETTE: usize = 256;
/// Less data than this is never compressed.
const MIN_TO_COMPRESS: usize = 12;
/// Scrolling text has fewer colours than this, and so stays exact even while it moves.
const MAX_MOVING_PALETTE: usize = 96;

#[derive(Default)]
pub struct Tight {
    pixels: Vec<u32>,
    palette: Palette,
    /// The bytes that go into a compressor.
    plain: Vec<u8>,
    /// By the number of their [`ZlibStream`].
    deflaters: [Deflater; 3],
    #[cfg(feature = "jpeg")]
    jpeg: super::jpeg::Jpeg,
}

impl Encoder for Tight {
    /// A fill may have any height.
    fn rectangle_size((rect, content): Piece, _cores: usize) -> Size {
        let band = band_size(rect, MACROBLOCK);
        match content {
            Content::Solid(_) => Size::new(band.width, rect.height),
            _ => band,
        }
    }

    /// Only moving or hurried pieces may go as JPEG, and only if they have too many colours for a palette.
    fn encode(
        &mut self,
        frame: &Frame,
        (rect, content): Piece,
        settings: Settings,
    ) -> io::Result<Encoded> {
        if let Content::Solid(colour) = content {
            return Ok(fill(rect, colour, settings.format));
        }
        frame.read(rect, &mut self.pixels);
        let limit = palette_limit(self.pixels.len(), content, settings.format);
        if self.palette.build(&self.pixels, limit) {
            return match self.palette.colours[..] {
                [colour] => Ok(fill(rect, colour, settings.format)),
                [_, _] => self.encode_exactly(rect, ZlibStream::TightTwoColours, settings),
                _ => self.encode_exactly(rect, ZlibStream::TightPalette, settings),
            };
        }
        #[cfg(feature = "jpeg")]
        if matches!(content, Content::Moving | Content::Hurried) {
            return self.encode_lossily(rect, content, settings);
        }
        self.encode_exactly(rect, ZlibStream::TightFullColour, settings)
    }

    fn reset(&mut self) {
        for deflater in &mut self.deflaters {
            deflater.reset();
        }
    }
}

impl Tight {
    /// Encodes `self.pixels` as JPEG, unless they are hurried and compress nearly as well without loss.
    #[cfg(feature = "jpeg")]
    fn encode_lossily(
        &mut self,
        rect: Rect,
        content: Content,
        settings: Settings,
    ) -> io::Result<Encoded> {
        let file = self.jpeg.encode(&self.pixels, rect.size(), settings.quality)?;
        if content == Content::Hurried {
            // Windows and text compress about as well without loss, and then need no repaint.
            let exact = self.encode_exactly(rect, ZlibStream::TightFullColour, settings)?;
            let exact_length = exact.deflated.as_ref().map_or(0, |deflated| deflated.blocks.len());
            if exact_length <= 2 * file.len() {
                return Ok(exact);
            }
            // The viewer never gets those blocks, so no later one may refer to them.
            self.reset();
        }
        let mut bytes = rect_header(rect, TIGHT);
        bytes.push(JPEG_COMPRESSION);
        super::deflate::put_compact_length(file.len(), &mut bytes);
        bytes.extend(file);
        Ok(Encoded::jpeg(bytes))
    }

    /// Encodes `self.pixels` for the full-colour stream, or `self.palette` for the other two.
    fn encode_exactly(
        &mut self,
        rect: Rect,
        stream: ZlibStream,
        settings: Settings,
    ) -> io::Result<Encoded> {
        let (format, packing) = settings.format.for_tight();
        let control = (stream as u8) << STREAM_SHIFT;
        let mut bytes = rect_header(rect, TIGHT);
        self.plain.clear();
        if stream == ZlibStream::TightFullColour {
            bytes.push(control);
            format.translate(&mut self.pixels);
            packing.put(&self.pixels, &mut self.plain);
        } else {
            let colours = &mut self.palette.colours;
            bytes.extend([control | READ_FILTER_ID, PALETTE_FILTER, (colours.len() - 1) as u8]);
            format.translate(colours);
            packing.put(colours, &mut bytes);
            if stream == ZlibStream::TightTwoColours {
                self.palette.pack(rect.width, 1, &mut self.plain);
            } else {
                std::mem::swap(&mut self.plain, &mut self.palette.indices);
            }
        }
        if self.plain.len() < MIN_TO_COMPRESS {
            bytes.extend_from_slice(&self.plain);
            return Ok(Encoded::plain(bytes));
        }
        let deflater = &mut self.deflaters[stream as usize];
        Ok(Encoded::deflated(bytes, deflater.deflate(stream, &self.plain, settings.zlib_level)?))
    }
}

/// A rectangle of one colour.
fn fill(rect: Rect, colour: u32, format: PixelFormat) -> Encoded {
    let (format, packing) = format.for_tight();
    let mut value = [colour];
    format.translate(&mut value);
    let mut bytes = rect_header(rect, TIGHT);
    bytes.push(FILL_COMPRESSION);
    packing.put(&value, &mut bytes);
    Encoded::plain(bytes)
}

/// The most colours for which a palette pays, in a rectangle of so many pixels.
fn palette_limit(pixels: usize, content: Content, format: PixelFormat) -> usize {
    let (_, packing) = format.for_tight();
    if packing.bytes() == 1 {
        // Only indices of one bit are smaller than pixels of one byte.
        return 2;
    }
    let most = if content == Content::Moving { MAX_MOVING_PALETTE } else { MAX_PALETTE };
    most.min(pixels / 4 + 1)
}
