//! Writing into a frame, such that the tiles which stay the same stay shared.

use std::sync::Arc;

use virtgpud_base::sys::{prefetch, with_wide_vectors};

use super::changes::change_in;
use super::{Frame, Part, SIDE, tiles_in};
use crate::PixelFormat::{Abgr, Argb, Bgra, Rgba};
use crate::tile::TilePixels;
use crate::{PixelFormat, Pixels, RGB_MASK, Rect, TILE, Tile};

/// The most pixels that are read from a source at once: few enough to be worked on while the next
/// are fetched.
pub const PIECE: u32 = 8 * TILE;

/// A tile of the band that is being written.
enum Target<'a> {
    /// No row has differed so far.
    Kept(&'a mut Tile),
    /// A row has differed, so the frame now has these pixels to itself.
    Changed(&'a mut TilePixels),
}

#[inline]
fn is_kept(target: &Option<Target>) -> bool {
    matches!(target, Some(Target::Kept(_)))
}

/// A piece of one row that is being written, and where in the frame it starts.
#[derive(Clone, Copy)]
struct RowPiece {
    x: u32,
    y: u32,
    /// False if the source knows that the frame has these pixels already.
    may_differ: bool,
    /// The rows below it will follow, down to the end of its tiles.
    has_all_below: bool,
}

impl Frame {
    /// Writes `source` over `area`, replacing only the tiles that differ. Returns whether any did.
    pub fn update(&mut self, area: Rect, source: Pixels) -> bool {
        self.update_from(area, source.format, |x, y, piece| {
            let start = (y - area.y) as usize * source.stride as usize + (x - area.x) as usize;
            piece.copy_from_slice(&source.data[start..][..piece.len()]);
        })
    }

    /// Like [`Self::update`], for a source that must be copied to be read.
    ///
    /// `read(x, y, piece)` fills `piece` with the pixels from that position on. It is called row by
    /// row, and a piece never crosses a multiple of [`PIECE`].
    pub fn update_from(
        &mut self,
        area: Rect,
        format: PixelFormat,
        mut read: impl FnMut(u32, u32, &mut [u32]),
    ) -> bool {
        self.update_with_hints(area, format, |x, y, piece| {
            read(x, y, piece);
            true
        })
    }

    /// Like [`Self::update_from`], but `read` returns false if it knows that the frame has those
    /// pixels already, which spares comparing them. It must fill the piece in either case.
    pub fn update_with_hints(
        &mut self,
        area: Rect,
        format: PixelFormat,
        mut read: impl FnMut(u32, u32, &mut [u32]) -> bool,
    ) -> bool {
        assert!(self.size.rect().contains(area), "{area} is outside a frame of {}", self.size);
        let mut buffer = [0; PIECE as usize];
        let mut is_changed = false;
        let first_column = area.x / TILE;
        for band in cuts(area.y, area.bottom(), TILE) {
            let tiles = Arc::make_mut(&mut self.rows[band.start as usize / SIDE]);
            let tiles = &mut tiles[first_column as usize..area.right().div_ceil(TILE) as usize];
            // A target is `None` only for the moment in which it turns from kept to changed.
            let mut targets: Vec<_> =
                tiles.iter_mut().map(|tile| Some(Target::Kept(tile))).collect();
            for y in band.clone() {
                for piece in cuts(area.x, area.right(), PIECE) {
                    let pixels = &mut buffer[..piece.len()];
                    let columns =
                        piece.start / TILE - first_column..piece.end.div_ceil(TILE) - first_column;
                    let may_differ = read(piece.start, y, pixels);
                    let targets = &mut targets[columns.start as usize..columns.end as usize];
                    if !may_differ && targets.iter().all(is_kept) {
                        continue;
                    }
                    let row = RowPiece {
                        x: piece.start,
                        y,
                        may_differ,
                        has_all_below: band.end.is_multiple_of(TILE),
                    };
                    // A copy of the loops for each format lets the compiler vectorise them.
                    with_wide_vectors(
                        #[inline(always)]
                        || match format {
                            Bgra => {
                                row.write(targets, pixels, |pixel| Bgra.to_argb(pixel) & RGB_MASK)
                            }
                            Argb => {
                                row.write(targets, pixels, |pixel| Argb.to_argb(pixel) & RGB_MASK)
                            }
                            Rgba => {
                                row.write(targets, pixels, |pixel| Rgba.to_argb(pixel) & RGB_MASK)
                            }
                            Abgr => {
                                row.write(targets, pixels, |pixel| Abgr.to_argb(pixel) & RGB_MASK)
                            }
                        },
                    );
                }
            }
            is_changed |= !targets.iter().all(is_kept);
        }
        is_changed
    }

    /// Replaces the tile at `index` with one whose bytes `fill` writes, and returns whether that has changed the
    /// frame. An index that the frame lacks changes nothing.
    pub fn replace_tile(&mut self, index: u32, is_yuv: bool, fill: impl FnOnce(&mut [u8])) -> bool {
        if index >= self.size.width.div_ceil(TILE) * self.size.height.div_ceil(TILE) {
            return false;
        }
        let part = Part::whole(self.size, index);
        if is_yuv {
            *self.tile_mut(&part) = Tile::of_yuv(fill);
            return true;
        }
        let new = Tile::of_pixels(|pixels| {
            fill(bytemuck::cast_slice_mut(pixels));
            pixels.iter_mut().for_each(|pixel| *pixel &= RGB_MASK);
        });
        let old = self.tile(&part);
        let differs = old.yuv().is_some() || change_in(&part, &new, old).is_some();
        if differs {
            *self.tile_mut(&part) = new;
        }
        differs
    }

    /// Copies `area` from `source`, a frame of the same size, and returns whether that changed a
    /// pixel.
    ///
    /// Afterwards the two frames share the tiles that the area covers wholly, so that the next call
    /// need not compare them. That is why `source` is mutable.
    pub fn adopt(&mut self, area: Rect, source: &mut Self) -> bool {
        let mut changed = false;
        for part in tiles_in(self.size, area) {
            let ours = self.tile(&part);
            let theirs = source.tile(&part);
            if ours.is_same(theirs) {
                continue;
            }
            let differs = part.in_tile.rows(TILE).any(|row| ours[row.clone()] != theirs[row]);
            match (part.is_whole, differs) {
                (true, true) => *self.tile_mut(&part) = theirs.clone(),
                (true, false) => *source.tile_mut(&part) = ours.clone(),
                (false, true) => {
                    let ours = self.tile_mut(&part).make_mut();
                    for row in part.in_tile.rows(TILE) {
                        ours[row.clone()].copy_from_slice(&theirs[row]);
                    }
                }
                (false, false) => {}
            }
            changed |= differs;
        }
        changed
    }
}

impl RowPiece {
    /// Writes `pixels` into `targets`, which are the tiles that they reach into.
    #[inline(always)]
    fn write(
        self,
        targets: &mut [Option<Target>],
        pixels: &[u32],
        convert: impl Fn(u32) -> u32 + Copy,
    ) {
        let mut skip = self.x as usize % SIDE;
        let mut pixels = pixels;
        for target in targets {
            let at = self.y as usize % SIDE * SIDE + skip;
            // With a fixed length, the loops become a few vector instructions.
            pixels = if let (0, Some((new, rest))) = (skip, pixels.split_first_chunk::<SIDE>()) {
                self.write_tile(target, at, new, convert);
                rest
            } else {
                let (new, rest) = pixels.split_at(pixels.len().min(SIDE - skip));
                self.write_tile(target, at, new, convert);
                rest
            };
            skip = 0;
        }
    }

    /// Writes `new` at the index `at` of one tile. A kept tile is unshared only if that changes it.
    #[inline(always)]
    fn write_tile(
        self,
        target: &mut Option<Target>,
        at: usize,
        new: &[u32],
        convert: impl Fn(u32) -> u32,
    ) {
        let differs = |target: &mut Target| match target {
            Target::Kept(tile) if self.may_differ => {
                let pairs = tile[at..][..new.len()].iter().zip(new);
                pairs.fold(0, |bits, (&old, &new)| bits | (old ^ convert(new))) != 0
            }
            _ => false,
        };
        if let Some(Target::Kept(tile)) = target.take_if(differs) {
            let is_covered = self.has_all_below && new.len() == SIDE;
            *target = Some(Target::Changed(if is_covered {
                tile.make_mut_keeping(at)
            } else {
                tile.make_mut()
            }));
        }
        if let Some(Target::Changed(tile)) = target {
            // Stores to so many tiles in turn would each wait for their line of memory.
            prefetch(tile.as_ptr().wrapping_add(at + SIDE).cast(), size_of_val(new));
            for (old, &new) in tile[at..][..new.len()].iter_mut().zip(new) {
                *old = convert(new);
            }
        }
    }
}

/// The range `start..end`, cut at each multiple of `step`.
fn cuts(start: u32, end: u32, step: u32) -> impl Iterator<Item = std::ops::Range<u32>> {
    (start / step..end.div_ceil(step))
        .map(move |index| start.max(index * step)..end.min((index + 1) * step))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Size;

    proptest! {
        /// Each update begins to differ at some row of its own.
        #[test]
        fn an_update_changes_its_area_and_no_clone(
            steps in prop::collection::vec((0..600u32, 0..200u32, 0..600u32, 0..200u32, 0..200u32), 1..6),
        ) {
            let size = Size::new(600, 200);
            let (mut frame, mut expected) = (Frame::solid(size, 7), vec![7; size.area()]);
            for (x, y, width, height, first) in steps {
                let area = Rect::new(x, y, width.min(600 - x), height.min(200 - y));
                let (clone, before) = (frame.clone(), expected.clone());
                for row in area.rows(600).skip(first as usize) {
                    row.for_each(|at| expected[at] = at as u32 + first);
                }
                let source = Pixels::packed(&expected[(y * 600 + x) as usize..], 600);
                prop_assert_eq!(frame.update(area, source), expected != before);
                prop_assert!(frame.to_image().pixels == expected && clone.to_image().pixels == before);
            }
        }
    }
}
