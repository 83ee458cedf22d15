//! JPEG at one of RFB's ten quality levels.

use std::io;

use turbojpeg::{Compressor, Image, PixelFormat, Subsamp};
use virtgpud_screen::Size;

/// The JPEG quality of each level. These are TigerVNC's, since viewers' defaults are tuned to them.
const QUALITIES: [i32; 10] = [15, 29, 41, 42, 62, 77, 79, 86, 92, 100];

/// A JPEG compressor, which is made at its first use.
#[derive(Default)]
pub struct Jpeg(Option<Compressor>);

impl Jpeg {
    /// Returns a JPEG file of `pixels`. `level` goes from 0 to 9.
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
        let pixels = bytemuck::cast_slice(pixels);
        let format = PixelFormat::BGRX;
        compressor.compress_to_vec(Image { pixels, width, pitch: width * 4, height, format })
    }
}
