//! A page's microphone, on a WebSocket of its own. Each message is plain 16-bit samples, mono at 48 kHz.

use axum::extract::WebSocketUpgrade;
use axum::extract::ws::{Message, WebSocket};
use axum::http::StatusCode;
use axum::response::Response;
use tokio::time::{sleep, timeout};
use virtgpud_ipc::limits::MAX_VOICE_BYTES;
use virtgpud_viewer::limits::{PAGE_SILENCE, PING_AFTER};
use virtgpud_viewer::socket;

use crate::session::Control;
use crate::sound::Speaker;

/// `/microphone`: lets one page speak to the guest, until another does.
pub async fn serve(
    control: Control,
    upgrade: WebSocketUpgrade,
) -> Result<Response, (StatusCode, &'static str)> {
    let speaker =
        control.take_microphone().ok_or((StatusCode::NOT_FOUND, "there is no sound card"))?;
    Ok(socket::limit(upgrade, MAX_VOICE_BYTES).on_upgrade(|socket| listen(socket, speaker)))
}

async fn listen(mut socket: WebSocket, mut speaker: Speaker) {
    loop {
        let message = tokio::select! {
            biased;
            () = speaker.displaced() => return,
            message = socket.recv() => message,
            () = sleep(PING_AFTER) => {
                match timeout(PAGE_SILENCE, socket.send(Message::Ping(Default::default()))).await {
                    Ok(Ok(())) => continue,
                    _ => return,
                }
            }
        };
        match message {
            Some(Ok(Message::Binary(bytes))) => {
                speaker
                    .speak(bytes.as_chunks().0.iter().copied().map(i16::from_le_bytes).collect());
            }
            Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
            _ => return,
        }
        // A page that never stops sending must not keep the others waiting.
        tokio::task::yield_now().await;
    }
}
