//! Inflating a server's ZRLE rectangles one tile at a time, so that none is ever held whole.

use anyhow::{Context, Result, bail, ensure};
use flate2::{Decompress, FlushDecompress};
use tokio::io::{AsyncBufRead, AsyncBufReadExt};
use virtgpud_rfb::zrle::{MAX_TILE_BYTES, decode_tile};
use virtgpud_screen::Size;

/// The zlib stream that all ZRLE rectangles of one connection share.
pub struct ZrleStream {
    zlib: Decompress,
    /// What has been inflated and not yet decoded. It never grows past its first capacity.
    inflated: Vec<u8>,
    /// How many compressed bytes of the present rectangle have yet to be read.
    unread: usize,
}

impl Default for ZrleStream {
    fn default() -> Self {
        let has_zlib_header = true;
        Self {
            zlib: Decompress::new(has_zlib_header),
            inflated: Vec::with_capacity(2 * MAX_TILE_BYTES),
            unread: 0,
        }
    }
}

impl ZrleStream {
    /// Starts a rectangle that has `length` compressed bytes.
    pub fn begin(&mut self, length: u32) {
        self.unread = length as usize;
    }

    /// Reads the rectangle's next tile, which has this size.
    pub async fn next_tile(
        &mut self,
        stream: &mut (impl AsyncBufRead + Unpin),
        size: Size,
    ) -> Result<Vec<u32>> {
        self.fill(stream).await?;
        let mut rest = &self.inflated[..];
        let pixels = decode_tile(&mut rest, size).context("its ZRLE is malformed")?;
        self.inflated.drain(..self.inflated.len() - rest.len());
        Ok(pixels)
    }

    /// Reads to the end of the rectangle, which must hold nothing after its last tile.
    pub async fn end(&mut self, stream: &mut (impl AsyncBufRead + Unpin)) -> Result<()> {
        self.fill(stream).await?;
        ensure!(self.inflated.is_empty(), "its ZRLE is longer than its rectangle");
        Ok(())
    }

    /// Inflates enough for any tile, or else all that the rectangle has left.
    async fn fill(&mut self, stream: &mut (impl AsyncBufRead + Unpin)) -> Result<()> {
        while self.inflated.len() < MAX_TILE_BYTES {
            let buffered = if self.unread > 0 { stream.fill_buf().await? } else { &[] };
            let compressed = &buffered[..buffered.len().min(self.unread)];
            let total_in_before = self.zlib.total_in();
            let length_before = self.inflated.len();
            self.zlib.decompress_vec(compressed, &mut self.inflated, FlushDecompress::None)?;
            let consumed = (self.zlib.total_in() - total_in_before) as usize;
            stream.consume(consumed);
            self.unread -= consumed;
            if consumed == 0 && self.inflated.len() == length_before {
                if self.unread > 0 {
                    bail!("its ZRLE is cut short");
                }
                break;
            }
        }
        Ok(())
    }
}
