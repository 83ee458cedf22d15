//! Giving one viewer the texts that the guest copies.

use std::io;

use log::warn;
use tokio::sync::watch;
use tokio::time::sleep;
use virtgpud_control::requests::ClipboardType;
use virtgpud_rfb::server::Message;

use super::channels::{Outbox, Subscriptions};
use crate::agent::AgentError;
use crate::limits::{CLIPBOARD_GAP, MAX_CLIPBOARD_TEXT_BYTES};
use crate::session::Control;
use crate::stream::Streamer;

/// Tells the viewer of each text that the guest copies, and answers its requests. Returns at once if
/// `--clipboard` lets nothing out of the guest.
pub async fn run(
    control: &Control,
    streamer: &Streamer,
    mut subscriptions: watch::Receiver<Subscriptions>,
    outbox: &Outbox,
) -> io::Result<()> {
    if !control.can_fetch_clipboard() {
        return Ok(());
    }
    let mut copies = control.guest_copies();
    let mut answered = 0;
    loop {
        let is_asked = tokio::select! {
            () = copies.next_text() => false,
            _ = subscriptions.wait_for(|wanted| wanted.clipboard_requests > answered) => true,
        };
        let wanted = *subscriptions.borrow();
        let mut limit = wanted.unasked_clipboard_bytes;
        if is_asked {
            answered = wanted.clipboard_requests;
            limit = limit.map(|_| usize::MAX);
        }
        let text = if limit != Some(0) && copies.is_text() { fetch(control).await } else { None };
        // What another viewer has put on the clipboard during the fetch is not for this one.
        let text = text.filter(|_| copies.is_text());
        // A long text takes a while to compress.
        if let Some(message) = streamer.offload(move || message(text, limit, is_asked)).await? {
            outbox.send(message).await?;
        }
        sleep(CLIPBOARD_GAP).await;
    }
}

/// What to send a viewer that takes `limit` bytes of text now. That is `None` for a viewer without the
/// extended clipboard, which names no limit and cannot ask.
fn message(text: Option<String>, limit: Option<usize>, is_asked: bool) -> Option<Vec<u8>> {
    let Some(limit) = limit else { return Some(Message::Latin1Clipboard(&text?).encode()) };
    match text {
        Some(text) if length_on_wire(&text) <= limit => Some(Message::Clipboard(&text).encode()),
        // A request always gets an answer, even when there is no text.
        None if is_asked => Some(Message::Clipboard("").encode()),
        None if limit > 0 => None,
        // The viewer takes no unasked text of this length, so it is told that it may ask.
        _ => Some(Message::ClipboardOffer.encode()),
    }
}

/// The length of `text` in the extended clipboard, where each line end is two bytes, and a NUL follows.
fn length_on_wire(text: &str) -> usize {
    text.len() + text.matches('\n').count() + 1
}

/// The guest's text, if it has one that a viewer can get. Logs any other reason than that it has none.
async fn fetch(control: &Control) -> Option<String> {
    match control.fetch_clipboard(Some(ClipboardType::Text)).await {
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
