//! JPEG at one of RFB's ten quality levels.

use std::io;

use turbojpeg::{Compressor, Image, PixelFormat, Subsamp};
use virtgpud_screen::Size;

/// What TigerVNC means by each level, since viewers' defaults are tuned to that.
const QUALITIES: [i32; 10] = [15, 29, 41, 42, 62, 77, 79, 86, 92, 100];

#[derive(Default)]
pub struct Jpeg(Option<Compressor>);

impl Jpeg {
    pub fn encode(&mut self, pixels: &[u32], size: Size, level: u8) -> io::Result<Vec<u8>> {
        self.compress(pixels, size, level).map_err(io::Error::other)
    }

    fn compress(&mut self, pixels: &[u32], size: Size, level: u8) -> turbojpeg::Result<Vec<u8>> {
        let compressor = match &mut self.0 {
            Some(compressor) => compressor,
            empty => empty.insert(Compressor::new()?),
        };
        compressor.set_quality(QUALITIES[usize::from(level)])?;
        compressor.set_subsamp(match level {
            0..=2 => Subsamp::Sub2x2,
            3..=5 => Subsamp::Sub2x1,
            _ => Subsamp::None,
        })?;
        let (width, height) = (size.width as usize, size.height as usize);
        let (pixels, format) = (bytemuck::cast_slice(pixels), PixelFormat::BGRX);
        compressor.compress_to_vec(Image { pixels, width, pitch: width * 4, height, format })
    }
}
