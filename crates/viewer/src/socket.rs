//! What WebSockets need: limits, and for RFB a plain stream of bytes.

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use futures_util::{SinkExt, StreamExt};
use log::warn;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use virtgpud_net::{Peer, Stream};

use crate::limits::{
    MAX_WEBSOCKET_BACKLOG_BYTES, PING_AFTER, UPDATE_CHUNK_BYTES, WEBSOCKET_MESSAGE_BYTES,
};

/// Caps what the other end can make us hold, which includes the pongs for one that never reads.
pub fn limit(upgrade: WebSocketUpgrade, message_bytes: usize) -> WebSocketUpgrade {
    upgrade
        .max_message_size(message_bytes)
        .max_frame_size(message_bytes)
        .max_write_buffer_size(MAX_WEBSOCKET_BACKLOG_BYTES)
}

/// The stream works for as long as the future is polled, which ends when either end closes.
pub fn bridge(websocket: WebSocket, peer: Peer) -> (Stream, impl Future<Output = ()>) {
    let (theirs, ours) = tokio::io::duplex(UPDATE_CHUNK_BYTES);
    let ((mut sink, mut messages), (mut reader, mut writer)) =
        (websocket.split(), tokio::io::split(ours));
    let inward = async move {
        while let Some(message) = messages.next().await {
            match message {
                Ok(Message::Binary(bytes)) if writer.write_all(&bytes).await.is_err() => break,
                Ok(Message::Text(_)) => {
                    return warn!("closed the connection from {peer}: it sent text, not RFB");
                }
                Ok(Message::Close(_)) => break,
                Ok(_) => {}
                Err(error) => return warn!("closed the connection from {peer}: {error}"),
            }
        }
    };
    let outward = async move {
        let mut buffer = vec![0; WEBSOCKET_MESSAGE_BYTES];
        loop {
            let message = match timeout(PING_AFTER, reader.read(&mut buffer)).await {
                Ok(Ok(length @ 1..)) => Message::binary(buffer[..length].to_vec()),
                Ok(_) => break,
                Err(_) => Message::Ping(Default::default()),
            };
            if sink.send(message).await.is_err() {
                break;
            }
        }
    };
    let pump = async {
        tokio::select! {
            () = inward => {}
            () = outward => {}
        }
    };
    (Box::new(theirs), pump)
}
