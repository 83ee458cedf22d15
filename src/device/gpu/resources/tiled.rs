//! A screen's worth of the format that every driver uses, kept as a frame.
//!
//! Two buffers that a guest flips between, and the head that shows them, then share all tiles that
//! are alike. Such a guest transfers the whole buffer each time, and memory bandwidth is the limit.
//! So a transfer does not read our pixels to find the changes: it compares a 64-bit fingerprint of
//! each piece of a row.

use twox_hash::XxHash3_64;

use crate::screen::{Frame, Pixels, Rect, Size, TILE};

/// Small enough to be hashed while the next one is fetched.
const PIECE: u32 = 8 * TILE;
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
    pub fn transfer(
        &mut self,
        area: Rect,
        scratch: &mut Vec<u32>,
        read: impl Fn(u32, u32, &mut [u32]),
    ) {
        let size = self.frame.size();
        let pieces_in_row = size.width.div_ceil(PIECE);
        self.fingerprints.resize((pieces_in_row * size.height) as usize, UNKNOWN);
        scratch.resize(scratch.len().max((area.width * TILE) as usize), 0);
        let column = |index| Rect { x: index * PIECE, width: PIECE, ..area }.intersection(area);
        // Each with the changed rows that wait in `scratch`, so that a tile is written in one go,
        // and how many of those had a fingerprint that differed.
        let mut runs: Vec<_> = (0..pieces_in_row)
            .filter_map(column)
            .map(|column| (Rect { height: 0, ..column }, 0))
            .collect();
        let mut buffer = [0; PIECE as usize];
        let place = |x: u32, y: u32| (y % TILE * area.width + x - area.x) as usize;

        for y in area.y..area.bottom() {
            for (run, misses) in &mut runs {
                let kept = &mut scratch[place(run.x, y)..][..run.width as usize];
                let fingerprint =
                    &mut self.fingerprints[(y * pieces_in_row + run.x / PIECE) as usize];
                let old = std::mem::replace(fingerprint, UNKNOWN);
                let is_whole =
                    run.x.is_multiple_of(PIECE) && run.width == PIECE.min(size.width - run.x);
                let mut is_changed = true;
                if is_whole && *misses < MISSES_IN_MOTION {
                    let piece = &mut buffer[..kept.len()];
                    read(run.x, y, piece);
                    *fingerprint = XxHash3_64::oneshot(bytemuck::cast_slice(piece));
                    is_changed = *fingerprint != old || old == UNKNOWN;
                    *misses += u32::from(old != UNKNOWN);
                    if is_changed {
                        kept.copy_from_slice(piece);
                    }
                } else {
                    read(run.x, y, kept);
                }
                run.height += u32::from(is_changed);
                if !is_changed || (y + 1).is_multiple_of(TILE) || y + 1 == area.bottom() {
                    if run.height > 0 {
                        self.frame.update(
                            *run,
                            Pixels::packed(&scratch[place(run.x, run.y)..], area.width),
                        );
                    }
                    (run.y, run.height, *misses) = (y + 1, 0, 0);
                }
            }
        }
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
                tiled.transfer(area, &mut Vec::new(), read);
                (area.y..).zip(area.rows(size.width)).for_each(|(y, row)| read(area.x, y, &mut expected[row]));
                prop_assert!(tiled.frame.to_image().pixels == expected);
            }
        }
    }
}
