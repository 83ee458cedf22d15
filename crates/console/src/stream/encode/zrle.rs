//! The ZRLE encoding: tiles of palettes and runs, in one zlib stream (RFC 6143, section 7.7.6).

use std::io;

use virtgpud_rfb::encoding::ZRLE;
use virtgpud_rfb::{Packing, rect_header};
use virtgpud_screen::{Frame, Size};

use super::deflate::{Deflater, ZlibStream};
use super::encoder::{Encoded, Encoder, Settings, band_size};
use super::palette::Palette;
use crate::stream::damage::Piece;

const TILE: Size = Size::new(64, 64);
/// A tile's first byte is its subencoding: the size of its palette, with [`RUN_LENGTH`] if it has runs.
/// This one has neither.
const RAW_TILE: u8 = 0;
/// In a subencoding, the tile consists of runs. In a palette index, the length of a run follows.
const RUN_LENGTH: u8 = 128;
const MAX_PALETTE: usize = 127;

#[derive(Default)]
pub struct Zrle {
    pixels: Vec<u32>,
    /// The bytes that go into the compressor.
    plain: Vec<u8>,
    deflater: Deflater,
}

impl Encoder for Zrle {
    /// Rectangles hold whole tiles.
    fn rectangle_size((rect, _): Piece, _cores: usize) -> Size {
        band_size(rect, TILE.height)
    }

    fn encode(
        &mut self,
        frame: &Frame,
        (rect, _): Piece,
        settings: Settings,
    ) -> io::Result<Encoded> {
        frame.read(rect, &mut self.pixels);
        settings.format.translate(&mut self.pixels);
        self.plain.clear();
        put_tiles(&self.pixels, rect.size(), settings.format.zrle_packing(), &mut self.plain);
        let deflated = self.deflater.deflate(ZlibStream::Zrle, &self.plain, settings.zlib_level)?;
        Ok(Encoded::deflated(rect_header(rect, ZRLE), deflated))
    }

    fn reset(&mut self) {
        self.deflater.reset();
    }
}

/// Appends each tile of `pixels` in the subencoding that suits it.
fn put_tiles(pixels: &[u32], size: Size, packing: Packing, out: &mut Vec<u8>) {
    let mut tile = Vec::new();
    let mut palette = Palette::default();
    for rect in size.rect().pieces(TILE) {
        tile.clear();
        for row in rect.rows(size.width) {
            tile.extend_from_slice(&pixels[row]);
        }
        let runs = tile.chunk_by(|a, b| a == b);
        if palette.build(&tile, MAX_PALETTE) {
            put_palette_tile(&palette, rect.width, runs.count(), packing, out);
        } else if runs.clone().count() * (packing.bytes() + 1) < tile.len() * packing.bytes() {
            out.push(RUN_LENGTH);
            for run in runs {
                packing.put(&run[..1], out);
                put_run_length(run.len(), out);
            }
        } else {
            out.push(RAW_TILE);
            packing.put(&tile, out);
        }
    }
}

/// Appends a tile as one colour, as packed indices, or as runs of indices. `runs` is the number of
/// runs in the tile, each of which takes about two bytes.
fn put_palette_tile(
    palette: &Palette,
    width: u32,
    runs: usize,
    packing: Packing,
    out: &mut Vec<u8>,
) {
    let colours = palette.colours.len();
    let is_solid = colours == 1;
    let packed_bits = [1, 2, 4]
        .into_iter()
        .find(|&bits| colours <= 1 << bits && palette.indices.len() * bits / 8 < runs * 2);
    let has_runs = !is_solid && packed_bits.is_none();
    out.push(if has_runs { colours as u8 | RUN_LENGTH } else { colours as u8 });
    packing.put(&palette.colours, out);
    if is_solid {
        return;
    }
    if let Some(bits) = packed_bits {
        palette.pack(width, bits, out);
        return;
    }
    for run in palette.indices.chunk_by(|a, b| a == b) {
        if let [single] = run {
            out.push(*single);
        } else {
            out.push(run[0] | RUN_LENGTH);
            put_run_length(run.len(), out);
        }
    }
}

/// Appends bytes whose sum is `length - 1`. All but the last are 255.
fn put_run_length(length: usize, out: &mut Vec<u8>) {
    out.resize(out.len() + (length - 1) / 255, 255);
    out.push(((length - 1) % 255) as u8);
}
