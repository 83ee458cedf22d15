//! The Tight encoding: a fill, a palette, full colour, or JPEG.

use std::io;

use super::Preferences;
use super::deflate::Deflater;
use super::palette::Palette;
use crate::console::vnc::pixel::PixelFormat;
use crate::screen::Size;

const FILL: u8 = 0x80;
const HAS_FILTER: u8 = 0x40;
const PALETTE_FILTER: u8 = 1;
/// Less data than this is never compressed.
const MIN_TO_COMPRESS: usize = 12;
/// Scrolling text has fewer colours than this, and so stays exact even while it moves.
const MAX_MOVING_COLOURS: usize = 96;

#[derive(Default)]
pub struct Tight {
    /// For full colour, two colours, and a palette.
    streams: [Deflater; 3],
    palette: Palette,
    bytes: Vec<u8>,
    #[cfg(feature = "jpeg")]
    jpeg: Option<turbojpeg::Compressor>,
}

pub fn fill(colour: u32, format: PixelFormat, out: &mut Vec<u8>) {
    let ((format, packing), mut value) = (format.for_tight(), [colour]);
    format.translate(&mut value);
    out.push(FILL);
    packing.put(&value, out);
}

impl Tight {
    /// Returns whether the rectangle went as JPEG, which only a moving one may.
    pub fn encode(
        &mut self,
        pixels: &mut [u32],
        size: Size,
        is_moving: bool,
        wanted: &Preferences,
        out: &mut Vec<u8>,
    ) -> io::Result<bool> {
        let (format, packing) = wanted.format.for_tight();
        let limit = if is_moving { MAX_MOVING_COLOURS } else { 256 }.min(pixels.len() / 4 + 1);
        // Indices would be no smaller than pixels of one byte.
        let has_palette = self.palette.build(pixels, if packing.bytes() == 1 { 2 } else { limit });
        #[cfg(feature = "jpeg")]
        if let (true, false, Some(quality)) = (is_moving, has_palette, wanted.quality) {
            return self.jpeg(pixels, size, quality, out).map(|()| true).map_err(io::Error::other);
        }
        let stream = match (has_palette, self.palette.colours.len()) {
            (false, _) => 0,
            (true, 1) => {
                fill(pixels[0], wanted.format, out);
                return Ok(false);
            }
            (true, 2) => 1,
            (true, _) => 2,
        };
        self.bytes.clear();
        if has_palette {
            out.extend([
                stream << 4 | HAS_FILTER,
                PALETTE_FILTER,
                (self.palette.colours.len() - 1) as u8,
            ]);
            format.translate(&mut self.palette.colours);
            packing.put(&self.palette.colours, out);
        } else {
            out.push(stream << 4);
            format.translate(pixels);
        }
        match stream {
            0 => packing.put(pixels, &mut self.bytes),
            1 => self.palette.pack(size.width, 1, &mut self.bytes),
            _ => std::mem::swap(&mut self.bytes, &mut self.palette.indices),
        }
        if self.bytes.len() < MIN_TO_COMPRESS {
            out.extend_from_slice(&self.bytes);
        } else {
            put_sized(
                self.streams[usize::from(stream)].compress(&self.bytes, wanted.zlib_level)?,
                out,
            );
        }
        Ok(false)
    }

    #[cfg(feature = "jpeg")]
    fn jpeg(
        &mut self,
        pixels: &[u32],
        size: Size,
        level: u8,
        out: &mut Vec<u8>,
    ) -> turbojpeg::Result<()> {
        use turbojpeg::Subsamp;
        const JPEG: u8 = 0x90;
        /// What TigerVNC means by each level, since viewers' defaults are tuned to that.
        const QUALITIES: [i32; 10] = [15, 29, 41, 42, 62, 77, 79, 86, 92, 100];

        let compressor = match &mut self.jpeg {
            Some(compressor) => compressor,
            empty => empty.insert(turbojpeg::Compressor::new()?),
        };
        compressor.set_quality(QUALITIES[usize::from(level)])?;
        compressor.set_subsamp(match level {
            0..=2 => Subsamp::Sub2x2,
            3..=5 => Subsamp::Sub2x1,
            _ => Subsamp::None,
        })?;
        let (width, height) = (size.width as usize, size.height as usize);
        let format = turbojpeg::PixelFormat::BGRX;
        let image = turbojpeg::Image {
            pixels: bytemuck::cast_slice(pixels),
            width,
            pitch: width * 4,
            height,
            format,
        };
        out.push(JPEG);
        put_sized(&compressor.compress_to_owned(image)?, out);
        Ok(())
    }
}

/// Appends `data` after its length, which takes seven bits a byte and all eight of a third.
fn put_sized(data: &[u8], out: &mut Vec<u8>) {
    let length = data.len();
    match length {
        ..0x80 => out.push(length as u8),
        0x80..0x4000 => out.extend([length as u8 | 0x80, (length >> 7) as u8]),
        _ => out.extend([length as u8 | 0x80, (length >> 7) as u8 | 0x80, (length >> 14) as u8]),
    }
    out.extend_from_slice(data);
}
