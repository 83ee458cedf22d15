//! Pictures in YUV 4:2:0, as a video's encoder takes them. Colours are BT.601 with limited range, which is also what
//! decoders assume when they do not look.

use ::yuv::{
    BufferStoreMut, YuvBiPlanarImage, YuvBiPlanarImageMut, YuvConversionMode, YuvRange,
    YuvStandardMatrix,
};
use serde::{Deserialize, Serialize};

use crate::tile::TilePixels;
use crate::{Frame, RGB_MASK, Rect, Size, TILE};

const RANGE: YuvRange = YuvRange::Limited;
const MATRIX: YuvStandardMatrix = YuvStandardMatrix::Bt601;
const MODE: YuvConversionMode = YuvConversionMode::Balanced;
/// So many rows are converted at once, while they are in the cache.
const BAND_ROWS: u32 = 16;

/// How a picture of even sides lies in memory, as NV12: a plane of luma, and then one of half the height, with
/// a pair of chromas for each two columns.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Nv12(pub Size);

impl Nv12 {
    /// The layout of a YUV tile.
    pub const TILE: Self = Self(Size::new(TILE, TILE));

    /// The bytes from one row to the next, in both planes. Rows are padded to the widest vector.
    pub const fn stride(self) -> usize {
        self.0.width.next_multiple_of(64) as usize
    }

    pub const fn luma_bytes(self) -> usize {
        self.stride() * self.0.height as usize
    }

    pub const fn bytes(self) -> usize {
        self.luma_bytes() * 3 / 2
    }
}

/// A YUV picture that is being written.
pub struct YuvCanvas<'a> {
    layout: Nv12,
    luma: &'a mut [u8],
    chroma: &'a mut [u8],
    /// A part's pixels, and their two planes without padding. The converter takes only whole rows.
    pixels: Vec<u32>,
    converted: Vec<u8>,
}

impl<'a> YuvCanvas<'a> {
    /// `bytes` must be as many as the `layout` has.
    pub fn new(layout: Nv12, bytes: &'a mut [u8]) -> Self {
        let (luma, chroma) = bytes.split_at_mut(layout.luma_bytes());
        Self { layout, luma, chroma, pixels: Vec::new(), converted: Vec::new() }
    }

    fn bands(&self) -> impl Iterator<Item = Rect> + use<> {
        let size = self.layout.0;
        size.rect().pieces(Size::new(size.width, BAND_ROWS))
    }

    /// Paints all of it with `read`, which fills in the pixels of a few whole rows at a time.
    pub fn paint(mut self, read: impl Fn(Rect, &mut [u32])) {
        for band in self.bands() {
            self.convert(band, |pixels| read(band, pixels));
        }
    }

    /// Paints all of it with the part of `frame` that begins at `(x, y)`. What is YUV there is only copied.
    pub fn paint_from(mut self, frame: &Frame, (x, y): (u32, u32)) {
        let in_frame = |part: Rect| Rect { x: x + part.x, y: y + part.y, ..part };
        for band in self.bands() {
            let pieces = band.pieces(Size::new(TILE, BAND_ROWS));
            let pieces = Vec::from_iter(pieces.map(|piece| (piece, frame.is_yuv(in_frame(piece)))));
            for run in pieces.chunk_by(|a, b| a.1 == b.1) {
                let (first, is_yuv) = run[0];
                let part = first.union(run[run.len() - 1].0);
                if is_yuv {
                    self.copy(part, frame, in_frame(part));
                } else {
                    self.convert(part, |pixels| frame.read_into(in_frame(part), pixels));
                }
            }
        }
    }

    /// Both planes, from the corner of `part` on.
    fn planes_at(&mut self, part: Rect) -> (&mut [u8], &mut [u8]) {
        let start = |row: u32| row as usize * self.layout.stride() + part.x as usize;
        (&mut self.luma[start(part.y)..], &mut self.chroma[start(part.y / 2)..])
    }

    /// Paints `part` with the pixels that `read` gives for it.
    fn convert(&mut self, part: Rect, read: impl FnOnce(&mut [u32])) {
        self.pixels.resize(part.area(), 0);
        read(&mut self.pixels);
        let mut converted = std::mem::take(&mut self.converted);
        converted.resize(part.area() * 3 / 2, 0);
        let (new_luma, new_chroma) = converted.split_at_mut(part.area());
        let mut planes = YuvBiPlanarImageMut {
            y_plane: BufferStoreMut::Borrowed(new_luma),
            uv_plane: BufferStoreMut::Borrowed(new_chroma),
            y_stride: part.width,
            uv_stride: part.width,
            width: part.width,
            height: part.height,
        };
        let bgra = bytemuck::cast_slice(&self.pixels);
        ::yuv::bgra_to_yuv_nv12(&mut planes, bgra, part.width * 4, RANGE, MATRIX, MODE)
            .expect("the planes have the part's size");
        let stride = self.layout.stride();
        let (luma, chroma) = self.planes_at(part);
        for (plane, new) in [(luma, new_luma), (chroma, new_chroma)] {
            for (row, new_row) in plane.chunks_mut(stride).zip(new.chunks(part.width as usize)) {
                row[..new_row.len()].copy_from_slice(new_row);
            }
        }
        self.converted = converted;
    }

    /// Paints `part` with `source`, which lies in YUV tiles of `frame`. Where that begins at an odd place, its
    /// colours move by one pixel.
    fn copy(&mut self, part: Rect, frame: &Frame, source: Rect) {
        let stride = self.layout.stride();
        let (luma, chroma) = self.planes_at(part);
        let width = part.width as usize;
        for (y, row) in (source.y..source.bottom()).zip(luma.chunks_mut(stride)) {
            frame.read_yuv_row((source.x, y), (y % TILE) as usize, &mut row[..width]);
        }
        for (y, row) in (source.y..source.bottom()).step_by(2).zip(chroma.chunks_mut(stride)) {
            let tile_row = (TILE + y % TILE / 2) as usize;
            frame.read_yuv_row((source.x & !1, y), tile_row, &mut row[..width]);
        }
    }
}

/// The pixels that the bytes of a YUV tile stand for.
pub(crate) fn expand_tile(bytes: &[u8]) -> Box<TilePixels> {
    let (y_plane, uv_plane) = bytes.split_at(Nv12::TILE.luma_bytes());
    let planes = YuvBiPlanarImage {
        y_plane,
        y_stride: TILE,
        uv_plane,
        uv_stride: TILE,
        width: TILE,
        height: TILE,
    };
    let mut pixels = bytemuck::zeroed_box::<TilePixels>();
    let bgra = bytemuck::cast_slice_mut(&mut pixels[..]);
    ::yuv::yuv_nv12_to_bgra(&planes, bgra, TILE * 4, RANGE, MATRIX, MODE).expect("it is one tile");
    pixels.iter_mut().for_each(|pixel| *pixel &= RGB_MASK);
    pixels
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Pixels, Tile};

    const SIZE: Size = Size::new(320, 192);

    fn painted(size: Size, paint: impl FnOnce(YuvCanvas)) -> Vec<u8> {
        let mut bytes = vec![0; Nv12(size).bytes()];
        paint(YuvCanvas::new(Nv12(size), &mut bytes));
        bytes
    }

    proptest! {
        #[test]
        fn yuv_tiles_give_the_same_video_and_nearly_the_same_pixels(
            yuv_tiles in prop::collection::btree_set(0..15u32, 0..15),
            (x, y, half_width, half_height) in (0..100u32, 0..60u32, 1..110u32, 1..66u32),
        ) {
            let gradient = |at: u32| ((at % 320 * 3 / 4) << 16) | ((at / 320) << 8) | 0x60;
            let mut exact = Frame::solid(SIZE, 0);
            exact.update(SIZE.rect(), Pixels::packed(&Vec::from_iter((0..320 * 192).map(gradient)), 320));
            let mut mixed = exact.clone();
            for index in yuv_tiles {
                let corner = (index % 5 * TILE, index / 5 * TILE);
                let bytes = painted(Nv12::TILE.0, |canvas| canvas.paint_from(&exact, corner));
                mixed.set_tile(index, Tile::of_yuv(|tile| tile.copy_from_slice(&bytes)));
            }
            let is_near = |a: &[u8], b: &[u8], by| a.iter().zip(b).all(|(a, b)| a.abs_diff(*b) <= by);
            let size = Size::new(2 * half_width, 2 * half_height);
            let [a, b] = [&exact, &mixed].map(|frame| painted(size, |canvas| canvas.paint_from(frame, (x, y))));
            prop_assert!(is_near(&a, &b, 2));
            let [a, b] = [exact, mixed].map(|frame| frame.to_image().pixels);
            prop_assert!(is_near(bytemuck::cast_slice(&a), bytemuck::cast_slice(&b), 4));
        }
    }
}
