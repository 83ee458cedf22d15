//! ZRLE's tiles, before they are compressed (RFC 6143, section 7.7.6).

use virtgpud_rfb::Packing;
use virtgpud_screen::Size;

use super::palette::Palette;

const TILE: Size = Size::new(64, 64);
const RUN_LENGTH: u8 = 128;
const MAX_PALETTE: usize = 127;

pub fn encode(pixels: &[u32], size: Size, packing: Packing, out: &mut Vec<u8>) {
    let (mut tile, mut palette) = (Vec::new(), Palette::default());
    for rect in size.rect().pieces(TILE) {
        tile.clear();
        rect.rows(size.width).for_each(|row| tile.extend_from_slice(&pixels[row]));
        let runs = tile.chunk_by(|a, b| a == b);
        if palette.build(&tile, MAX_PALETTE) {
            with_palette(&palette, rect.width, runs.count(), packing, out);
        } else if runs.clone().count() * (packing.bytes() + 1) < tile.len() * packing.bytes() {
            out.push(RUN_LENGTH);
            for run in runs {
                packing.put(&run[..1], out);
                put_length(run.len(), out);
            }
        } else {
            out.push(0);
            packing.put(&tile, out);
        }
    }
}

fn with_palette(palette: &Palette, width: u32, runs: usize, packing: Packing, out: &mut Vec<u8>) {
    let count = palette.colours.len();
    let bits = [1, 2, 4]
        .into_iter()
        .find(|&bits| count <= 1 << bits && palette.indices.len() * bits / 8 < runs * 2);
    out.push(count as u8 | if count == 1 || bits.is_some() { 0 } else { RUN_LENGTH });
    packing.put(&palette.colours, out);
    match bits {
        _ if count == 1 => {}
        Some(bits) => palette.pack(width, bits, out),
        None => {
            for run in palette.indices.chunk_by(|a, b| a == b) {
                if let [single] = run {
                    out.push(*single);
                } else {
                    out.push(run[0] | RUN_LENGTH);
                    put_length(run.len(), out);
                }
            }
        }
    }
}

fn put_length(length: usize, out: &mut Vec<u8>) {
    out.resize(out.len() + (length - 1) / 255, 255);
    out.push(((length - 1) % 255) as u8);
}
