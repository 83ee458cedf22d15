//! Repeating text from an image or a registry in a message.

use crate::limits::MAX_QUOTED_CHARS;

/// Shortens `text`, and replaces what a terminal would take for a command.
pub fn quote(text: impl AsRef<[u8]>) -> String {
    let text = String::from_utf8_lossy(text.as_ref());
    let printable = text.chars().map(|it| if it.is_control() { '?' } else { it });
    let mut quoted: String = printable.take(MAX_QUOTED_CHARS).collect();
    if text.chars().nth(MAX_QUOTED_CHARS).is_some() {
        quoted.push_str("...");
    }
    quoted
}
