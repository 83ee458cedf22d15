//! Relaying one WebSocket between the web viewer's page and a backend.
//!
//! Bytes go through as they are, pings included, so the backend's check for a dead link spans the
//! whole way. Only the bytes from a watcher, a visitor who may not control the machine, are parsed,
//! so that their input can be dropped.

use anyhow::Result;
use futures_util::{FutureExt, SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, empty, join, sink, split};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use virtgpud_control::limits::MAX_TEXT_BYTES;

use crate::limits::RELAY_BYTES;
use crate::route::Route;
use crate::store::Right;
use crate::view_only::ViewOnlyFilter;

/// The size of the read buffer for a watcher's WebSocket. A watcher sends only a few short messages.
const WATCHER_BUFFER_BYTES: usize = 4096;

/// Relays in both directions until either side closes.
pub async fn run(
    page: impl AsyncRead + AsyncWrite,
    backend: impl AsyncRead + AsyncWrite,
    route: Route,
    right: Right,
) -> Result<()> {
    let (from_page, to_page) = split(page);
    let (from_backend, mut to_backend) = split(backend);
    let page_to_backend = async {
        match right {
            Right::Control => copy(from_page, &mut to_backend).await,
            Right::Watch => {
                let carries_rfb = route == Route::Pictures;
                let filter = carries_rfb.then(ViewOnlyFilter::default);
                copy_view_only(from_page, &mut to_backend, filter).await
            }
        }
    };
    let outcome = tokio::select! {
        outcome = page_to_backend => outcome,
        outcome = copy(from_backend, to_page) => outcome,
    };
    // Send TLS's close_notify, if that needs no waiting. Without it, the backend would warn of a
    // broken link.
    let _ = to_backend.shutdown().now_or_never();
    outcome
}

/// Copies bytes until `from` ends, and flushes after each read.
async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> Result<()> {
    let mut buffer = Vec::with_capacity(RELAY_BYTES);
    while from.read_buf(&mut buffer).await? > 0 {
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
    }
    Ok(())
}

/// Passes a watcher's pongs on to the backend, and those RFB messages that `filter` lets through.
/// Without a filter, only the pongs pass.
async fn copy_view_only(
    from_page: impl AsyncRead + Unpin,
    to_backend: impl AsyncWrite + Unpin,
    mut filter: Option<ViewOnlyFilter>,
) -> Result<()> {
    let config = WebSocketConfig::default()
        .read_buffer_size(WATCHER_BUFFER_BYTES)
        .max_message_size(Some(MAX_TEXT_BYTES))
        .max_frame_size(Some(MAX_TEXT_BYTES));
    // A `WebSocketStream` needs both directions. `run` copies the one from the backend to the page
    // itself, so `sink` and `empty` stand in for it.
    let read_only = join(from_page, sink());
    let write_only = join(empty(), to_backend);
    let mut page = WebSocketStream::from_raw_socket(read_only, Role::Server, Some(config)).await;
    let mut backend =
        WebSocketStream::from_raw_socket(write_only, Role::Client, Some(config)).await;
    while let Some(message) = page.next().await {
        match (message?, &mut filter) {
            (Message::Binary(bytes), Some(filter)) => {
                let bytes = filter.pass(&bytes)?.encode();
                if !bytes.is_empty() {
                    backend.send(Message::binary(bytes)).await?;
                }
            }
            (pong @ Message::Pong(_), _) => backend.send(pong).await?,
            (Message::Close(_), _) => break,
            _ => {}
        }
        // A page that never stops sending must not hold up the other connections on this thread.
        tokio::task::yield_now().await;
    }
    Ok(())
}
