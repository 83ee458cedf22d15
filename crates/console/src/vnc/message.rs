//! Parsing a viewer's messages within the console's limits.

use std::io;

use log::warn;
use virtgpud_rfb::client::Limits;
pub use virtgpud_rfb::client::Message;

use crate::limits::{MAX_CLIPBOARD_BYTES, MAX_CLIPBOARD_TEXT_BYTES};

const LIMITS: Limits =
    Limits { cut_text_bytes: MAX_CLIPBOARD_BYTES, inflated_bytes: MAX_CLIPBOARD_TEXT_BYTES };

/// Takes one message off the front of `bytes`, if it has all arrived.
///
/// A text that is too long counts as an empty clipboard, so that no older text is pasted for it.
pub fn parse(bytes: &mut &[u8]) -> io::Result<Option<Message>> {
    match Message::parse(bytes, LIMITS)? {
        Some(Message::ClipboardTooLong) => {
            warn!("a viewer's clipboard is too long; use `virtgpud clipboard set`");
            Ok(Some(Message::Clipboard(String::new())))
        }
        message => Ok(message),
    }
}
