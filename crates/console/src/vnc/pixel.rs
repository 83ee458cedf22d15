//! A viewer's pixel format.

use std::io;

use virtgpud_base::sys::with_wide_vectors;

use super::malformed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PixelFormat {
    pub bits: u8,
    depth: u8,
    big_endian: bool,
    /// False if the viewer wants a colour map, which is then [`Self::colour_map`].
    pub true_colour: bool,
    /// The maximum and the shift of red, green and blue.
    channels: [(u16, u8); 3],
}

/// Which bytes of a pixel's value go on the wire, in order, counted from the least significant.
#[derive(Clone, Copy)]
pub struct Packing(&'static [usize]);

impl PixelFormat {
    /// That of our frames.
    pub const NATIVE: Self = Self {
        bits: 32,
        depth: 24,
        big_endian: false,
        true_colour: true,
        channels: [(255, 16), (255, 8), (255, 0)],
    };

    pub fn parse(bytes: &[u8; 16]) -> io::Result<Self> {
        let (bits, depth, big_endian, true_colour) =
            (bytes[0], bytes[1], bytes[2] != 0, bytes[3] != 0);
        let channel = |index: usize| {
            (u16::from_be_bytes([bytes[4 + index * 2], bytes[5 + index * 2]]), bytes[10 + index])
        };
        let channels = if true_colour { [0, 1, 2].map(channel) } else { [(7, 0), (7, 3), (3, 6)] };
        let fits = |&(max, shift): &(u16, u8)| shift < bits && u64::from(max) << shift < 1 << bits;
        if !matches!(bits, 8 | 16 | 32) || !channels.iter().all(fits) {
            return Err(malformed("its pixel format is impossible"));
        }
        Ok(Self { bits, depth, big_endian, true_colour, channels })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes =
            vec![self.bits, self.depth, self.big_endian.into(), self.true_colour.into()];
        bytes.extend(self.channels.iter().flat_map(|(max, _)| max.to_be_bytes()));
        bytes.extend(self.channels.map(|(_, shift)| shift));
        bytes.resize(16, 0);
        bytes
    }

    /// The 16-bit red, green and blue of each of 256 pixel values.
    pub fn colour_map(self) -> impl Iterator<Item = u16> {
        (0..256u16).flat_map(move |value| {
            self.channels.map(|(max, shift)| (value >> shift & max) * (u16::MAX / max))
        })
    }

    /// Turns `0xRRGGBB` pixels into this format's values.
    pub fn translate(self, pixels: &mut [u32]) {
        if self.channels == Self::NATIVE.channels {
            return;
        }
        let scale = |value: u32, (max, shift): (u16, u8)| {
            (((value & 255) * u32::from(max) + 127) / 255) << shift
        };
        let [red, green, blue] = self.channels;
        for pixel in pixels {
            *pixel = scale(*pixel >> 16, red) | scale(*pixel >> 8, green) | scale(*pixel, blue);
        }
    }

    pub fn packing(self) -> Packing {
        Packing(match (self.bits, self.big_endian) {
            (8, _) => &[0],
            (16, false) => &[0, 1],
            (16, true) => &[1, 0],
            (_, false) => &[0, 1, 2, 3],
            (_, true) => &[3, 2, 1, 0],
        })
    }

    /// ZRLE leaves out the first or last byte of a 32-bit pixel where it is unused. RFC 6143 adds
    /// that the depth must be 24 at most, but libvncclient and gtk-vnc do not look at it.
    pub fn zrle_packing(self) -> Packing {
        let used =
            self.channels.iter().fold(0, |used, &(max, shift)| used | u32::from(max) << shift);
        let is_unused = |byte: usize| self.true_colour && used.to_le_bytes()[byte] == 0;
        match self.packing().0 {
            [kept @ .., last] | [last, kept @ ..] if kept.len() == 3 && is_unused(*last) => {
                Packing(kept)
            }
            all => Packing(all),
        }
    }

    /// The format whose values Tight sends, and how: 24-bit colour always goes as red, green, blue.
    pub fn for_tight(self) -> (Self, Packing) {
        if self.bits == 32 && self.depth == 24 && self.channels.iter().all(|&(max, _)| max == 255) {
            (Self::NATIVE, Packing(&[2, 1, 0]))
        } else {
            (self, self.packing())
        }
    }
}

impl Packing {
    pub fn bytes(self) -> usize {
        self.0.len()
    }

    pub fn put(self, values: &[u32], out: &mut Vec<u8>) {
        #[inline(always)]
        fn pack<const N: usize>(order: [usize; N], values: &[u32], out: &mut Vec<u8>) {
            let start = out.len();
            out.resize(start + values.len() * N, 0);
            for (bytes, value) in out[start..].as_chunks_mut::<N>().0.iter_mut().zip(values) {
                *bytes = order.map(|byte| (value >> (byte * 8)) as u8);
            }
        }
        match *self.0 {
            [0, 1, 2, 3] => out.extend_from_slice(bytemuck::cast_slice(values)),
            // With a known order, the loop becomes a few vector shuffles.
            [2, 1, 0] => with_wide_vectors(
                #[inline(always)]
                || pack([2, 1, 0], values, out),
            ),
            [0, 1, 2] => with_wide_vectors(
                #[inline(always)]
                || pack([0, 1, 2], values, out),
            ),
            [a, b, c, d] => pack([a, b, c, d], values, out),
            [a, b, c] => pack([a, b, c], values, out),
            [a, b] => pack([a, b], values, out),
            _ => pack([0], values, out),
        }
    }
}
