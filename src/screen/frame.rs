//! Frames: pictures made of shared tiles, so that an unchanged part costs no memory and no work.

use super::{PixelFormat, Pixels, Rect, Size, TILE, Tile};

const RGB: u32 = 0x00ff_ffff;

/// One head's picture. Cloning copies only the table of tiles, and a clone never changes.
#[derive(Clone)]
pub struct Frame {
    size: Size,
    tiles: Vec<Tile>,
}

/// A picture in one piece, row after row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub size: Size,
    pub pixels: Vec<u32>,
}

impl Image {
    /// The part in `region`, or all. Fails with the reason if that is not within it.
    pub fn cut(self, region: Option<Rect>) -> Result<Self, String> {
        let area = self.size.region(region)?;
        let pixels = area.rows(self.size.width).flat_map(|row| &self.pixels[row]);
        Ok(Self { size: area.size(), pixels: pixels.copied().collect() })
    }
}

/// Whether a pixel of a reference picture counts: it does unless it is more than half transparent.
pub fn is_opaque(pixel: u32) -> bool {
    pixel >> 24 >= 128
}

impl Frame {
    pub fn solid(size: Size, colour: u32) -> Self {
        let count = size.width.div_ceil(TILE) as usize * size.height.div_ceil(TILE) as usize;
        Self { size, tiles: vec![Tile::solid(colour); count] }
    }

    /// The tiles that it does not share with `earlier`, each with its index.
    pub fn tiles_since<'a>(
        &'a self,
        earlier: Option<&'a Self>,
    ) -> impl Iterator<Item = (u32, &'a Tile)> {
        let earlier = earlier.filter(|earlier| earlier.size == self.size);
        (0..).zip(&self.tiles).filter(move |&(index, tile)| {
            earlier.is_none_or(|earlier| !earlier.tiles[index as usize].is_same(tile))
        })
    }

    pub fn set_tile(&mut self, index: u32, tile: Tile) {
        self.tiles[index as usize] = tile;
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// Writes `source` over `area`, replacing only the tiles that differ. Returns whether any did.
    pub fn update(&mut self, area: Rect, source: Pixels) -> bool {
        // A copy of the loop for each format lets the compiler vectorise the conversion.
        match source.format {
            PixelFormat::Bgra => self.update_with(area, source, |p| PixelFormat::Bgra.to_argb(p)),
            PixelFormat::Argb => self.update_with(area, source, |p| PixelFormat::Argb.to_argb(p)),
            PixelFormat::Rgba => self.update_with(area, source, |p| PixelFormat::Rgba.to_argb(p)),
            PixelFormat::Abgr => self.update_with(area, source, |p| PixelFormat::Abgr.to_argb(p)),
        }
    }

    fn update_with(&mut self, area: Rect, source: Pixels, to_argb: impl Fn(u32) -> u32) -> bool {
        crate::sys::with_wide_vectors(
            #[inline(always)]
            || self.update_tiles(area, source, to_argb),
        )
    }

    #[inline(always)]
    fn update_tiles(&mut self, area: Rect, source: Pixels, to_argb: impl Fn(u32) -> u32) -> bool {
        let mut changed = false;
        for part in tiles_in(self.size, area) {
            let tile = &mut self.tiles[part.index];
            let rows = || part.in_tile.rows(TILE).zip(part.in_area.rows(source.stride));
            let differs = rows().any(|(old, new)| {
                let pairs = tile[old].iter().zip(&source.data[new]);
                pairs.fold(0, |bits, (&old, &new)| bits | (old ^ to_argb(new))) & RGB != 0
            });
            if differs {
                if part.is_whole && tile.is_shared() {
                    // Clearing it brings it into the cache without reading what it held.
                    *tile = Tile::solid(0);
                }
                let tile = tile.make_mut();
                let convert = |(old, &new): (&mut u32, &u32)| *old = to_argb(new) & RGB;
                for (old, new) in rows() {
                    let (old, new) = (&mut tile[old], &source.data[new]);
                    // With a fixed length, the loop becomes a few vector moves.
                    if let Ok(old) = <&mut [u32; TILE as usize]>::try_from(&mut *old) {
                        old.iter_mut().zip(&new[..TILE as usize]).for_each(convert);
                    } else {
                        old.iter_mut().zip(new).for_each(convert);
                    }
                }
                changed = true;
            }
        }
        changed
    }

    /// The same from a source that must be copied to be read. It is asked for one row of tiles at a
    /// time, so that they are compared while still in the cache.
    pub fn update_by_bands(
        &mut self,
        area: Rect,
        format: PixelFormat,
        scratch: &mut Vec<u32>,
        mut read: impl FnMut(Rect, &mut [u32]),
    ) -> bool {
        let rows = (area.y / TILE..area.bottom().div_ceil(TILE)).map(|row| Rect {
            y: row * TILE,
            height: TILE,
            ..area
        });
        rows.filter_map(|row| row.intersection(area)).fold(false, |changed, band| {
            scratch.resize(scratch.len().max(band.area()), 0);
            let data = &mut scratch[..band.area()];
            read(band, data);
            changed | self.update(band, Pixels { data, stride: band.width, format })
        })
    }

    /// Makes `area` the same as in `source`, which has the same size, and returns whether that was a
    /// change. The two then share those tiles, so that the next time they need not be compared.
    pub fn adopt(&mut self, area: Rect, source: &mut Self) -> bool {
        let mut changed = false;
        for part in tiles_in(self.size, area) {
            let (ours, theirs) = (&mut self.tiles[part.index], &mut source.tiles[part.index]);
            if ours.is_same(theirs) {
                continue;
            }
            let differs = part.in_tile.rows(TILE).any(|row| ours[row.clone()] != theirs[row]);
            match (part.is_whole, differs) {
                (true, true) => *ours = theirs.clone(),
                (true, false) => *theirs = ours.clone(),
                (false, true) => {
                    let ours = ours.make_mut();
                    part.in_tile
                        .rows(TILE)
                        .for_each(|row| ours[row.clone()].copy_from_slice(&theirs[row]));
                }
                (false, false) => {}
            }
            changed |= differs;
        }
        changed
    }

    /// The most memory that a frame of `size` takes.
    pub fn bytes(size: Size) -> u64 {
        u64::from(size.width.div_ceil(TILE))
            * u64::from(size.height.div_ceil(TILE))
            * u64::from(TILE * TILE * 4)
    }

    /// Replaces the contents of `out` with the pixels of `area`, row after row.
    pub fn read(&self, area: Rect, out: &mut Vec<u32>) {
        out.resize(area.area(), 0);
        self.read_into(area, out);
    }

    pub fn read_into(&self, area: Rect, out: &mut [u32]) {
        for part in tiles_in(self.size, area) {
            let tile = &self.tiles[part.index];
            for (from, to) in part.in_tile.rows(TILE).zip(part.in_area.rows(area.width)) {
                out[to].copy_from_slice(&tile[from]);
            }
        }
    }

    /// The colour of `area`, if it has only one.
    pub fn solid_colour(&self, area: Rect) -> Option<u32> {
        let mut rows = tiles_in(self.size, area)
            .flat_map(|part| part.in_tile.rows(TILE).map(move |row| &self.tiles[part.index][row]))
            .peekable();
        let colour = rows.peek()?[0];
        rows.all(|row| row.iter().fold(0, |bits, pixel| bits | (pixel ^ colour)) == 0)
            .then_some(colour)
    }

    /// The same picture, with its right and bottom edges moved. New space is black.
    pub fn cropped_or_padded(&self, size: Size) -> Self {
        let (mut frame, mut pixels) = (Self::solid(size, 0), Vec::new());
        if let Some(common) = size.rect().intersection(self.size.rect()) {
            self.read(common, &mut pixels);
            frame.update(common, Pixels::packed(&pixels, common.width));
        }
        frame
    }

    pub fn to_image(&self) -> Image {
        let mut pixels = Vec::new();
        self.read(self.size.rect(), &mut pixels);
        Image { size: self.size, pixels }
    }

    /// Disjoint rectangles that cover every pixel that differs from `earlier`, and little else.
    pub fn changes_since(&self, earlier: &Self) -> Vec<Rect> {
        if self.size != earlier.size {
            return vec![self.size.rect()];
        }
        let mut runs: Vec<Rect> = Vec::new();
        for part in tiles_in(self.size, self.size.rect()) {
            let inner = difference(&self.tiles[part.index], &earlier.tiles[part.index]);
            let Some(inner) = inner.and_then(|inner| inner.intersection(part.in_tile)) else {
                continue;
            };
            let change = Rect { x: part.in_area.x + inner.x, y: part.in_area.y + inner.y, ..inner };
            match runs.last_mut() {
                Some(run)
                    if run.y / TILE == change.y / TILE
                        && (run.right() - 1) / TILE + 1 == change.x / TILE =>
                {
                    *run = run.union(change);
                }
                _ => runs.push(change),
            }
        }
        join_vertically(runs)
    }
}

/// Where one tile meets an area.
struct Part {
    index: usize,
    in_tile: Rect,
    in_area: Rect,
    /// The area covers all of the tile that is in the frame.
    is_whole: bool,
}

fn tiles_in(size: Size, area: Rect) -> impl Iterator<Item = Part> {
    assert!(size.rect().contains(area), "{area} is outside a frame of {size}");
    area.grid(size, TILE).map(move |(index, common)| Part {
        index,
        in_tile: Rect { x: common.x % TILE, y: common.y % TILE, ..common },
        in_area: common.relative_to(area),
        is_whole: common.width == TILE.min(size.width - common.x / TILE * TILE)
            && common.height == TILE.min(size.height - common.y / TILE * TILE),
    })
}

/// The bounds of the pixels in which two tiles differ.
fn difference(a: &Tile, b: &Tile) -> Option<Rect> {
    if a.is_same(b) {
        return None;
    }
    const SIDE: usize = TILE as usize;
    let (a, b) = (a.as_chunks::<SIDE>().0, b.as_chunks::<SIDE>().0);
    let top = (0..SIDE).find(|&y| a[y] != b[y])?;
    let bottom = (top..SIDE).rfind(|&y| a[y] != b[y])?;
    let column_differs = |&x: &usize| (top..=bottom).any(|y| a[y][x] != b[y][x]);
    let left = (0..SIDE).find(column_differs)?;
    let right = (left..SIDE).rfind(column_differs)?;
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
