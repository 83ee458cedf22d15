//! Frames: pictures made of shared tiles, so that an unchanged part costs no memory and no work.

mod changes;
mod write;

use std::sync::Arc;

pub use self::write::PIECE;
use super::{Pixels, Rect, Size, TILE, Tile};

const SIDE: usize = TILE as usize;

/// One head's picture. Clones share whole rows of tiles, and a clone never changes.
#[derive(Clone)]
pub struct Frame {
    size: Size,
    rows: Vec<Arc<[Tile]>>,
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
        let row = vec![Tile::solid(colour); size.width.div_ceil(TILE) as usize].into();
        Self { size, rows: vec![row; size.height.div_ceil(TILE) as usize] }
    }

    fn tile(&self, part: &Part) -> &Tile {
        &self.rows[part.row][part.column]
    }

    fn tile_mut(&mut self, part: &Part) -> &mut Tile {
        &mut Arc::make_mut(&mut self.rows[part.row])[part.column]
    }

    /// The tiles that it does not share with `earlier`, each with its index.
    pub fn tiles_since<'a>(
        &'a self,
        earlier: Option<&'a Self>,
    ) -> impl Iterator<Item = (u32, &'a Tile)> {
        let earlier = earlier.filter(|earlier| earlier.size == self.size);
        self.rows.iter().enumerate().flat_map(move |(y, row)| {
            let old = earlier.map(|earlier| &earlier.rows[y]);
            let columns = if old.is_some_and(|old| Arc::ptr_eq(old, row)) { 0 } else { row.len() };
            (0..columns)
                .filter(move |&x| old.is_none_or(|old| !old[x].is_same(&row[x])))
                .map(move |x| ((y * row.len() + x) as u32, &row[x]))
        })
    }

    pub fn set_tile(&mut self, index: u32, tile: Tile) {
        let part = Part::whole(self.size, index);
        *self.tile_mut(&part) = tile;
    }

    pub fn size(&self) -> Size {
        self.size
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
        assert!(self.size.rect().contains(area), "{area} is outside a frame of {}", self.size);
        let (column, skip) = (area.x as usize / SIDE, area.x as usize % SIDE);
        // Row by row, the CPU fetches from all the tiles of a band at once.
        for (y, out) in
            (area.y as usize..).zip(out[..area.area()].chunks_mut(area.width.max(1) as usize))
        {
            let mut rows = self.rows[y / SIDE][column..]
                .iter()
                .map(|tile| &tile.as_chunks::<SIDE>().0[y % SIDE]);
            let (first, rest) = out.split_at_mut(out.len().min(SIDE - skip));
            rows.next().inspect(|row| first.copy_from_slice(&row[skip..][..first.len()]));
            rest.chunks_mut(SIDE)
                .zip(rows)
                .for_each(|(out, row)| out.copy_from_slice(&row[..out.len()]));
        }
    }

    /// Its rows of tiles. Reading one at a time spares a copy of the whole picture.
    pub fn bands(&self) -> impl Iterator<Item = Rect> + use<> {
        self.size.rect().pieces(Size::new(self.size.width, TILE))
    }

    /// The colour of `area`, if it has only one.
    pub fn solid_colour(&self, area: Rect) -> Option<u32> {
        let mut rows = tiles_in(self.size, area)
            .flat_map(|part| part.in_tile.rows(TILE).map(move |row| &self.tile(&part)[row]))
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
}

/// Where one tile meets an area.
#[derive(Clone, Copy)]
struct Part {
    row: usize,
    column: usize,
    in_tile: Rect,
    in_area: Rect,
    /// The area covers all of the tile that is in the frame.
    is_whole: bool,
}

impl Part {
    /// `common` is what one tile of a frame of `size` has of `area`.
    fn new(size: Size, area: Rect, common: Rect) -> Self {
        let (column, row) = (common.x / TILE, common.y / TILE);
        Self {
            row: row as usize,
            column: column as usize,
            in_tile: Rect { x: common.x % TILE, y: common.y % TILE, ..common },
            in_area: common.relative_to(area),
            is_whole: common.width == TILE.min(size.width - column * TILE)
                && common.height == TILE.min(size.height - row * TILE),
        }
    }

    /// Where a tile meets the whole frame.
    fn whole(size: Size, index: u32) -> Self {
        let columns = size.width.div_ceil(TILE);
        let (x, y) = (index % columns * TILE, index / columns * TILE);
        let common = Rect::new(x, y, TILE.min(size.width - x), TILE.min(size.height - y));
        Self::new(size, size.rect(), common)
    }
}

fn tiles_in(size: Size, area: Rect) -> impl Iterator<Item = Part> {
    assert!(size.rect().contains(area), "{area} is outside a frame of {size}");
    area.grid(size, TILE).map(move |(_, common)| Part::new(size, area, common))
}
