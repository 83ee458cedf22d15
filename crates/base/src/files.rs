//! Files that users hand us, read with a cap on their size.

use std::io::{self, Read};
use std::path::Path;

use crate::limits::MAX_TEXT_FILE_BYTES;

pub fn read_bytes(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    read_all(std::fs::File::open(path)?, limit)
}

pub fn read_all(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::other(format!("it is too large; the limit is {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

pub fn read_text(path: &Path) -> io::Result<String> {
    decode_text(read_bytes(path, MAX_TEXT_FILE_BYTES)?)
}

/// Takes UTF-8, or the UTF-16 that Windows programs write, with any kind of line ending.
pub fn decode_text(bytes: Vec<u8>) -> io::Result<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    let text = text.ok_or_else(|| io::Error::other("it is not text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The first line that is not blank, without its ending.
pub fn read_line(path: &Path) -> io::Result<String> {
    Ok(read_text(path)?.lines().find(|line| !line.trim().is_empty()).unwrap_or_default().to_owned())
}
