//! Decoding the tiles of ZRLE (RFC 6143, 7.7.6), once they have been inflated.
//!
//! The pixel format must be [`PixelFormat::NATIVE`](crate::PixelFormat::NATIVE), whose pixels ZRLE
//! sends as three bytes.

use virtgpud_screen::Size;

/// A rectangle is cut into tiles of this size, row by row.
pub const TILE: Size = Size::new(64, 64);
/// The longest tile: its subencoding, and a run of one for each pixel.
pub const MAX_TILE_BYTES: usize = 1 + 4 * 64 * 64;

/// In a subencoding, and in the index of a run, this bit says that run lengths follow. The other
/// bits are the size of the palette, or the index.
const HAS_RUNS: u8 = 128;
const RAW: u8 = 0;
const SOLID: u8 = 1;
const PLAIN_RLE: u8 = HAS_RUNS;

/// Takes a tile of `size` off the front of `bytes`. Returns `None` if it is malformed or cut short.
pub fn decode_tile(bytes: &mut &[u8], size: Size) -> Option<Vec<u32>> {
    let subencoding = *bytes.split_off_first()?;
    let palette = colours(bytes, (subencoding & !HAS_RUNS).into())?;
    match subencoding {
        RAW => colours(bytes, size.area()),
        SOLID => Some(vec![palette[0]; size.area()]),
        2..=16 => packed_palette(bytes, &palette, size),
        PLAIN_RLE => runs(size, || Some((colour(bytes)?, run_length(bytes)?))),
        130.. => runs(size, || palette_run(bytes, &palette)),
        _ => None,
    }
}

/// Decodes a tile of palette indices, each row of which is packed into whole bytes.
fn packed_palette(bytes: &mut &[u8], palette: &[u32], size: Size) -> Option<Vec<u32>> {
    let index_bits = match palette.len() {
        2 => 1,
        3 | 4 => 2,
        _ => 4,
    };
    let row_bits = size.width as usize * index_bits;
    let mut pixels = Vec::with_capacity(size.area());
    for _ in 0..size.height {
        let row = bytes.split_off(..row_bits.div_ceil(8))?;
        for bit in (0..row_bits).step_by(index_bits) {
            let index = (row[bit / 8] << (bit % 8)) >> (8 - index_bits);
            pixels.push(*palette.get(usize::from(index))?);
        }
    }
    Some(pixels)
}

/// Fills a tile with the colours and lengths that `next_run` returns. They must end where it does.
fn runs(size: Size, mut next_run: impl FnMut() -> Option<(u32, usize)>) -> Option<Vec<u32>> {
    let mut pixels = Vec::with_capacity(size.area());
    while pixels.len() < size.area() {
        let (colour, length) = next_run()?;
        let end = pixels.len() + length;
        if end > size.area() {
            return None;
        }
        pixels.resize(end, colour);
    }
    Some(pixels)
}

fn palette_run(bytes: &mut &[u8], palette: &[u32]) -> Option<(u32, usize)> {
    let index = *bytes.split_off_first()?;
    let colour = *palette.get(usize::from(index & !HAS_RUNS))?;
    let length = if index & HAS_RUNS == 0 { 1 } else { run_length(bytes)? };
    Some((colour, length))
}

/// A run is one longer than the sum of its bytes, all but the last of which are 255.
fn run_length(bytes: &mut &[u8]) -> Option<usize> {
    let last = bytes.iter().position(|&byte| byte != 255)?;
    let length = 255 * last + usize::from(bytes[last]) + 1;
    *bytes = &bytes[last + 1..];
    Some(length)
}

fn colours(bytes: &mut &[u8], count: usize) -> Option<Vec<u32>> {
    (0..count).map(|_| colour(bytes)).collect()
}

fn colour(bytes: &mut &[u8]) -> Option<u32> {
    let (&[blue, green, red], rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u32::from_le_bytes([blue, green, red, 0]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_tile_is_decoded_or_refused() {
        let tile = |bytes: &[u8]| decode_tile(&mut &*bytes, Size::new(3, 1));
        let palette = |count: u8| (1..=count).flat_map(|blue| [blue, 0, 0]).collect::<Vec<_>>();
        let with_palette =
            |kind, rest: &[u8]| tile(&[&[kind][..], &palette(kind & 127), rest].concat());
        assert_eq!(tile(&[0, 1, 2, 3, 0, 0, 0, 9, 0, 0]), Some(vec![0x030201, 0, 9]));
        assert_eq!(with_palette(1, &[]), Some(vec![1; 3]));
        assert_eq!(with_palette(2, &[0b1010_0000]), Some(vec![2, 1, 2]));
        assert_eq!(with_palette(3, &[0b1000_0100]), Some(vec![3, 1, 2]));
        assert_eq!(with_palette(5, &[0x40, 0x20]), Some(vec![5, 1, 3]));
        assert_eq!(tile(&[128, 7, 0, 0, 1, 8, 0, 0, 0]), Some(vec![7, 7, 8]));
        assert_eq!(with_palette(130, &[1, 128, 1]), Some(vec![2, 1, 1]));
        for (kind, rest) in
            [(3, &[0xff][..]), (130, &[128, 3]), (130, &[2]), (17, &[0; 9]), (129, &[0; 9])]
        {
            assert_eq!(with_palette(kind, rest), None);
        }
    }
}
