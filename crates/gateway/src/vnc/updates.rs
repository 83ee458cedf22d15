//! Reading what a VNC server sends. Its updates come out in small pieces, and all else is dropped.
//!
//! So a page gets no clipboard and no message that it does not know, and no size that the server
//! claims makes the gateway hold more than a tile or a cursor.

use anyhow::{Result, anyhow, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::mpsc;
use virtgpud_rfb::server::{Header, RectHeader, alpha_cursor};
use virtgpud_rfb::{encoding, rect_header, zrle};
use virtgpud_screen::limits::MODE_SIDE;
use virtgpud_screen::{Rect, Size};

use super::zrle::ZrleStream;
use crate::limits::RELAY_BYTES;

const MAX_CURSOR_SIDE: u32 = 512;
/// The size of a pixel in the format that the gateway asks for.
const PIXEL_BYTES: usize = 4;

/// A part of an update that is small enough to hold.
pub enum Piece {
    /// An update starts.
    Begin,
    /// Decoded pixels, as `0x00RRGGBB` with any top byte. The area lies within the screen.
    Pixels(Rect, Vec<u32>),
    /// A rectangle that the page can read as it is, or a further part of one.
    Coded(Vec<u8>),
    /// The screen has a new size.
    Size(Size),
    /// The update is complete.
    End,
}

/// Refuses a screen that is empty, or has more pixels than the largest mode.
///
/// The sides themselves are not limited, since monitors side by side are wider than any one.
pub fn check_size(size: Size) -> Result<()> {
    let largest = Size::new(*MODE_SIDE.end(), *MODE_SIDE.end());
    ensure!((1..=largest.area()).contains(&size.area()), "its screen has the size {size}");
    Ok(())
}

/// Reads the messages of a server whose screen starts at `size`, and sends its updates to `pieces`.
///
/// It ends only with an error: the server's, or that nobody takes the pieces any more.
pub async fn read(
    stream: impl AsyncRead + Unpin,
    size: Size,
    pieces: mpsc::Sender<Piece>,
) -> Result<()> {
    let stream = BufReader::with_capacity(RELAY_BYTES, stream);
    let mut reader = Reader { stream, size, pieces, zrle: ZrleStream::default() };
    loop {
        match reader.header().await? {
            Header::Update { rectangles } => reader.update(rectangles).await?,
            Header::Bell => {}
            Header::CutText { length } => reader.skip(length).await?,
        }
        tokio::task::coop::consume_budget().await;
    }
}

struct Reader<R> {
    stream: BufReader<R>,
    /// The present size of the screen.
    size: Size,
    pieces: mpsc::Sender<Piece>,
    zrle: ZrleStream,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    async fn header(&mut self) -> Result<Header> {
        let mut bytes = Vec::new();
        loop {
            self.copy_byte(&mut bytes).await?;
            if let Some(header) = Header::parse(&mut &bytes[..])? {
                return Ok(header);
            }
        }
    }

    async fn update(&mut self, rectangles: u16) -> Result<()> {
        self.emit(Piece::Begin).await?;
        for _ in 0..rectangles {
            let mut header = [0; 12];
            self.stream.read_exact(&mut header).await?;
            let RectHeader { area, encoding } = header.into();
            match encoding {
                encoding::LAST_RECT => break,
                encoding::DESKTOP_SIZE => {
                    check_size(area.size())?;
                    self.size = area.size();
                    self.emit(Piece::Size(self.size)).await?;
                }
                encoding::ALPHA_CURSOR | encoding::CURSOR => self.cursor(area, encoding).await?,
                _ => self.picture(area, encoding).await?,
            }
        }
        self.emit(Piece::End).await
    }

    /// Reads either kind of cursor, and emits it as one with alpha.
    async fn cursor(&mut self, area: Rect, encoding: i32) -> Result<()> {
        let size = area.size();
        ensure!(size.width.max(size.height) <= MAX_CURSOR_SIDE, "its cursor has the size {size}");
        let rgba = if encoding == encoding::ALPHA_CURSOR {
            ensure!(self.stream.read_i32().await? == encoding::RAW, "its cursor is compressed");
            self.take(PIXEL_BYTES * size.area()).await?
        } else {
            self.masked_cursor(size).await?
        };
        // The page takes a cursor that is one pixel wide for its own arrow, and cannot make an empty
        // one. So it is sent four clear pixels in place of either.
        let cursor = if size.width > 1 && size.height > 0 {
            alpha_cursor(area, &rgba)
        } else {
            alpha_cursor(Size::new(2, 2).rect(), &[0; 4 * PIXEL_BYTES])
        };
        self.emit(Piece::Coded(cursor)).await
    }

    /// Reads a cursor of pixels and a bit mask, which is all that wayvnc has. Returns it in RGBA.
    async fn masked_cursor(&mut self, size: Size) -> Result<Vec<u8>> {
        let width = size.width as usize;
        let mask_row_bytes = width.div_ceil(8);
        let pixels = self.take(PIXEL_BYTES * size.area()).await?;
        let mask = self.take(mask_row_bytes * size.height as usize).await?;
        let mut rgba = Vec::with_capacity(pixels.len());
        for (index, &[blue, green, red, _]) in pixels.as_chunks().0.iter().enumerate() {
            let x = index % width;
            let y = index / width;
            let is_shown = mask[y * mask_row_bytes + x / 8] & (0x80 >> (x % 8)) != 0;
            rgba.extend(if is_shown { [red, green, blue, 255] } else { [0; 4] });
        }
        Ok(rgba)
    }

    /// Reads a rectangle of the screen itself.
    async fn picture(&mut self, area: Rect, encoding: i32) -> Result<()> {
        const COPY_RECT_BYTES: usize = 4;
        ensure!(self.size.rect().contains(area), "it draws outside its screen");
        match encoding {
            encoding::COPY_RECT => self.relay(rect_header(area, encoding), COPY_RECT_BYTES).await,
            encoding::TIGHT => self.tight(area).await,
            encoding::RAW => self.raw(area).await,
            encoding::ZRLE => self.zrle(area).await,
            _ => bail!("it has used the encoding {encoding}, which was not asked for"),
        }
    }

    async fn raw(&mut self, area: Rect) -> Result<()> {
        if area.is_empty() {
            return Ok(());
        }
        let rows = (RELAY_BYTES as u32 / area.width).max(1);
        for band in area.pieces(Size::new(area.width, rows)) {
            let bytes = self.take(PIXEL_BYTES * band.area()).await?;
            let pixels = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
            self.emit(Piece::Pixels(band, pixels)).await?;
        }
        Ok(())
    }

    async fn zrle(&mut self, area: Rect) -> Result<()> {
        self.zrle.begin(self.stream.read_u32().await?);
        if !area.is_empty() {
            for tile in area.pieces(zrle::TILE) {
                let pixels = self.zrle.next_tile(&mut self.stream, tile.size()).await?;
                self.emit(Piece::Pixels(tile, pixels)).await?;
            }
        }
        self.zrle.end(&mut self.stream).await
    }

    /// Relays a Tight rectangle as it is, reading only as much of it as tells where it ends.
    async fn tight(&mut self, area: Rect) -> Result<()> {
        ensure!(!area.is_empty(), "it has sent an empty rectangle");
        let mut head = rect_header(area, encoding::TIGHT);
        let compression = self.copy_byte(&mut head).await? >> 4;
        let length = match compression {
            tight::FILL => tight::PIXEL_BYTES,
            tight::JPEG => self.compact_length(&mut head).await?,
            ..tight::FILL => match self.filtered_length(area, compression, &mut head).await? {
                short @ ..tight::MIN_COMPRESSED_BYTES => short,
                _ => self.compact_length(&mut head).await?,
            },
            _ => bail!("it has used Tight's compression {compression}"),
        };
        self.relay(head, length).await
    }

    /// Copies the filter and palette of Tight's basic compression to `head`. Returns the length of
    /// the data before it was compressed.
    async fn filtered_length(
        &mut self,
        area: Rect,
        compression: u8,
        head: &mut Vec<u8>,
    ) -> Result<usize> {
        let has_filter = compression & tight::EXPLICIT_FILTER != 0;
        let filter = if has_filter { self.copy_byte(head).await? } else { tight::COPY_FILTER };
        match filter {
            tight::COPY_FILTER | tight::GRADIENT_FILTER => Ok(tight::PIXEL_BYTES * area.area()),
            tight::PALETTE_FILTER => {
                let colours = usize::from(self.copy_byte(head).await?) + 1;
                head.extend(self.take(tight::PIXEL_BYTES * colours).await?);
                let row_bytes = if colours == 2 { area.width.div_ceil(8) } else { area.width };
                Ok((row_bytes * area.height) as usize)
            }
            _ => bail!("it has used Tight's filter {filter}"),
        }
    }

    /// Copies one of Tight's lengths to `head`, and returns it. The first two of its three bytes hold
    /// seven bits each, and a top bit that says whether another follows.
    async fn compact_length(&mut self, head: &mut Vec<u8>) -> Result<usize> {
        let mut length = 0;
        for shift in [0, 7] {
            let byte = self.copy_byte(head).await?;
            length |= usize::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Ok(length);
            }
        }
        Ok(length | (usize::from(self.copy_byte(head).await?) << 14))
    }

    /// Emits `head`, and after it the server's next `length` bytes, in pieces.
    async fn relay(&mut self, head: Vec<u8>, mut length: usize) -> Result<()> {
        let mut bytes = head;
        loop {
            let part = length.min(RELAY_BYTES);
            bytes.extend(self.take(part).await?);
            self.emit(Piece::Coded(std::mem::take(&mut bytes))).await?;
            length -= part;
            if length == 0 {
                return Ok(());
            }
        }
    }

    async fn emit(&mut self, piece: Piece) -> Result<()> {
        self.pieces.send(piece).await.map_err(|_| anyhow!("nobody is watching"))
    }

    /// Reads `length` bytes, which the caller must have bounded.
    async fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).await?;
        Ok(bytes)
    }

    async fn skip(&mut self, length: u32) -> Result<()> {
        let mut skipped = (&mut self.stream).take(length.into());
        tokio::io::copy(&mut skipped, &mut tokio::io::sink()).await?;
        Ok(())
    }

    /// Reads a byte, appends it to `out`, and returns it.
    async fn copy_byte(&mut self, out: &mut Vec<u8>) -> Result<u8> {
        let byte = self.stream.read_u8().await?;
        out.push(byte);
        Ok(byte)
    }
}

/// The numbers of the Tight encoding.
mod tight {
    // Kinds of compression, in the top half of a rectangle's first byte. Lower ones are basic.
    pub const FILL: u8 = 8;
    pub const JPEG: u8 = 9;
    /// The bit of a basic compression that says that a filter's number follows.
    pub const EXPLICIT_FILTER: u8 = 4;

    pub const COPY_FILTER: u8 = 0;
    pub const PALETTE_FILTER: u8 = 1;
    pub const GRADIENT_FILTER: u8 = 2;

    /// Tight sends each colour as three bytes.
    pub const PIXEL_BYTES: usize = 3;
    /// Shorter data is not compressed, and has no length before it.
    pub const MIN_COMPRESSED_BYTES: usize = 12;
}
