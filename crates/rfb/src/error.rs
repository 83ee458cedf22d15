//! The ways in which a peer can break the protocol.

use std::io;

/// Why a peer's bytes were refused. Nothing that follows them can be parsed.
///
/// In the messages, "it" is the peer, which the caller names.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("it sent the unknown message type {0}")]
    UnknownMessage(u8),
    #[error("it sent the unknown QEMU message {0}")]
    UnknownQemuMessage(u8),
    #[error("it sent the unknown audio message {0}")]
    UnknownAudioMessage(u16),
    #[error("its {field} has a size of {size}, and the limit is {limit}")]
    TooLong { field: &'static str, size: usize, limit: usize },
    #[error("its pixel format is impossible")]
    ImpossiblePixelFormat,
    #[error("it wants sound in format {sample_format}, with {channels} channels at {rate} Hz")]
    UnsupportedSoundFormat { sample_format: u8, channels: u8, rate: u32 },
    #[error("its clipboard message has no flags")]
    NoClipboardFlags,
    #[error("its clipboard data is corrupt")]
    CorruptClipboard,
}

impl From<ParseError> for io::Error {
    fn from(error: ParseError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}
