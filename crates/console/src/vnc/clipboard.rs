//! Giving one viewer the texts that the guest copies.

use std::io;

use log::warn;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use virtgpud_control::requests::ClipboardType;

use super::controls::Subscriptions;
use super::{Server, send, wire};
use crate::agent::AgentError;
use crate::limits::{CLIPBOARD_GAP, MAX_CLIPBOARD_TEXT_BYTES};

/// Returns at once for a viewer that gets none.
pub async fn run(
    server: &Server,
    mut subscriptions: watch::Receiver<Subscriptions>,
    out: &mpsc::Sender<Vec<u8>>,
) -> io::Result<()> {
    if !server.guest.agent.policy().allows_from_guest() {
        return Ok(());
    }
    let (mut copies, mut answered) = (server.guest.agent.guest_copies(), 0);
    loop {
        let is_asked = tokio::select! {
            () = copies.next_text() => false,
            _ = subscriptions.wait_for(|it| it.clipboard_requests > answered) => true,
        };
        let Subscriptions { unasked_clipboard_bytes, clipboard_requests, .. } =
            *subscriptions.borrow();
        answered = if is_asked { clipboard_requests } else { answered };
        let limit = unasked_clipboard_bytes.map(|limit| if is_asked { usize::MAX } else { limit });
        let text = if limit != Some(0) && copies.is_text() { fetch(server).await } else { None };
        // What another viewer has put there meanwhile is not for this one.
        let text = text.filter(|_| copies.is_text());
        let encode = move || match (limit, text) {
            (Some(limit), Some(text)) if length_on_wire(&text) <= limit => {
                Some(wire::clipboard_text(&text))
            }
            // A request always gets an answer, even when there is no text.
            (Some(_), None) if is_asked => Some(wire::clipboard_text("")),
            // The viewer takes no unasked text of this length, so it is told that it may ask.
            (Some(0), None) | (Some(_), Some(_)) => Some(wire::clipboard_notice()),
            // A viewer without the extended clipboard cannot ask, and names no limit.
            (None, Some(text)) => Some(wire::latin_1_text(&text)),
            _ => None,
        };
        if let Some(message) = server.workers.run(false, encode).await? {
            send(out, message).await?;
        }
        sleep(CLIPBOARD_GAP).await;
    }
}

/// Each line end becomes two bytes, and a NUL follows.
fn length_on_wire(text: &str) -> usize {
    text.len() + text.matches('\n').count() + 1
}

async fn fetch(server: &Server) -> Option<String> {
    match server.guest.agent.fetch(Some(ClipboardType::Text)).await {
        Ok(text) if text.data.len() <= MAX_CLIPBOARD_TEXT_BYTES => {
            return String::from_utf8(text.data.into()).ok();
        }
        Ok(_) => {
            warn!("the guest's clipboard is too long for a viewer; use `virtgpud clipboard get`")
        }
        Err(AgentError::Empty(_)) => {}
        Err(error) => warn!("cannot give a viewer the clipboard: {error}"),
    }
    None
}
