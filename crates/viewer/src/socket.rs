//! Limiting a page's WebSockets, and turning one into the plain stream of bytes that RFB needs.

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use log::warn;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use virtgpud_net::{Peer, Stream};

use crate::limits::{
    MAX_WEBSOCKET_BACKLOG_BYTES, PING_AFTER, UPDATE_CHUNK_BYTES, WEBSOCKET_MESSAGE_BYTES,
};

/// Caps what the other end can make us hold: its messages, and our pongs if it never reads.
pub fn limit(upgrade: WebSocketUpgrade, message_bytes: usize) -> WebSocketUpgrade {
    upgrade
        .max_message_size(message_bytes)
        .max_frame_size(message_bytes)
        .max_write_buffer_size(MAX_WEBSOCKET_BACKLOG_BYTES)
}

/// Returns a stream of the WebSocket's bytes, and the future that moves them.
///
/// The stream works for as long as the future is polled. The future ends when either end closes.
pub fn bridge(websocket: WebSocket, peer: Peer) -> (Stream, impl Future<Output = ()>) {
    let (stream, far_end) = tokio::io::duplex(UPDATE_CHUNK_BYTES);
    let (sink, messages) = websocket.split();
    let (reader, writer) = tokio::io::split(far_end);
    let pump = async move {
        tokio::select! {
            () = copy_from_page(messages, writer, peer) => {}
            () = copy_to_page(reader, sink) => {}
        }
    };
    (Box::new(stream), pump)
}

async fn copy_from_page(
    mut messages: SplitStream<WebSocket>,
    mut writer: impl AsyncWrite + Unpin,
    peer: Peer,
) {
    while let Some(message) = messages.next().await {
        match message {
            Ok(Message::Binary(bytes)) => {
                if writer.write_all(&bytes).await.is_err() {
                    return;
                }
            }
            Ok(Message::Ping(_) | Message::Pong(_)) => {}
            Ok(Message::Close(_)) => return,
            Ok(Message::Text(_)) => {
                return warn!("closed the connection from {peer}: it sent text, not RFB");
            }
            Err(error) => return warn!("closed the connection from {peer}: {error}"),
        }
    }
}

/// Pings the page whenever there has been nothing to send for a while, to keep proxies from cutting it.
async fn copy_to_page(mut reader: impl AsyncRead + Unpin, mut sink: SplitSink<WebSocket, Message>) {
    let mut buffer = vec![0; WEBSOCKET_MESSAGE_BYTES];
    loop {
        let message = match timeout(PING_AFTER, reader.read(&mut buffer)).await {
            Ok(Ok(0) | Err(_)) => return,
            Ok(Ok(length)) => Message::binary(buffer[..length].to_vec()),
            Err(_elapsed) => Message::Ping(Default::default()),
        };
        if sink.send(message).await.is_err() {
            return;
        }
    }
}
