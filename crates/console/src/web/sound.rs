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
use crate::session::Rights;
use crate::sound::opus::Encoder;
use crate::sound::{Listener, Pair, TRAILING_SILENCE};

/// A page sends nothing but WebSocket's control frames, which are at most this long.
const MAX_INCOMING_BYTES: usize = 125;

#[derive(Deserialize)]
pub struct SoundQuery {
    /// Whether the browser can decode Opus.
    #[serde(default)]
    opus: bool,
}

/// `/sound`: plays the guest's sound to one page.
pub async fn serve(
    State(server): State<Arc<Server>>,
    Query(SoundQuery { opus }): Query<SoundQuery>,
    rights: Rights,
    upgrade: WebSocketUpgrade,
) -> Result<Response, (StatusCode, String)> {
    let Some(sound) = rights.view().sound() else {
        return Err((StatusCode::NOT_FOUND, "there is no sound card".into()));
    };
    let listener = sound.listen();
    let Ok(permit) = server.sound_listeners.clone().try_acquire_owned() else {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "too many are listening".into()));
    };
    let encoder = opus.then(Encoder::new).transpose();
    let encoder = encoder.map_err(|error| (StatusCode::NOT_IMPLEMENTED, error.to_string()))?;
    let upgrade = socket::limit(upgrade, MAX_INCOMING_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        if let Err(error) = play(socket, listener, encoder).await {
            debug!("a page's sound ended: {error}");
        }
        drop(permit);
    }))
}

/// Sends sound until the page hangs up or sends anything but a ping or a pong.
async fn play(
    mut socket: WebSocket,
    mut listener: Listener,
    mut encoder: Option<Encoder>,
) -> io::Result<()> {
    loop {
        let messages = tokio::select! {
            samples = listener.live() => to_messages(samples.as_deref(), encoder.as_mut())?,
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

/// The messages that carry `samples`, which are `None` when the guest has stopped playing.
fn to_messages(
    samples: Option<&[Pair]>,
    encoder: Option<&mut Encoder>,
) -> io::Result<Vec<Message>> {
    Ok(match (encoder, samples) {
        (Some(encoder), _) => {
            let packets = encoder.encode(samples.unwrap_or(&TRAILING_SILENCE))?;
            packets.into_iter().map(Message::binary).collect()
        }
        (None, Some(samples)) => {
            let bytes: &[u8] = bytemuck::cast_slice(samples);
            vec![Message::binary(bytes.to_vec())]
        }
        (None, None) => Vec::new(),
    })
}
