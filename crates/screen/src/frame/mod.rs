//! Frames: pictures made of shared tiles, so that an unchanged part costs no memory and no work.

mod changes;
mod write;

use std::sync::Arc;

pub use self::write::PIECE;
use super::{Image, Pixels, Rect, Size, TILE, Tile};

/// The side of a tile, as an index.
const SIDE: usize = TILE as usize;

/// One head's picture.
///
/// Clones share whole rows of tiles, and writing to one frame never changes its clones.
#[derive(Clone)]
pub struct Frame {
    size: Size,
    rows: Vec<Arc<[Tile]>>,
}

impl Frame {
    /// A frame of one colour, which takes the memory of one tile.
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

    /// The tiles that this frame does not share with `earlier`, each with its index, counted row by
    /// row. Without an earlier frame of the same size, that is all of them.
    pub fn tiles_since<'a>(
        &'a self,
        earlier: Option<&'a Self>,
    ) -> impl Iterator<Item = (u32, &'a Tile)> {
        let earlier = earlier.filter(|earlier| earlier.size == self.size);
        self.rows.iter().enumerate().flat_map(move |(y, row)| {
            let old = earlier.map(|earlier| &earlier.rows[y]);
            let is_row_shared = old.is_some_and(|old| Arc::ptr_eq(old, row));
            let columns = if is_row_shared { 0 } else { row.len() };
            (0..columns)
                .filter(move |&x| old.is_none_or(|old| !old[x].is_same(&row[x])))
                .map(move |x| ((y * row.len() + x) as u32, &row[x]))
        })
    }

    /// Replaces the tile at `index`, as [`Self::tiles_since`] counts them.
    pub fn set_tile(&mut self, index: u32, tile: Tile) {
        let part = Part::whole(self.size, index);
        *self.tile_mut(&part) = tile;
    }

    /// Whether every tile that `area` touches is a YUV tile.
    pub fn is_yuv(&self, area: Rect) -> bool {
        tiles_in(self.size, area).all(|part| self.tile(&part).yuv().is_some())
    }

    pub fn has_yuv(&self) -> bool {
        self.rows.iter().any(|row| row.iter().any(|tile| tile.yuv().is_some()))
    }

    /// Fills `out` from the YUV tile at `(x, y)` and those to its right, with the bytes that each has in its
    /// `tile_row`. Those rows count on from the luma into the chroma.
    pub(crate) fn read_yuv_row(&self, (x, y): (u32, u32), tile_row: usize, mut out: &mut [u8]) {
        let mut skip = x as usize % SIDE;
        for bytes in self.rows[y as usize / SIDE][x as usize / SIDE..].iter().map_while(Tile::yuv) {
            let piece;
            (piece, out) = out.split_at_mut(out.len().min(SIDE - skip));
            piece.copy_from_slice(&bytes[tile_row * SIDE + skip..][..piece.len()]);
            skip = 0;
            if out.is_empty() {
                return;
            }
        }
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

    /// Copies the pixels of `area`, which must lie within the frame, to the start of `out`.
    pub fn read_into(&self, area: Rect, out: &mut [u32]) {
        assert!(self.size.rect().contains(area), "{area} is outside a frame of {}", self.size);
        let first_column = area.x as usize / SIDE;
        let skip = area.x as usize % SIDE;
        let out_rows = out[..area.area()].chunks_mut(area.width.max(1) as usize);
        // Row by row, the CPU fetches from all the tiles of a band at once.
        for (y, out_row) in (area.y as usize..).zip(out_rows) {
            let tiles = &self.rows[y / SIDE][first_column..];
            let mut tile_rows = tiles.iter().map(|tile| &tile.as_chunks::<SIDE>().0[y % SIDE]);
            // The area may begin within its first tile.
            let (first, rest) = out_row.split_at_mut(out_row.len().min(SIDE - skip));
            if let Some(tile_row) = tile_rows.next() {
                first.copy_from_slice(&tile_row[skip..][..first.len()]);
            }
            for (piece, tile_row) in rest.chunks_mut(SIDE).zip(tile_rows) {
                piece.copy_from_slice(&tile_row[..piece.len()]);
            }
        }
    }

    /// The area of each row of tiles. Reading one at a time spares a copy of the whole picture.
    pub fn bands(&self) -> impl Iterator<Item = Rect> + use<> {
        self.size.rect().pieces(Size::new(self.size.width, TILE))
    }

    /// The colour of `area`, if it has only one.
    pub fn solid_colour(&self, area: Rect) -> Option<u32> {
        let mut rows = tiles_in(self.size, area)
            .flat_map(|part| part.in_tile.rows(TILE).map(move |row| &self.tile(&part)[row]))
            .peekable();
        let colour = rows.peek()?[0];
        // Without an early exit within a row, the loop is vectorised.
        let is_solid = |row: &[u32]| row.iter().fold(0, |bits, pixel| bits | (pixel ^ colour)) == 0;
        rows.all(is_solid).then_some(colour)
    }

    /// A copy of this frame whose right and bottom edges are moved to `size`. New space is black.
    pub fn cropped_or_padded(&self, size: Size) -> Self {
        let mut frame = Self::solid(size, 0);
        if let Some(common) = size.rect().intersection(self.size.rect()) {
            let mut pixels = Vec::new();
            self.read(common, &mut pixels);
            frame.update(common, Pixels::packed(&pixels, common.width));
        }
        frame
    }

    /// Copies all pixels into one array.
    pub fn to_image(&self) -> Image {
        let mut pixels = Vec::new();
        self.read(self.size.rect(), &mut pixels);
        Image { size: self.size, pixels }
    }
}

/// The part of an area that lies in one tile.
#[derive(Clone, Copy)]
struct Part {
    /// The tile's place in the frame, counted in tiles.
    row: usize,
    column: usize,
    /// The part, measured from the tile's corner.
    in_tile: Rect,
    /// The part, measured from the area's corner.
    in_area: Rect,
    /// The area covers all of the tile that is in the frame.
    is_whole: bool,
}

impl Part {
    /// `common` is the intersection of `area` with one tile of a frame of `size`.
    fn new(size: Size, area: Rect, common: Rect) -> Self {
        let column = common.x / TILE;
        let row = common.y / TILE;
        Self {
            row: row as usize,
            column: column as usize,
            in_tile: Rect { x: common.x % TILE, y: common.y % TILE, ..common },
            in_area: common.relative_to(area),
            is_whole: common.width == TILE.min(size.width - column * TILE)
                && common.height == TILE.min(size.height - row * TILE),
        }
    }

    /// The part of a whole frame that lies in the tile at `index`.
    fn whole(size: Size, index: u32) -> Self {
        let columns = size.width.div_ceil(TILE);
        let x = index % columns * TILE;
        let y = index / columns * TILE;
        let common = Rect::new(x, y, TILE.min(size.width - x), TILE.min(size.height - y));
        Self::new(size, size.rect(), common)
    }
}

/// Cuts `area`, which must lie within a frame of `size`, along the edges of the tiles.
fn tiles_in(size: Size, area: Rect) -> impl Iterator<Item = Part> {
    assert!(size.rect().contains(area), "{area} is outside a frame of {size}");
    area.grid(size, TILE).map(move |(_, common)| Part::new(size, area, common))
}
