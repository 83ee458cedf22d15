//! Relaying a VNC server's screen to the web viewer's page.
//!
//! The gateway is an RFB client to the server, and an RFB server to the page. Rectangles in the Tight
//! encoding go through as they are, and plain pixels go in the Zlib encoding.
//!
//! Flow control is by credits. Each request to the server for an update costs one. The gateway sends
//! the page an RFB fence after each update, and gets the credit back when the page echoes that fence.

use std::io::Write;

use anyhow::{Context, Result, bail};
use axum::extract::ws::WebSocket;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter, sink, split};
use tokio::sync::{Semaphore, mpsc};
use virtgpud_net::Peer;
use virtgpud_rfb::encoding::{
    ALPHA_CURSOR, COPY_RECT, CURSOR, DESKTOP_SIZE, LAST_RECT, QUALITY_0, RAW, TIGHT, ZLIB, ZRLE,
};
use virtgpud_rfb::server::{self, Rectangle, SizeNews};
use virtgpud_rfb::{FENCE_REQUEST, VERSION, client, rect_header, security};
use virtgpud_screen::{RGB_MASK, Rect, Size};
use virtgpud_viewer::socket;

use super::handshake::{Connection, send};
use super::input::{Input, InputEncoder};
use super::updates::{self, Piece};
use crate::dial::in_time;
use crate::limits::{RELAY_BYTES, VNC_UPDATES_IN_FLIGHT};
use crate::store::Right;
use crate::view_only::ViewOnlyFilter;

/// The quality level of the server's JPEG, from 0 to 9.
const JPEG_QUALITY: i32 = 7;

/// The encodings to ask a server for, on behalf of a visitor with this right.
///
/// A visitor who may only watch gets no cursor encoding, so that the server draws the pointer into
/// the picture.
pub fn encodings(right: Right) -> Vec<i32> {
    let quality = QUALITY_0 + JPEG_QUALITY;
    let mut encodings = vec![TIGHT, ZRLE, COPY_RECT, RAW, quality, DESKTOP_SIZE, LAST_RECT];
    if right == Right::Control {
        encodings.extend([ALPHA_CURSOR, CURSOR]);
    }
    encodings
}

/// Relays the server's screen to the page at `socket`, and `input` to the server, until the page or
/// the server disconnects, or `input` ends.
pub async fn run(
    socket: WebSocket,
    peer: Peer,
    server: Connection,
    input: mpsc::Receiver<Input>,
) -> Result<()> {
    let (page, pump) = socket::bridge(socket, peer);
    let (from_page, to_page) = split(page);
    let (from_server, to_server) = split(server.stream);
    // The server's updates, from `updates::read` to `page_writer`.
    let (piece_sender, pieces) = mpsc::channel(1);
    // The fences that the page sends as pings, from `read_page` to `page_writer`.
    let (ping_sender, pings) = mpsc::channel(1);
    // Encoded requests for an update, from `page_writer` to `server_writer`.
    let (request_sender, requests) = mpsc::channel(1);
    // One permit for each further update that the page has room for.
    let credits = Semaphore::new(VNC_UPDATES_IN_FLIGHT);
    let page_writer = PageWriter {
        page: BufWriter::with_capacity(RELAY_BYTES, to_page),
        zlib: ZlibEncoder::new(Vec::new(), Compression::fast()),
        size: server.size,
        has_requested_full_update: false,
    };
    let server_writer =
        ServerWriter { stream: Box::new(to_server), encoder: InputEncoder::new(server.is_qemu) };
    tokio::select! {
        () = pump => Ok(()),
        outcome = updates::read(from_server, server.size, piece_sender) => outcome,
        outcome = page_writer.run(pieces, pings, request_sender) => outcome,
        outcome = read_page(from_page, ping_sender, &credits) => outcome,
        outcome = server_writer.run(requests, input, &credits) => outcome,
    }
}

/// Reads the page's RFB messages, and acts only on the fences. The page's keys and pointer do not
/// come this way, but over its other WebSocket, the session.
async fn read_page(
    mut page: impl AsyncRead + Unpin,
    pings: mpsc::Sender<()>,
    credits: &Semaphore,
) -> Result<()> {
    let mut filter = ViewOnlyFilter::default();
    let mut buffer = [0; 1024];
    loop {
        let length = page.read(&mut buffer).await?;
        if length == 0 {
            return Ok(());
        }
        for message in filter.pass(&buffer[..length])?.messages {
            let client::Message::Fence { flags, .. } = message else { continue };
            if flags & FENCE_REQUEST != 0 {
                // The page pings us with a fence of its own. If an earlier ping is still queued, the
                // answer to that one serves for both.
                let _ = pings.try_send(());
            } else if credits.available_permits() < VNC_UPDATES_IN_FLIGHT {
                // The page echoes our fence, so it has room for another update.
                credits.add_permits(1);
            }
        }
    }
}

/// The writing half of the connection to the server.
///
/// Dropping it releases the keys and buttons that are down, which not every server does by itself.
struct ServerWriter {
    stream: Box<dyn AsyncWrite + Send + Unpin>,
    encoder: InputEncoder,
}

impl ServerWriter {
    /// Sends input at once, but holds each request for an update until there is a credit for it.
    async fn run(
        mut self,
        mut requests: mpsc::Receiver<Vec<u8>>,
        mut input: mpsc::Receiver<Input>,
        credits: &Semaphore,
    ) -> Result<()> {
        let mut held_request = None;
        loop {
            let message = tokio::select! {
                request = requests.recv(), if held_request.is_none() => {
                    held_request = Some(request.context("the page has gone")?);
                    continue;
                }
                permit = credits.acquire(), if held_request.is_some() => {
                    // The credit is spent. `read_page` adds a new one at the page's echo.
                    permit?.forget();
                    held_request.take().unwrap_or_default()
                }
                event = input.recv() => {
                    let event = event.context("the session has ended")?;
                    self.encoder.encode(event)
                }
            };
            send(&mut self.stream, &message).await?;
        }
    }
}

impl Drop for ServerWriter {
    fn drop(&mut self) {
        // `drop` cannot await, so the stream moves to a task that sends the releases.
        let mut stream = std::mem::replace(&mut self.stream, Box::new(sink()));
        let releases = self.encoder.release_all();
        tokio::spawn(in_time(async move { send(&mut stream, &releases).await }));
    }
}

/// The writing half of the page's RFB connection.
struct PageWriter<W> {
    page: BufWriter<W>,
    /// The stream that all Zlib rectangles share.
    zlib: ZlibEncoder<Vec<u8>>,
    /// The present size of the server's screen.
    size: Size,
    /// Whether the whole screen has been requested at this size. Further requests are incremental.
    has_requested_full_update: bool,
}

impl<W: AsyncWrite + Unpin> PageWriter<W> {
    /// Requests one update after another from the server, and writes each to the page. Between
    /// updates, it answers the page's pings.
    async fn run(
        mut self,
        mut pieces: mpsc::Receiver<Piece>,
        mut pings: mpsc::Receiver<()>,
        requests: mpsc::Sender<Vec<u8>>,
    ) -> Result<()> {
        self.write_handshake().await?;
        let pong = server::Message::Fence { flags: 0, payload: &[] }.encode();
        loop {
            let incremental = self.has_requested_full_update;
            self.has_requested_full_update = true;
            let request = client::Message::RequestUpdate { incremental, area: self.size.rect() };
            requests.send(request.encode()).await?;
            // Wait for the update's first piece, which is `Piece::Begin`.
            loop {
                self.page.flush().await?;
                tokio::select! {
                    _begin = pieces.recv() => break,
                    _ = pings.recv() => self.write(&pong).await?,
                }
            }
            self.write_update(&mut pieces).await?;
        }
    }

    /// Writes our whole side of the handshake. The page's side never varies, so we need not wait.
    async fn write_handshake(&mut self) -> Result<()> {
        let security_type_count = 1;
        self.write(VERSION).await?;
        self.write(&[security_type_count, security::NONE]).await?;
        self.write(&security::RESULT_OK.to_be_bytes()).await?;
        self.write(&server::Message::Init { size: self.size, name: "" }.encode()).await
    }

    /// Writes the update whose [`Piece::Begin`] has just been taken, and a fence after it.
    async fn write_update(&mut self, pieces: &mut mpsc::Receiver<Piece>) -> Result<()> {
        // The number of rectangles is not known yet, so `Rectangle::Last` ends the update.
        self.write(&server::Message::UpdateHeader { rectangles: u16::MAX }.encode()).await?;
        loop {
            let bytes = match pieces.recv().await {
                Some(Piece::Coded(bytes)) => bytes,
                Some(Piece::Pixels(area, pixels)) => self.zlib_rectangle(area, &pixels)?,
                Some(Piece::Size(size)) => {
                    self.size = size;
                    self.has_requested_full_update = false;
                    Rectangle::ExtendedDesktopSize(size, SizeNews::Current).encode()
                }
                Some(Piece::End) => break,
                Some(Piece::Begin) | None => bail!("an update is cut short"),
            };
            self.write(&bytes).await?;
        }
        self.write(&Rectangle::Last.encode()).await?;
        self.write(&server::Message::Fence { flags: FENCE_REQUEST, payload: &[] }.encode()).await
    }

    /// Encodes `pixels` as a rectangle in the Zlib encoding, with its header.
    fn zlib_rectangle(&mut self, area: Rect, pixels: &[u32]) -> Result<Vec<u8>> {
        let plain: Vec<u8> =
            pixels.iter().flat_map(|pixel| (pixel & RGB_MASK).to_le_bytes()).collect();
        self.zlib.write_all(&plain)?;
        self.zlib.flush()?;
        let compressed = std::mem::take(self.zlib.get_mut());
        let length = (compressed.len() as u32).to_be_bytes();
        Ok([&rect_header(area, ZLIB), &length[..], &compressed].concat())
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.page.write_all(bytes).await?)
    }
}
