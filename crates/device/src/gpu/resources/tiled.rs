//! A screen's worth of the format that every driver uses, kept as a frame.
//!
//! Two buffers that a guest flips between, and the head that shows them, then share all tiles that
//! are alike. Such a guest transfers the whole buffer each time, and memory bandwidth is the limit.
//! So a transfer does not read our pixels to find the changes: it compares a 64-bit fingerprint of
//! each piece of a row.

use twox_hash::XxHash3_64;
use virtgpud_screen::{Frame, PIECE, PixelFormat, Rect, Size, TILE};

/// After this many changed rows, the rest of a row of tiles is taken without fingerprints.
const MISSES_IN_MOTION: u32 = 3;

pub struct Tiled {
    pub frame: Frame,
    /// Of what was last transferred to each piece, row by row. Empty until the first transfer.
    fingerprints: Vec<u64>,
}

/// Of a piece that was never transferred, or last in part or in motion.
const UNKNOWN: u64 = 0;

impl Tiled {
    pub fn new(size: Size) -> Self {
        Self { frame: Frame::solid(size, 0), fingerprints: Vec::new() }
    }

    /// `read` fills a slice with the guest's pixels from an `x` and a `y` on.
    pub fn transfer(&mut self, area: Rect, read: impl Fn(u32, u32, &mut [u32])) {
        let size = self.frame.size();
        let pieces_in_row = size.width.div_ceil(PIECE);
        self.fingerprints.resize((pieces_in_row * size.height) as usize, UNKNOWN);
        // For each column of pieces: how many fingerprints in a row have differed, in this row of tiles.
        let mut misses = vec![0; pieces_in_row as usize];
        self.frame.update_with_hints(area, PixelFormat::Bgra, |x, y, piece| {
            read(x, y, piece);
            let (misses, fingerprint) = (
                &mut misses[(x / PIECE) as usize],
                &mut self.fingerprints[(y * pieces_in_row + x / PIECE) as usize],
            );
            if y.is_multiple_of(TILE) {
                *misses = 0;
            }
            let old = std::mem::replace(fingerprint, UNKNOWN);
            let is_whole =
                x.is_multiple_of(PIECE) && piece.len() as u32 == PIECE.min(size.width - x);
            if is_whole && *misses < MISSES_IN_MOTION {
                *fingerprint = XxHash3_64::oneshot(bytemuck::cast_slice(piece));
            }
            let is_same = *fingerprint == old && old != UNKNOWN;
            *misses = if is_same { 0 } else { *misses + u32::from(old != UNKNOWN) };
            !is_same
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// With few colours, a piece often comes back to what it was before a partial transfer.
        #[test]
        fn transfers_arrive_whatever_went_before(
            steps in prop::collection::vec((any::<bool>(), 0..600u32, 0..150u32, 1..600u32, 1..150u32, 0..2u32), 1..12),
        ) {
            let size = Size::new(600, 150);
            let (mut tiled, mut expected) = (Tiled::new(size), vec![0; size.area()]);
            for (is_all, x, y, width, height, seed) in steps {
                let area = if is_all { size.rect() } else { Rect::new(x, y, width, height).intersection(size.rect()).unwrap() };
                let colour = |x: u32, y: u32| x << 12 | y << 1 | seed & y >> 3;
                let read = |x, y, pixels: &mut [u32]| (x..).zip(pixels).for_each(|(x, pixel)| *pixel = colour(x, y));
                tiled.transfer(area, read);
                (area.y..).zip(area.rows(size.width)).for_each(|(y, row)| read(area.x, y, &mut expected[row]));
                prop_assert!(tiled.frame.to_image().pixels == expected);
            }
        }
    }
}
