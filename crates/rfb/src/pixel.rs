//! Pixel formats, and the conversion of our pixels into a viewer's.

use virtgpud_base::sys::with_wide_vectors;

use crate::ParseError;

/// The format in which a viewer wants its pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PixelFormat {
    /// The size of a pixel: 8, 16 or 32 bits.
    pub bits: u8,
    /// How many of those bits the viewer says are used.
    depth: u8,
    big_endian: bool,
    /// False if the viewer wants a colour map, which the server then sends it.
    pub true_colour: bool,
    /// Red, green and blue.
    channels: [Channel; 3],
}

/// Where one colour lies in a pixel's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Channel {
    /// The value at full intensity.
    max: u16,
    shift: u8,
}

/// Which bytes of a pixel's value go on the wire, in order, counted from the least significant.
#[derive(Clone, Copy)]
pub struct Packing(&'static [usize]);

/// Our colour map is fixed: an index holds three bits of red, three of green and two of blue.
const COLOUR_MAP_CHANNELS: [Channel; 3] =
    [Channel { max: 7, shift: 0 }, Channel { max: 7, shift: 3 }, Channel { max: 3, shift: 6 }];

impl PixelFormat {
    /// The size of a pixel format on the wire.
    pub const BYTES: usize = 16;
    /// The number of entries in [`Self::colour_map`].
    pub(crate) const COLOUR_MAP_ENTRIES: u16 = 256;

    /// The format of our frames: `0x00RRGGBB`, with the lowest byte first.
    pub const NATIVE: Self = Self {
        bits: 32,
        depth: 24,
        big_endian: false,
        true_colour: true,
        channels: [
            Channel { max: 255, shift: 16 },
            Channel { max: 255, shift: 8 },
            Channel { max: 255, shift: 0 },
        ],
    };

    /// Refuses a format whose channels do not fit in its pixels.
    pub(crate) fn parse(bytes: &[u8; Self::BYTES]) -> Result<Self, ParseError> {
        let [bits, depth, big_endian, true_colour, ..] = *bytes;
        let big_endian = big_endian != 0;
        let true_colour = true_colour != 0;
        let maxima = bytes[4..10].as_chunks().0;
        let shifts = &bytes[10..13];
        let channels = if true_colour {
            std::array::from_fn(|index| Channel {
                max: u16::from_be_bytes(maxima[index]),
                shift: shifts[index],
            })
        } else {
            COLOUR_MAP_CHANNELS
        };
        let fits = |&Channel { max, shift }: &Channel| {
            shift < bits && (u64::from(max) << shift) < (1 << bits)
        };
        if !matches!(bits, 8 | 16 | 32) || !channels.iter().all(fits) {
            return Err(ParseError::ImpossiblePixelFormat);
        }
        Ok(Self { bits, depth, big_endian, true_colour, channels })
    }

    /// Encodes the format as ServerInit and SetPixelFormat hold it.
    pub(crate) fn to_bytes(self) -> Vec<u8> {
        let mut bytes =
            vec![self.bits, self.depth, self.big_endian.into(), self.true_colour.into()];
        bytes.extend(self.channels.iter().flat_map(|channel| channel.max.to_be_bytes()));
        bytes.extend(self.channels.map(|channel| channel.shift));
        bytes.resize(Self::BYTES, 0);
        bytes
    }

    /// The 16-bit red, green and blue of each pixel value, for a format without true colour.
    pub(crate) fn colour_map(self) -> impl Iterator<Item = u16> {
        (0..Self::COLOUR_MAP_ENTRIES).flat_map(move |value| {
            self.channels.map(|Channel { max, shift }| ((value >> shift) & max) * (u16::MAX / max))
        })
    }

    /// Turns `0xRRGGBB` pixels into this format's values.
    #[inline]
    pub fn translate(self, pixels: &mut [u32]) {
        if self.channels == Self::NATIVE.channels {
            return;
        }
        let scale = |value: u32, Channel { max, shift }| {
            (((value & 255) * u32::from(max) + 127) / 255) << shift
        };
        let [red, green, blue] = self.channels;
        for pixel in pixels {
            *pixel = scale(*pixel >> 16, red) | scale(*pixel >> 8, green) | scale(*pixel, blue);
        }
    }

    /// How Raw and Zlib send this format's values: whole, in the viewer's byte order.
    #[inline]
    pub fn packing(self) -> Packing {
        Packing(match (self.bits, self.big_endian) {
            (8, _) => &[0],
            (16, false) => &[0, 1],
            (16, true) => &[1, 0],
            (_, false) => &[0, 1, 2, 3],
            (_, true) => &[3, 2, 1, 0],
        })
    }

    /// How ZRLE sends this format's values: without the first or last byte of a 32-bit pixel, where
    /// that is unused.
    ///
    /// RFC 6143 adds that the depth must be 24 at most, but libvncclient and gtk-vnc ignore that.
    #[inline]
    pub fn zrle_packing(self) -> Packing {
        let mut used_bits = 0;
        for Channel { max, shift } in self.channels {
            used_bits |= u32::from(max) << shift;
        }
        let is_unused = |byte: usize| self.true_colour && used_bits.to_le_bytes()[byte] == 0;
        match self.packing().0 {
            [kept @ .., end] | [end, kept @ ..] if kept.len() == 3 && is_unused(*end) => {
                Packing(kept)
            }
            all => Packing(all),
        }
    }

    /// The format whose values Tight sends, and how: 24-bit colour always goes as red, green, blue.
    #[inline]
    pub fn for_tight(self) -> (Self, Packing) {
        let has_byte_channels = self.channels.iter().all(|channel| channel.max == 255);
        if self.bits == 32 && self.depth == 24 && has_byte_channels {
            (Self::NATIVE, Packing(&[2, 1, 0]))
        } else {
            (self, self.packing())
        }
    }
}

impl Packing {
    /// The number of bytes that one pixel takes on the wire.
    #[inline]
    pub fn bytes(self) -> usize {
        self.0.len()
    }

    /// Appends pixel values, which are already in the viewer's format, to `out`.
    #[inline]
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
