//! A page's RFB connection, fed from a VNC server.
//!
//! Tight goes through as it is, and plain pixels go as zlib. The gateway asks for the next update
//! when the page has room for it, which the page shows by echoing a fence after each.

use std::io::Write;

use anyhow::{Context, Result, bail};
use axum::extract::ws::WebSocket;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter, sink, split};
use tokio::sync::{Semaphore, mpsc};
use virtgpud_net::Peer;
use virtgpud_rfb::encoding::{
    ALPHA_CURSOR, COPY_RECT, CURSOR, DESKTOP_SIZE, EXTENDED_DESKTOP_SIZE, LAST_RECT, QUALITY_0,
    RAW, TIGHT, ZLIB, ZRLE,
};
use virtgpud_rfb::from_viewer::FENCE;
use virtgpud_rfb::{FENCE_REQUEST, VERSION, fence, rect_header};
use virtgpud_screen::{Rect, Size};
use virtgpud_viewer::socket;

use super::handshake::{Connection, send};
use super::input::{Input, Keys};
use super::updates::{self, PIXEL_FORMAT, Piece};
use crate::dial::in_time;
use crate::limits::{RELAY_BYTES, VNC_UPDATES_IN_FLIGHT};
use crate::sieve::{Part, Sieve};
use crate::store::Right;

/// Without a cursor among them, the server draws the pointer into the picture, as a watcher needs.
pub fn encodings(right: Right) -> Vec<i32> {
    let mut encodings = vec![TIGHT, ZRLE, COPY_RECT, RAW, QUALITY_0 + 7, DESKTOP_SIZE, LAST_RECT];
    if right == Right::Control {
        encodings.extend([ALPHA_CURSOR, CURSOR]);
    }
    encodings
}

pub async fn run(
    socket: WebSocket,
    peer: Peer,
    server: Connection,
    input: mpsc::Receiver<Input>,
) -> Result<()> {
    let (page, pump) = socket::bridge(socket, peer);
    let ((from_page, to_page), (from_server, to_server)) = (split(page), split(server.stream));
    let ((pieces, pieces_out), (pings, pings_out)) = (mpsc::channel(1), mpsc::channel(1));
    let ((requests, requests_out), room) =
        (mpsc::channel(1), Semaphore::new(VNC_UPDATES_IN_FLIGHT));
    let painter = Painter {
        page: BufWriter::with_capacity(RELAY_BYTES, to_page),
        zlib: ZlibEncoder::new(Vec::new(), Compression::fast()),
        size: server.size,
        is_whole: false,
    };
    tokio::select! {
        () = pump => Ok(()),
        outcome = updates::read(from_server, server.size, pieces) => outcome,
        outcome = painter.run(pieces_out, pings_out, requests) => outcome,
        outcome = listen(from_page, pings, &room) => outcome,
        outcome = ask(ToServer { stream: Box::new(to_server), keys: Keys::new(server.is_qemu) }, requests_out, input, &room) => outcome,
    }
}

/// Of all that the page says here, only its fences count.
async fn listen(
    mut page: impl AsyncRead + Unpin,
    pings: mpsc::Sender<()>,
    room: &Semaphore,
) -> Result<()> {
    let (mut sieve, mut buffer) = (Sieve::default(), [0; 1024]);
    while let length @ 1.. = page.read(&mut buffer).await? {
        for part in sieve.pass(&buffer[..length])? {
            let Part::Message(message) = part else { continue };
            match message[..] {
                // The page asks for an echo of its own fence.
                [FENCE, _, _, _, a, b, c, d, ..]
                    if u32::from_be_bytes([a, b, c, d]) & FENCE_REQUEST != 0 =>
                {
                    let _ = pings.try_send(());
                }
                // The page echoes our fence, so it has room for another update.
                [FENCE, ..] if room.available_permits() < VNC_UPDATES_IN_FLIGHT => {
                    room.add_permits(1)
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Writes to the server. It ends with the page's session.
async fn ask(
    mut server: ToServer,
    mut requests: mpsc::Receiver<Vec<u8>>,
    mut input: mpsc::Receiver<Input>,
    room: &Semaphore,
) -> Result<()> {
    let mut request = None;
    loop {
        let message = tokio::select! {
            next = requests.recv(), if request.is_none() => {
                request = Some(next.context("the page has gone")?);
                continue;
            }
            permit = room.acquire(), if request.is_some() => {
                permit?.forget();
                request.take().unwrap_or_default()
            }
            next = input.recv() => server.keys.encode(next.context("the session has ended")?),
        };
        send(&mut server.stream, &message).await?;
    }
}

/// However the connection ends, it leaves no key down. Not every server sees to that.
struct ToServer {
    stream: Box<dyn AsyncWrite + Send + Unpin>,
    keys: Keys,
}

impl Drop for ToServer {
    fn drop(&mut self) {
        let mut stream = std::mem::replace(&mut self.stream, Box::new(sink()));
        let releases = self.keys.release_all();
        tokio::spawn(in_time(async move { send(&mut stream, &releases).await }));
    }
}

struct Painter<W> {
    page: BufWriter<W>,
    zlib: ZlibEncoder<Vec<u8>>,
    size: Size,
    /// The whole picture at this size has been asked for.
    is_whole: bool,
}

impl<W: AsyncWrite + Unpin> Painter<W> {
    async fn run(
        mut self,
        mut pieces: mpsc::Receiver<Piece>,
        mut pings: mpsc::Receiver<()>,
        requests: mpsc::Sender<Vec<u8>>,
    ) -> Result<()> {
        // The page's side of the handshake never varies, so ours need not wait for it.
        // It offers one security type, None, and then reports success.
        let security = [1, 1, 0, 0, 0, 0];
        let size = [self.size.width, self.size.height].map(|side| (side as u16).to_be_bytes());
        let no_name = [0; 4];
        let greeting = [VERSION, &security[..], size.as_flattened(), &PIXEL_FORMAT, &no_name];
        self.page.write_all(&greeting.concat()).await?;
        loop {
            let is_incremental = std::mem::replace(&mut self.is_whole, true);
            requests.send(updates::request(self.size, is_incremental)).await?;
            loop {
                self.page.flush().await?;
                tokio::select! {
                    _ = pieces.recv() => break,
                    _ = pings.recv() => self.page.write_all(&fence(0, &[])).await?,
                }
            }
            self.update(&mut pieces).await?;
        }
    }

    /// From after [`Piece::Begin`] to the fence.
    async fn update(&mut self, pieces: &mut mpsc::Receiver<Piece>) -> Result<()> {
        // The header has the highest count of rectangles, since LAST_RECT ends the update.
        self.page.write_all(&[0, 0, 255, 255]).await?;
        loop {
            let bytes = match pieces.recv().await {
                Some(Piece::Coded(bytes)) => bytes,
                Some(Piece::Pixels(area, pixels)) => self.pack(area, &pixels)?,
                Some(Piece::Size(size)) => {
                    (self.size, self.is_whole) = (size, false);
                    [rect_header(size.rect(), EXTENDED_DESKTOP_SIZE), vec![0; 4]].concat()
                }
                Some(Piece::End) => break,
                Some(Piece::Begin) | None => bail!("an update is cut short"),
            };
            self.page.write_all(&bytes).await?;
        }
        Ok(self
            .page
            .write_all(
                &[rect_header(Rect::default(), LAST_RECT), fence(FENCE_REQUEST, &[])].concat(),
            )
            .await?)
    }

    fn pack(&mut self, area: Rect, pixels: &[u32]) -> Result<Vec<u8>> {
        self.zlib.write_all(
            &pixels.iter().flat_map(|pixel| (pixel & 0xff_ffff).to_le_bytes()).collect::<Vec<_>>(),
        )?;
        self.zlib.flush()?;
        let packed = std::mem::take(self.zlib.get_mut());
        Ok([&rect_header(area, ZLIB), &(packed.len() as u32).to_be_bytes()[..], &packed].concat())
    }
}
