//! Pictures of `0xRRGGBB` pixels, and what tests ask of them.

use std::collections::HashSet;
use std::fmt;
use std::io::Cursor;

use super::{artifact, ensure};

#[derive(Clone, PartialEq, Eq, Default)]
pub struct Picture {
    pub width: u32,
    pub height: u32,
    pub pixels: Vec<u32>,
}

impl Picture {
    pub fn draw(width: u32, height: u32, colour: impl Fn(u32, u32) -> u32) -> Self {
        Self {
            width,
            height,
            pixels: (0..width * height).map(|i| colour(i % width, i / width)).collect(),
        }
    }

    pub fn solid(width: u32, height: u32, colour: u32) -> Self {
        Self::draw(width, height, |_, _| colour)
    }

    /// No two pixels are alike, so any misplacement shows. `guest-tests/programs/kms.c` draws it too.
    pub fn pattern(width: u32, height: u32, seed: u32) -> Self {
        Self::draw(width, height, |x, y| {
            (x & 255) << 16 | (y & 255) << 8 | (seed * 37 + (x >> 8) * 16 + (y >> 8)) & 255
        })
    }

    /// Smooth colours that drift from frame to frame, like a rendered scene.
    pub fn waves(width: u32, height: u32, frame: u32) -> Self {
        let wave = |at: u32, period: f32| {
            (128.0 + 100.0 * ((at + frame * 3) as f32 / period).sin()) as u32
        };
        Self::draw(width, height, |x, y| {
            wave(x, 23.0) << 16 | wave(y, 31.0) << 8 | wave(x + y, 47.0)
        })
    }

    /// Bands that suit each of an encoder's methods: one colour, two, a few, runs, and no pattern.
    pub fn test_card(width: u32, height: u32) -> Self {
        let noise = |x: u32, y: u32| (x * 7919 + y * 104_729).wrapping_mul(0x9e37_79b1) >> 8;
        Self::draw(width, height, |x, y| match y / 64 % 8 {
            0 => 0x336699,
            1 => [0x101010, 0xf0e0d0][noise(x, y) as usize >> 23],
            2 => noise(noise(x, y) % 3, 1),
            3 => noise(noise(x, y) % 13, 2),
            4 => noise(noise(x / 5, y) % 100, 3),
            5 => noise(x / 9, y),
            6 => noise(y / 8, 4),
            _ => noise(x, y),
        })
    }

    /// It does not compress. `top` is how many rows it has scrolled by.
    pub fn noise(width: u32, height: u32, top: u32) -> Self {
        Self::draw(width, height, |x, y| {
            (x * 7919 + (y + top) * 104_729).wrapping_mul(0x9e37_79b1).wrapping_pow(3) >> 8
        })
    }

    /// `step` is the size of a pixel, which starts with red, green and blue.
    pub fn from_rgb(width: u32, height: u32, bytes: &[u8], step: usize) -> Self {
        let pixels =
            bytes.chunks(step).map(|rgb| u32::from_be_bytes([0, rgb[0], rgb[1], rgb[2]])).collect();
        Self { width, height, pixels }
    }

    pub fn from_png(file: &[u8]) -> Self {
        let mut reader = png::Decoder::new(Cursor::new(file)).read_info().unwrap();
        let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
        let info = reader.next_frame(&mut bytes).unwrap();
        Self::from_rgb(info.width, info.height, &bytes, info.color_type.samples())
    }

    pub fn to_png(&self) -> Vec<u8> {
        let rgb: Vec<u8> = self.pixels.iter().flat_map(|&pixel| channels(pixel)).collect();
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, self.width, self.height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        encoder.write_header().unwrap().write_image_data(&rgb).unwrap();
        file
    }

    /// Saves the picture as an artifact, and returns it if it passes `check`.
    pub fn checked(
        self,
        suffix: &str,
        check: impl Fn(&Self) -> Result<(), String>,
    ) -> Result<Self, String> {
        let file = artifact(suffix);
        if !self.pixels.is_empty() {
            std::fs::write(&file, self.to_png()).unwrap();
        }
        check(&self)
            .map(|()| self)
            .map_err(|complaint| format!("{complaint}; see {}", file.display()))
    }

    pub fn at(&self, x: u32, y: u32) -> u32 {
        assert!(x < self.width && y < self.height, "{x},{y} is outside {self:?}");
        self.pixels[(y * self.width + x) as usize]
    }

    pub fn crop(&self, [left, top, width, height]: [u32; 4]) -> Self {
        assert!(
            left + width <= self.width && top + height <= self.height,
            "that is outside {self:?}"
        );
        let row = |y: u32| &self.pixels[(y * self.width + left) as usize..][..width as usize];
        Self { width, height, pixels: (top..top + height).map(row).collect::<Vec<_>>().concat() }
    }

    pub fn paste(&mut self, left: u32, top: u32, other: &Self) {
        for (y, row) in (top..).zip(other.pixels.chunks(other.width.max(1) as usize)) {
            self.pixels[(y * self.width + left) as usize..][..row.len()].copy_from_slice(row);
        }
    }

    pub fn count(&self, colour: u32) -> usize {
        self.pixels.iter().filter(|&&pixel| pixel == colour).count()
    }

    pub fn count_colours(&self) -> usize {
        self.pixels.iter().collect::<HashSet<_>>().len()
    }

    /// The box around all pixels of `colour`: x, y, width and height.
    pub fn bounds_of(&self, colour: u32) -> Option<[u32; 4]> {
        let found = || {
            (0..)
                .zip(&self.pixels)
                .filter(|(_, pixel)| **pixel == colour)
                .map(|(i, _)| (i % self.width, i / self.width))
        };
        let (left, right) = (found().map(|(x, _)| x).min()?, found().map(|(x, _)| x).max()?);
        let (top, bottom) = (found().next()?.1, found().last()?.1);
        Some([left, top, right + 1 - left, bottom + 1 - top])
    }

    pub fn has_size(&self, width: u32, height: u32) -> Result<(), String> {
        ensure((self.width, self.height) == (width, height), || {
            format!("it is {}x{}, not {width}x{height}", self.width, self.height)
        })
    }

    /// The peak signal-to-noise ratio against `expected`, in decibels.
    pub fn psnr(&self, expected: &Self) -> f64 {
        let pairs = self
            .pixels
            .iter()
            .zip(&expected.pixels)
            .flat_map(|(&a, &b)| channels(a).into_iter().zip(channels(b)));
        let error: f64 = pairs.map(|(a, b)| f64::from(a.abs_diff(b)).powi(2)).sum();
        10.0 * (255f64.powi(2) * (self.pixels.len() * 3) as f64 / error).log10()
    }

    pub fn equals(&self, expected: &Self) -> Result<(), String> {
        self.is_near(expected, 0)
    }

    /// Whether no channel of any pixel is further than `tolerance` from `expected`.
    pub fn is_near(&self, expected: &Self, tolerance: u8) -> Result<(), String> {
        self.has_size(expected.width, expected.height)?;
        let is_far = |(&a, &b): (&u32, &u32)| {
            a != b && channels(a).iter().zip(channels(b)).any(|(a, b)| a.abs_diff(b) > tolerance)
        };
        match self.pixels.iter().zip(&expected.pixels).position(is_far) {
            None => Ok(()),
            Some(i) => {
                let (x, y) = (i as u32 % self.width, i as u32 / self.width);
                Err(format!(
                    "the pixel at {x},{y} is {:06x}, not {:06x}",
                    self.pixels[i], expected.pixels[i]
                ))
            }
        }
    }

    /// Lays a 64x64 cursor of premultiplied `0xAARRGGBB` over the picture.
    pub fn with_cursor(&self, cursor: &Self, left: i32, top: i32) -> Self {
        Self::draw(self.width, self.height, |x, y| {
            let (cx, cy) = (x.wrapping_sub(left as u32), y.wrapping_sub(top as u32));
            let above = if cx < 64 && cy < 64 { cursor.at(cx, cy) } else { 0 };
            let through = 1.0 - f64::from(above >> 24) / 255.0;
            let mixed = channels(above).into_iter().zip(channels(self.at(x, y)));
            mixed.fold(0, |pixel, (a, b)| {
                pixel << 8 | (f64::from(a) + f64::from(b) * through).round() as u32
            })
        })
    }

    /// An opaque red bar along the top, a half-transparent blue one down the left, and clear elsewhere.
    pub fn cursor() -> Self {
        Self::draw(64, 64, |x, y| match (x, y) {
            (0..40, 0..8) => 0xffff_0000,
            (0..8, 8..24) => 0x8000_0080,
            _ => 0,
        })
    }
}

fn channels(pixel: u32) -> [u8; 3] {
    let [_, red, green, blue] = pixel.to_be_bytes();
    [red, green, blue]
}

impl fmt::Debug for Picture {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "a picture of {}x{}", self.width, self.height)
    }
}
