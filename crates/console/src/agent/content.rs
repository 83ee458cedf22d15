//! What the clipboard carries.

use axum::body::Bytes;
use virtgpud_control::requests::ClipboardType;

use super::AgentError;

/// A text or a PNG. A text is UTF-8, and its lines end in a line feed alone.
#[derive(Clone, PartialEq, Eq)]
pub struct Content {
    pub kind: ClipboardType,
    pub data: Bytes,
}

impl Content {
    /// A text, with its line ends normalised. Trailing NULs are removed, since programs in C often
    /// send the one that ends their string.
    pub fn text(text: &str) -> Self {
        let text = text.trim_end_matches('\0');
        Self { kind: ClipboardType::Text, data: text.replace("\r\n", "\n").into() }
    }

    /// Takes what a user has sent: a PNG if it starts like one, and otherwise a text.
    pub fn parse(data: Bytes) -> Result<Self, AgentError> {
        match ClipboardType::of(&data) {
            kind @ ClipboardType::Png => Ok(Self { kind, data }),
            ClipboardType::Text => str::from_utf8(&data)
                .map(|text| Self::text(text.trim_start_matches('\u{feff}')))
                .map_err(|_| AgentError::BadInput("the clipboard takes UTF-8 text or a PNG")),
        }
    }

    /// Takes what the agent has sent. Empty data is how it refuses a request, and gives `None`.
    pub(super) fn from_guest(kind: ClipboardType, data: Vec<u8>) -> Option<Self> {
        (!data.is_empty()).then(|| match kind {
            ClipboardType::Text => Self::text(&String::from_utf8_lossy(&data)),
            ClipboardType::Png => Self { kind, data: data.into() },
        })
    }
}
