//! Reading what a VNC server sends. Its updates come out in small pieces, and all else is dropped.
//!
//! So a page gets no clipboard and no message that it does not know, and no size that the server
//! claims makes the gateway hold more than a tile or a cursor.

use anyhow::{Result, anyhow, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::mpsc;
use virtgpud_rfb::from_viewer::UPDATE_REQUEST;
use virtgpud_rfb::{encoding, rect_header};
use virtgpud_screen::limits::MODE_SIDE;
use virtgpud_screen::{Rect, Size};

use super::zrle::Zrle;
use crate::limits::RELAY_BYTES;

/// `0x00RRGGBB`, with the lowest byte first.
pub const PIXEL_FORMAT: [u8; 16] = [32, 24, 0, 1, 0, 255, 0, 255, 0, 255, 16, 8, 0, 0, 0, 0];
const MAX_CURSOR_SIDE: u32 = 512;

pub enum Piece {
    Begin,
    Pixels(Rect, Vec<u32>),
    /// A rectangle that the page can read as it is, or a further part of one.
    Coded(Vec<u8>),
    Size(Size),
    End,
}

/// Several monitors side by side may be wider than any one.
pub fn checked_size(width: u16, height: u16) -> Result<Size> {
    let size = Size::new(width.into(), height.into());
    ensure!(
        (1..=(*MODE_SIDE.end() as usize).pow(2)).contains(&size.area()),
        "its screen has the size {size}"
    );
    Ok(size)
}

pub fn request(size: Size, is_incremental: bool) -> Vec<u8> {
    [&[UPDATE_REQUEST, is_incremental.into()], &rect_header(size.rect(), 0)[..8]].concat()
}

/// Ends only with an error: the server's, or that nobody takes `pieces` any more.
pub async fn read(
    stream: impl AsyncRead + Unpin,
    size: Size,
    pieces: mpsc::Sender<Piece>,
) -> Result<()> {
    let stream = BufReader::with_capacity(RELAY_BYTES, stream);
    let mut reader = Reader { stream, size, pieces, zrle: Zrle::default() };
    loop {
        match reader.stream.read_u8().await? {
            0 => reader.update().await?,
            // The bell.
            2 => {}
            // The clipboard, which is skipped. Its length follows three bytes of padding.
            3 => {
                let mut start = [0; 7];
                reader.stream.read_exact(&mut start).await?;
                let [_, _, _, length @ ..] = start;
                let length = u64::from(u32::from_be_bytes(length));
                tokio::io::copy(&mut (&mut reader.stream).take(length), &mut tokio::io::sink())
                    .await?;
            }
            kind => bail!("it has sent the unknown message {kind}"),
        }
        tokio::task::coop::consume_budget().await;
    }
}

struct Reader<R> {
    stream: BufReader<R>,
    size: Size,
    pieces: mpsc::Sender<Piece>,
    zrle: Zrle,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    async fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).await?;
        Ok(bytes)
    }

    async fn give(&mut self, piece: Piece) -> Result<()> {
        self.pieces.send(piece).await.map_err(|_| anyhow!("nobody is watching"))
    }

    /// Gives `start`, and then so many of the server's bytes.
    async fn pass(&mut self, mut start: Vec<u8>, mut length: usize) -> Result<()> {
        loop {
            let part = length.min(RELAY_BYTES);
            start.extend(self.take(part).await?);
            self.give(Piece::Coded(std::mem::take(&mut start))).await?;
            length -= part;
            if length == 0 {
                return Ok(());
            }
        }
    }

    async fn update(&mut self) -> Result<()> {
        self.stream.read_u8().await?;
        self.give(Piece::Begin).await?;
        for _ in 0..self.stream.read_u16().await? {
            let mut sides = [0; 4];
            for side in &mut sides {
                *side = self.stream.read_u16().await?;
            }
            let [x, y, width, height] = sides.map(u32::from);
            let area = Rect::new(x, y, width, height);
            match self.stream.read_i32().await? {
                encoding::LAST_RECT => break,
                encoding::DESKTOP_SIZE => {
                    self.size = checked_size(sides[2], sides[3])?;
                    self.give(Piece::Size(self.size)).await?;
                }
                kind @ (encoding::ALPHA_CURSOR | encoding::CURSOR) => {
                    self.cursor(area, kind).await?
                }
                kind => self.picture(area, kind).await?,
            }
        }
        self.give(Piece::End).await
    }

    async fn cursor(&mut self, area: Rect, kind: i32) -> Result<()> {
        ensure!(
            area.width.max(area.height) <= MAX_CURSOR_SIDE,
            "its cursor has the size {}",
            area.size()
        );
        let pixels = if kind == encoding::ALPHA_CURSOR {
            ensure!(self.stream.read_i32().await? == encoding::RAW, "its cursor is compressed");
            self.take(4 * area.area()).await?
        } else {
            self.masked_cursor(area.size()).await?
        };
        // The page takes a cursor that is one pixel wide for its own arrow, and cannot make an empty one.
        let hidden = Size::new(2, 2).rect();
        let (area, pixels) =
            if area.width > 1 && area.height > 0 { (area, pixels) } else { (hidden, vec![0; 16]) };
        self.give(Piece::Coded(
            [rect_header(area, encoding::ALPHA_CURSOR), vec![0; 4], pixels].concat(),
        ))
        .await
    }

    /// Reads a cursor of pixels and a bit mask, which is all that wayvnc has. Returns it in RGBA.
    async fn masked_cursor(&mut self, size: Size) -> Result<Vec<u8>> {
        let width = size.width as usize;
        let pixels = self.take(4 * size.area()).await?;
        let mask = self.take(width.div_ceil(8) * size.height as usize).await?;
        let colour = |(index, &[blue, green, red, _]): (usize, &[u8; 4])| {
            let (x, y) = (index % width, index / width);
            let is_shown = mask[y * width.div_ceil(8) + x / 8] << (x % 8) & 0x80 != 0;
            if is_shown { [red, green, blue, 255] } else { [0; 4] }
        };
        Ok(pixels.as_chunks().0.iter().enumerate().flat_map(colour).collect())
    }

    async fn picture(&mut self, area: Rect, kind: i32) -> Result<()> {
        ensure!(
            area.right() <= self.size.width && area.bottom() <= self.size.height,
            "it draws outside its screen"
        );
        match kind {
            encoding::COPY_RECT => self.pass(rect_header(area, kind), 4).await,
            encoding::TIGHT => self.tight(area).await,
            encoding::RAW if area.is_empty() => Ok(()),
            encoding::RAW => {
                let rows = (RELAY_BYTES as u32 / area.width).max(1);
                for band in area.pieces(Size::new(area.width, rows)) {
                    let pixels = self.take(4 * band.area()).await?;
                    let pixels = pixels.as_chunks().0.iter().copied().map(u32::from_le_bytes);
                    self.give(Piece::Pixels(band, pixels.collect())).await?;
                }
                Ok(())
            }
            encoding::ZRLE => {
                self.zrle.begin(self.stream.read_u32().await?);
                for tile in Zrle::tiles(area) {
                    let pixels = self.zrle.next(&mut self.stream, tile.size()).await?;
                    self.give(Piece::Pixels(tile, pixels)).await?;
                }
                self.zrle.end(&mut self.stream).await
            }
            _ => bail!("it has used the encoding {kind}, which was not asked for"),
        }
    }

    /// Finds the end of a Tight rectangle, without unpacking it.
    async fn tight(&mut self, area: Rect) -> Result<()> {
        const FILL: u8 = 8;
        const JPEG: u8 = 9;
        const HAS_FILTER: u8 = 4;
        const PALETTE: u8 = 1;
        const GRADIENT: u8 = 2;
        /// Less than this is not compressed, and has no length before it.
        const LEAST_PACKED: usize = 12;
        ensure!(!area.is_empty(), "it has sent an empty rectangle");
        let mut start = rect_header(area, encoding::TIGHT);
        let plain_length = match self.copy_byte(&mut start).await? >> 4 {
            // Tight sends each colour as three bytes.
            FILL => 3,
            // A JPEG always has a length before it, as compressed data has.
            JPEG => usize::MAX,
            kind @ ..FILL => {
                const NO_FILTER: u8 = 0;
                let has_filter = kind & HAS_FILTER != 0;
                let filter = if has_filter { self.copy_byte(&mut start).await? } else { NO_FILTER };
                match filter {
                    NO_FILTER | GRADIENT => 3 * area.area(),
                    PALETTE => {
                        let colours = usize::from(self.copy_byte(&mut start).await?) + 1;
                        start.extend(self.take(3 * colours).await?);
                        let row = if colours == 2 { area.width.div_ceil(8) } else { area.width };
                        (row * area.height) as usize
                    }
                    filter => bail!("it has used Tight's filter {filter}"),
                }
            }
            kind => bail!("it has used Tight's compression {kind}"),
        };
        if plain_length < LEAST_PACKED {
            return self.pass(start, plain_length).await;
        }
        let mut length = 0;
        for shift in [0, 7, 14] {
            let byte = self.copy_byte(&mut start).await?;
            length |= usize::from(if shift == 14 { byte } else { byte & 127 }) << shift;
            if byte < 128 {
                break;
            }
        }
        self.pass(start, length).await
    }

    async fn copy_byte(&mut self, out: &mut Vec<u8>) -> Result<u8> {
        Ok(self.stream.read_u8().await.inspect(|&byte| out.push(byte))?)
    }
}
