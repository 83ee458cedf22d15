//! Decoding ZRLE (RFC 6143, 7.7.6), one tile at a time.

use anyhow::{Context, Result, bail, ensure};
use flate2::{Decompress, FlushDecompress};
use tokio::io::{AsyncBufRead, AsyncBufReadExt};
use virtgpud_screen::{Rect, Size};

const TILE: Size = Size::new(64, 64);
/// Its kind, and a run of one for each pixel.
const MAX_TILE_BYTES: usize = 1 + 4 * 64 * 64;

/// One connection's zlib stream.
pub struct Zrle {
    zlib: Decompress,
    /// What has been unpacked and not yet used.
    plain: Vec<u8>,
    /// How much of this rectangle has yet to be read.
    unread: usize,
}

impl Default for Zrle {
    fn default() -> Self {
        Self {
            zlib: Decompress::new(true),
            plain: Vec::with_capacity(2 * MAX_TILE_BYTES),
            unread: 0,
        }
    }
}

impl Zrle {
    pub fn tiles(area: Rect) -> impl Iterator<Item = Rect> {
        Some(area).filter(|area| !area.is_empty()).into_iter().flat_map(|area| area.pieces(TILE))
    }

    pub fn begin(&mut self, length: u32) {
        self.unread = length as usize;
    }

    pub async fn next(
        &mut self,
        stream: &mut (impl AsyncBufRead + Unpin),
        size: Size,
    ) -> Result<Vec<u32>> {
        self.fill(stream).await?;
        let mut bytes = Bytes(&self.plain);
        let pixels = bytes.tile(size).context("its ZRLE is malformed")?;
        self.plain.drain(..self.plain.len() - bytes.0.len());
        Ok(pixels)
    }

    pub async fn end(&mut self, stream: &mut (impl AsyncBufRead + Unpin)) -> Result<()> {
        self.fill(stream).await?;
        ensure!(self.plain.is_empty(), "its ZRLE is longer than its rectangle");
        Ok(())
    }

    /// Unpacks enough for any tile, or else all that the rectangle has left.
    async fn fill(&mut self, stream: &mut (impl AsyncBufRead + Unpin)) -> Result<()> {
        while self.plain.len() < MAX_TILE_BYTES {
            let packed = if self.unread > 0 { stream.fill_buf().await? } else { &[] };
            let (before, had) = (self.zlib.total_in(), self.plain.len());
            let packed = &packed[..packed.len().min(self.unread)];
            self.zlib.decompress_vec(packed, &mut self.plain, FlushDecompress::None)?;
            let used = (self.zlib.total_in() - before) as usize;
            stream.consume(used);
            self.unread -= used;
            match (used, self.plain.len() - had, self.unread) {
                (0, 0, 0) => break,
                (0, 0, _) => bail!("its ZRLE is cut short"),
                _ => {}
            }
        }
        Ok(())
    }
}

struct Bytes<'a>(&'a [u8]);

impl Bytes<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn colours(&mut self, count: usize) -> Option<Vec<u32>> {
        (0..count).map(|_| self.colour()).collect()
    }

    fn colour(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes([self.byte()?, self.byte()?, self.byte()?, 0]))
    }

    fn run_length(&mut self) -> Option<usize> {
        let full = self.0.iter().position(|&byte| byte != 255)?;
        self.0 = &self.0[full..];
        Some(255 * full + usize::from(self.byte()?) + 1)
    }

    fn tile(&mut self, size: Size) -> Option<Vec<u32>> {
        let (kind, mut pixels) = (self.byte()?, Vec::with_capacity(size.area()));
        let palette = self.colours((kind & 127).into())?;
        match kind {
            0 => return self.colours(size.area()),
            1 => pixels.resize(size.area(), palette[0]),
            2..=16 => {
                // The kind is the size of the palette, which sets the bits of an index.
                let bits: u32 = match kind {
                    2 => 1,
                    3 | 4 => 2,
                    _ => 4,
                };
                for _ in 0..size.height {
                    let row = self.0.split_off(..(size.width * bits).div_ceil(8) as usize)?;
                    for bit in (0..size.width).map(|x| x * bits) {
                        let index = row[bit as usize / 8] << (bit % 8) >> (8 - bits);
                        pixels.push(*palette.get(usize::from(index))?);
                    }
                }
            }
            128 | 130.. => {
                while pixels.len() < size.area() {
                    let index = if kind == 128 { None } else { Some(self.byte()?) };
                    let colour = match index {
                        Some(index) => *palette.get(usize::from(index & 127))?,
                        None => self.colour()?,
                    };
                    let length =
                        if index.is_none_or(|index| index >= 128) { self.run_length()? } else { 1 };
                    pixels.resize(
                        Some(pixels.len() + length).filter(|&end| end <= size.area())?,
                        colour,
                    );
                }
            }
            _ => return None,
        }
        Some(pixels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_tile_is_decoded_or_refused() {
        let tile = |bytes: &[u8]| Bytes(bytes).tile(Size::new(3, 1));
        let palette = |count: u8| (1..=count).flat_map(|blue| [blue, 0, 0]).collect::<Vec<_>>();
        let with_palette =
            |kind, rest: &[u8]| tile(&[&[kind][..], &palette(kind & 127), rest].concat());
        assert_eq!(tile(&[0, 1, 2, 3, 0, 0, 0, 9, 0, 0]), Some(vec![0x030201, 0, 9]));
        assert_eq!(with_palette(1, &[]), Some(vec![1; 3]));
        assert_eq!(with_palette(2, &[0b1010_0000]), Some(vec![2, 1, 2]));
        assert_eq!(with_palette(3, &[0b1000_0100]), Some(vec![3, 1, 2]));
        assert_eq!(with_palette(5, &[0x40, 0x20]), Some(vec![5, 1, 3]));
        assert_eq!(tile(&[128, 7, 0, 0, 1, 8, 0, 0, 0]), Some(vec![7, 7, 8]));
        assert_eq!(with_palette(130, &[1, 128, 1]), Some(vec![2, 1, 1]));
        for (kind, rest) in
            [(3, &[0xff][..]), (130, &[128, 3]), (130, &[2]), (17, &[0; 9]), (129, &[0; 9])]
        {
            assert_eq!(with_palette(kind, rest), None);
        }
    }
}
