//! The guest's sound on a WebSocket of its own, so that it never waits behind a picture.
//!
//! Each message is an Opus packet or, for a browser that cannot decode those, plain 16-bit samples.
//! Both are stereo at 48 kHz.

use std::io;
use std::sync::Arc;

use axum::extract::ws::{Message, WebSocket};
use axum::extract::{Query, State, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::Response;
use log::debug;
use serde::Deserialize;
use tokio::time::sleep;
use virtgpud_viewer::limits::PING_AFTER;
use virtgpud_viewer::socket;

use super::Server;
use crate::sound::opus::Encoder;
use crate::sound::{Listener, TRAILING_SILENCE};

/// A page sends nothing but WebSocket's control frames.
const MAX_INCOMING_BYTES: usize = 125;

#[derive(Deserialize)]
pub struct Choice {
    #[serde(default)]
    opus: bool,
}

pub async fn serve(
    State(server): State<Arc<Server>>,
    Query(Choice { opus }): Query<Choice>,
    upgrade: WebSocketUpgrade,
) -> Result<Response, (StatusCode, String)> {
    let sound = server.guest.sound.as_ref();
    let listener = sound.ok_or((StatusCode::NOT_FOUND, "there is no sound card".into()))?.listen();
    let place = server.listeners.clone().try_acquire_owned();
    let place =
        place.map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "too many are listening".into()))?;
    let encoder = opus.then(Encoder::new).transpose();
    let encoder = encoder.map_err(|error| (StatusCode::NOT_IMPLEMENTED, error.to_string()))?;
    let upgrade = socket::limit(upgrade, MAX_INCOMING_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        if let Err(error) = play(socket, listener, encoder).await {
            debug!("a page's sound ended: {error}");
        }
        drop(place);
    }))
}

async fn play(
    mut socket: WebSocket,
    mut listener: Listener,
    mut encoder: Option<Encoder>,
) -> io::Result<()> {
    loop {
        let messages = tokio::select! {
            samples = listener.live() => match (&mut encoder, samples) {
                (Some(encoder), samples) => {
                    let packets = encoder.encode(samples.as_deref().unwrap_or(&TRAILING_SILENCE))?;
                    packets.into_iter().map(Message::binary).collect()
                }
                (None, Some(samples)) => vec![Message::binary(bytemuck::cast_slice::<_, u8>(&samples).to_vec())],
                (None, None) => Vec::new(),
            },
            incoming = socket.recv() => match incoming {
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => Vec::new(),
                _ => return Ok(()),
            },
            () = sleep(PING_AFTER) => vec![Message::Ping(Default::default())],
        };
        for message in messages {
            socket.send(message).await.map_err(io::Error::other)?;
        }
    }
}
