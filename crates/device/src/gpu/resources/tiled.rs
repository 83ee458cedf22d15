//! A large 2D resource in the format that every driver uses, kept as a frame of tiles.
//!
//! Two buffers that a guest flips between, and the head that shows them, then share all tiles that
//! are alike. Such a guest transfers the whole buffer each time, and memory bandwidth is the limit.
//! So a transfer does not read our pixels to find the changes: it compares a 64-bit fingerprint of
//! each piece of a row.

use twox_hash::XxHash3_64;
use virtgpud_screen::{Frame, PIECE, PixelFormat, Rect, Size, TILE};

/// After this many changed rows running, the picture counts as moving there, and the rest of that row
/// of tiles is taken without fingerprints.
const MISSES_IN_MOTION: u32 = 3;

/// A resource's pixels as tiles, with what is needed to find the changes in a transfer.
pub struct Tiled {
    pub frame: Frame,
    /// The fingerprint of what was last transferred to each piece, row by row. The list is empty until
    /// the first transfer.
    fingerprints: Vec<u64>,
}

/// The fingerprint of a piece that was never transferred, or last only in part or while moving.
const UNKNOWN: u64 = 0;

impl Tiled {
    pub fn new(size: Size) -> Self {
        Self { frame: Frame::solid(size, 0), fingerprints: Vec::new() }
    }

    /// Replaces `area` with the guest's pixels. `read(x, y, pixels)` fetches a part of a row of those.
    pub fn transfer(&mut self, area: Rect, read: impl Fn(u32, u32, &mut [u32])) {
        let size = self.frame.size();
        let pieces_in_row = size.width.div_ceil(PIECE);
        self.fingerprints.resize((pieces_in_row * size.height) as usize, UNKNOWN);
        // For each column of pieces: how many fingerprints running have differed, in this row of tiles.
        let mut misses = vec![0; pieces_in_row as usize];
        self.frame.update_with_hints(area, PixelFormat::Bgra, |x, y, piece| {
            read(x, y, piece);
            let column = x / PIECE;
            let misses = &mut misses[column as usize];
            let fingerprint = &mut self.fingerprints[(y * pieces_in_row + column) as usize];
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
            if is_same {
                *misses = 0;
            } else if old != UNKNOWN {
                *misses += 1;
            }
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
