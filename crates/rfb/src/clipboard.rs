//! The body of a cut-text message, which is the same in both directions.
//!
//! A positive length is followed by plain text. A negative one marks the Extended Clipboard: a word
//! of flags, and then data that depends on them.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;

use crate::ParseError;
use crate::writer::Writer;

/// The Extended Clipboard's flags: the one format that we know, and the actions.
pub mod flag {
    pub const TEXT: u32 = 1;
    pub const CAPS: u32 = 1 << 24;
    pub const REQUEST: u32 = 1 << 25;
    pub const NOTIFY: u32 = 1 << 27;
    pub const PROVIDE: u32 = 1 << 28;
}

/// Decodes plain text. The protocol says Latin-1, but many viewers send UTF-8, and Latin-1 text is
/// hardly ever valid UTF-8.
pub fn decode_plain(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => bytes.iter().copied().map(char::from).collect(),
    }
}

/// Encodes a message of type `kind` with plain text. What Latin-1 lacks becomes a question mark.
pub fn encode_plain(kind: u8, text: &str) -> Vec<u8> {
    let latin_1: Vec<u8> =
        text.chars().map(|character| u8::try_from(character).unwrap_or(b'?')).collect();
    Writer::message(kind).padding(3).bytes_with_length(&latin_1).finish()
}

/// Encodes an Extended Clipboard message of type `kind`, about text.
pub fn encode_extended(kind: u8, actions: u32, data: &[u8]) -> Vec<u8> {
    let length = (size_of::<u32>() + data.len()) as i32;
    Writer::message(kind).padding(3).i32(-length).u32(actions | flag::TEXT).bytes(data).finish()
}

/// Encodes the capabilities of a peer that takes up to `unasked_bytes` of text without asking.
pub fn encode_caps(kind: u8, unasked_bytes: u32) -> Vec<u8> {
    let actions = flag::CAPS | flag::REQUEST | flag::NOTIFY | flag::PROVIDE;
    encode_extended(kind, actions, &unasked_bytes.to_be_bytes())
}

/// Makes the data of a Provide message: a length, the text with CRLF line ends, and a NUL.
pub fn deflate(text: &str) -> Vec<u8> {
    let text = text.replace('\n', "\r\n") + "\0";
    let plain = Writer::default().bytes_with_length(text.as_bytes()).finish();
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(&plain).and_then(|()| zlib.finish()).expect("writing to memory does not fail")
}

/// Reads the data of a Provide message. Returns `None`, without inflating the text, if that is
/// longer than `max_bytes`.
pub fn inflate(data: &[u8], max_bytes: usize) -> Result<Option<String>, ParseError> {
    if max_bytes == 0 {
        // Even the length is compressed, and a decoder costs far more than a short message.
        return Ok(None);
    }
    let mut zlib = ZlibDecoder::new(data);
    let mut read = |out: &mut [u8]| zlib.read_exact(out).map_err(|_| ParseError::CorruptClipboard);
    let mut length = [0; 4];
    read(&mut length)?;
    let length = u32::from_be_bytes(length) as usize;
    if length > max_bytes {
        return Ok(None);
    }
    let mut text = vec![0; length];
    read(&mut text)?;
    let text = text.strip_suffix(&[0]).unwrap_or(&text);
    Ok(Some(String::from_utf8_lossy(text).into_owned()))
}
