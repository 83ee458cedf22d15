//! Passing one WebSocket on between a page and a backend.
//!
//! Bytes go through as they are, pings included, so the backend's check for a dead link spans the
//! whole way. Only what a watcher sends is taken apart.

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

/// A watcher sends only a few short messages.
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
    let inward = async {
        match right {
            Right::Control => copy(from_page, &mut to_backend).await,
            Right::Watch => {
                sift(
                    from_page,
                    &mut to_backend,
                    (route == Route::Pictures).then(ViewOnlyFilter::default),
                )
                .await
            }
        }
    };
    let outcome = tokio::select! {
        outcome = inward => outcome,
        outcome = copy(from_backend, to_page) => outcome,
    };
    // Without TLS's close_notify, the backend would warn of a broken link.
    let _ = to_backend.shutdown().now_or_never();
    outcome
}

async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> Result<()> {
    let mut buffer = Vec::with_capacity(RELAY_BYTES);
    while from.read_buf(&mut buffer).await? > 0 {
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
    }
    Ok(())
}

/// Passes on the answers to pings, and what the filter lets through. Without one, that is nothing.
async fn sift(
    from: impl AsyncRead + Unpin,
    to: impl AsyncWrite + Unpin,
    mut filter: Option<ViewOnlyFilter>,
) -> Result<()> {
    let config = WebSocketConfig::default().read_buffer_size(WATCHER_BUFFER_BYTES);
    let config =
        Some(config.max_message_size(Some(MAX_TEXT_BYTES)).max_frame_size(Some(MAX_TEXT_BYTES)));
    let mut page = WebSocketStream::from_raw_socket(join(from, sink()), Role::Server, config).await;
    let mut backend =
        WebSocketStream::from_raw_socket(join(empty(), to), Role::Client, config).await;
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
        // A page that never stops sending must not keep the others waiting.
        tokio::task::yield_now().await;
    }
    Ok(())
}
