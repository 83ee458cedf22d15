//! Making a thumbnail of a VNC server's screen.

use anyhow::{Result, bail};
use axum::body::Bytes;
use tokio::io::{AsyncWrite, split};
use tokio::sync::mpsc;
use tokio::time::timeout;
use virtgpud_rfb::client::Message;
use virtgpud_rfb::encoding::{RAW, ZRLE};
use virtgpud_screen::{Size, ThumbnailBuilder, png};

use super::handshake::{Connection, send};
use super::updates::{self, Piece};
use crate::limits::VNC_PART_DEADLINE;

/// The encodings that the gateway can decode by itself.
pub const ENCODINGS: [i32; 2] = [ZRLE, RAW];

/// Reads one whole picture from a server that was asked for [`ENCODINGS`]. Returns the size of its
/// screen, and the thumbnail as a PNG file.
pub async fn fetch(Connection { stream, size, .. }: Connection) -> Result<(Size, Bytes)> {
    let (from_server, to_server) = split(stream);
    let (sender, pieces) = mpsc::channel(1);
    let thumbnail = tokio::select! {
        Err(cause) = updates::read(from_server, size, sender) => return Err(cause),
        outcome = collect(to_server, pieces, size) => outcome?,
    };
    Ok((size, png::encode(&thumbnail.finish())?.into()))
}

/// Asks for updates until the whole screen has arrived. A server may answer with a part of its
/// screen, and keep the rest for the next requests.
async fn collect(
    mut server: impl AsyncWrite + Unpin,
    mut pieces: mpsc::Receiver<Piece>,
    size: Size,
) -> Result<ThumbnailBuilder> {
    let mut thumbnail = ThumbnailBuilder::new(size);
    let mut has_pixels = false;
    let request = |incremental| Message::RequestUpdate { incremental, area: size.rect() }.encode();
    send(&mut server, &request(false)).await?;
    loop {
        match pieces.recv().await {
            Some(Piece::Begin) => {}
            Some(Piece::Pixels(area, pixels)) => {
                thumbnail.add(area, &pixels);
                has_pixels = true;
            }
            Some(Piece::End) if thumbnail.is_complete() => return Ok(thumbnail),
            Some(Piece::End) => {
                send(&mut server, &request(has_pixels)).await?;
                // What no monitor shows may never come.
                if has_pixels && timeout(VNC_PART_DEADLINE, pieces.recv()).await.is_err() {
                    return Ok(thumbnail);
                }
            }
            _ => bail!("it has used an encoding that was not asked for"),
        }
    }
}
