//! Where two frames differ.

use super::{Frame, Part, SIDE, tiles_in};
use crate::tile::TilePixels;
use crate::{Rect, TILE};

impl Frame {
    /// Disjoint rectangles that cover every pixel that differs from `earlier`, and little else.
    pub fn changes_since(&self, earlier: &Self) -> Vec<Rect> {
        if self.size != earlier.size {
            return vec![self.size.rect()];
        }
        let changes = self.tiles_since(Some(earlier)).filter_map(|(index, tile)| {
            let part = Part::whole(self.size, index);
            let earlier = earlier.tile(&part);
            // Comparing a YUV tile would take its pixels, which nobody else may need.
            let has_yuv = tile.yuv().is_some() || earlier.yuv().is_some();
            if has_yuv { Some(part.in_area) } else { change_in(&part, tile, earlier) }
        });
        join(changes)
    }

    /// What [`Self::changes_since`] would find if `to` in `earlier` were first replaced with the pixels
    /// at `from_y` in the same columns. Both frames must have one size. No frame is made for that copy.
    pub fn changes_since_copy(&self, earlier: &Self, to: Rect, from_y: u32) -> Vec<Rect> {
        let mut copied: TilePixels = [0; _];
        let changes = tiles_in(self.size, self.size.rect()).filter_map(|part| {
            let (tile, earlier_tile) = (self.tile(&part), earlier.tile(&part));
            let Some(common) = part.in_area.intersection(to) else {
                return if tile.is_same(earlier_tile) {
                    None
                } else {
                    change_in(&part, tile, earlier_tile)
                };
            };
            // A tile that the copy covers starts as the new one, so that its padding does not differ.
            copied = if common == part.in_area { **tile } else { **earlier_tile };
            let left = common.x as usize % SIDE;
            let columns = left..left + common.width as usize;
            for y in common.y..common.bottom() {
                let source_y = (from_y + (y - to.y)) as usize;
                let source_tile = &earlier.rows[source_y / SIDE][part.column];
                let source = &source_tile.as_chunks::<SIDE>().0[source_y % SIDE];
                let target = &mut copied.as_chunks_mut::<SIDE>().0[y as usize % SIDE];
                target[columns.clone()].copy_from_slice(&source[columns.clone()]);
            }
            change_in(&part, tile, &copied)
        });
        join(changes)
    }
}

/// Where in the frame two versions of the tile of `part` differ.
pub(super) fn change_in(part: &Part, a: &TilePixels, b: &TilePixels) -> Option<Rect> {
    // A tile at the edge has pixels outside the frame, which mean nothing.
    let bounds = difference(a, b)?.intersection(part.in_tile)?;
    Some(Rect { x: part.in_area.x + bounds.x, y: part.in_area.y + bounds.y, ..bounds })
}

/// Joins the changes of single tiles, which come row by row.
fn join(changes: impl Iterator<Item = Rect>) -> Vec<Rect> {
    // Each run joins the changes in neighbouring tiles of one row.
    let mut runs: Vec<Rect> = Vec::new();
    for change in changes {
        match runs.last_mut() {
            Some(run) if is_in_next_tile(*run, change) => *run = run.union(change),
            _ => runs.push(change),
        }
    }
    join_vertically(runs)
}

/// Whether `change` lies in the tile to the right of the one where `run` ends.
fn is_in_next_tile(run: Rect, change: Rect) -> bool {
    run.y / TILE == change.y / TILE && (run.right() - 1) / TILE + 1 == change.x / TILE
}

/// The bounds of the pixels in which two tiles differ.
fn difference(a: &TilePixels, b: &TilePixels) -> Option<Rect> {
    let (a, b) = (a.as_chunks::<SIDE>().0, b.as_chunks::<SIDE>().0);
    let top = (0..SIDE).find(|&y| a[y] != b[y])?;
    let bottom = (top..SIDE).rfind(|&y| a[y] != b[y])?;
    // The bits that differ anywhere in each column.
    let mut columns = [0; SIDE];
    for (a, b) in a[top..=bottom].iter().zip(&b[top..=bottom]) {
        for x in 0..SIDE {
            columns[x] |= a[x] ^ b[x];
        }
        if columns[0] != 0 && columns[SIDE - 1] != 0 {
            break;
        }
    }
    let left = columns.iter().position(|&bits| bits != 0)?;
    let right = columns.iter().rposition(|&bits| bits != 0)?;
    Some(Rect::new(left as u32, top as u32, (right + 1 - left) as u32, (bottom + 1 - top) as u32))
}

/// Joins rectangles that touch and span the same columns of tiles.
fn join_vertically(runs: Vec<Rect>) -> Vec<Rect> {
    let columns = |rect: Rect| (rect.x / TILE, rect.right().div_ceil(TILE));
    let mut joined: Vec<Rect> = Vec::with_capacity(runs.len());
    for run in runs {
        let touches =
            |above: &&mut Rect| above.bottom() == run.y && columns(**above) == columns(run);
        match joined.iter_mut().rev().find(touches) {
            Some(above) => *above = above.union(run),
            None => joined.push(run),
        }
    }
    joined
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Pixels, Size};

    fn fill(frame: &mut Frame, area: Rect, colour: u32) -> bool {
        let data = vec![colour; area.area()];
        frame.update(area, Pixels::packed(&data, area.width))
    }

    #[test]
    fn padding_is_not_a_change() {
        let mut frame = Frame::solid(Size::new(100, 70), 0);
        assert!(!fill(&mut frame, Rect::new(0, 0, 100, 70), 0xff00_0000));
    }

    #[test]
    fn a_change_across_tiles_is_one_tight_rectangle() {
        let before = Frame::solid(Size::new(300, 200), 0);
        let mut after = before.clone();
        let area = Rect::new(50, 60, 100, 90);
        assert!(fill(&mut after, area, 7));
        assert_eq!(after.changes_since(&before), [area]);
        fill(&mut after, area, 0);
        assert_eq!(after.changes_since(&before), []);
    }

    proptest! {
        #[test]
        fn changes_since_a_copy_are_those_since_a_frame_that_has_it(
            fills in prop::collection::vec((0..256u32, 0..192u32, 1..130u32, 1..130u32, 0..3u32), 0..12),
            (x, y, width, height) in (0..256u32, 0..192u32, 1..257u32, 1..193u32),
            source in 0..192u32,
            is_copied_too: bool,
        ) {
            let size = Size::new(256, 192);
            let clip = |rect: Rect| rect.intersection(size.rect()).unwrap();
            let paint = |frame: &mut Frame, fills: &[(u32, u32, u32, u32, u32)]| {
                for &(x, y, width, height, colour) in fills {
                    fill(frame, clip(Rect::new(x, y, width, height)), colour);
                }
            };
            let (earlier_fills, later_fills) = fills.split_at(fills.len() * 3 / 4);
            let mut before = Frame::solid(size, 0);
            paint(&mut before, earlier_fills);

            let to = clip(Rect::new(x, y, width, height));
            let from_y = source.min(size.height - to.height);
            let mut pixels = Vec::new();
            before.read(Rect { y: from_y, ..to }, &mut pixels);
            let mut copied = before.clone();
            copied.update(to, Pixels::packed(&pixels, to.width));

            let mut after = if is_copied_too { copied.clone() } else { before.clone() };
            paint(&mut after, later_fills);
            prop_assert_eq!(after.changes_since_copy(&before, to, from_y), after.changes_since(&copied));
        }

        #[test]
        fn changes_are_disjoint_and_complete(
            fills in prop::collection::vec((0..260u32, 0..200u32, 1..130u32, 1..130u32, 0..3u32), 0..8),
        ) {
            let size = Size::new(260, 200);
            let before = Frame::solid(size, 0);
            let mut after = before.clone();
            for (x, y, width, height, colour) in fills {
                fill(&mut after, Rect::new(x, y, width, height).intersection(size.rect()).unwrap(), colour);
            }
            let mut covered = vec![0; size.area()];
            for row in after.changes_since(&before).iter().flat_map(|rect| rect.rows(size.width)) {
                covered[row].iter_mut().for_each(|count| *count += 1);
            }
            for (pixel, count) in after.to_image().pixels.into_iter().zip(covered) {
                prop_assert!(count == 1 || (count == 0 && pixel == 0));
            }
        }
    }
}
