//! Files that users hand us, read with a cap on their size.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::limits::MAX_TEXT_FILE_BYTES;

/// Reads a whole file. Fails if it has more than `limit` bytes.
pub fn read_bytes(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    read_all(File::open(path)?, limit)
}

/// Reads `source` to its end. Fails if it has more than `limit` bytes.
pub fn read_all(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::other(format!("it is too large; the limit is {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

/// Reads a small text file, in any form that [`decode_text`] takes.
pub fn read_text(path: &Path) -> io::Result<String> {
    decode_text(read_bytes(path, MAX_TEXT_FILE_BYTES)?)
}

/// Decodes UTF-8, or the UTF-16 with a byte order mark that Windows programs write. Every kind of
/// line ending becomes `\n`.
pub fn decode_text(bytes: Vec<u8>) -> io::Result<String> {
    // A byte order mark overrules the encoding that is named here.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(io::Error::other("it is not text; save it as UTF-8"));
    }
    // A file that was converted from one encoding to another may have a second mark.
    let text = text.trim_start_matches('\u{feff}');
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads the first line of a text file that is not blank, without its ending. The result is empty if
/// there is no such line.
pub fn read_line(path: &Path) -> io::Result<String> {
    let text = read_text(path)?;
    let line = text.lines().find(|line| !line.trim().is_empty());
    Ok(line.unwrap_or_default().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_may_have_any_marked_encoding_and_line_ending() {
        let marked = "\u{feff}é\r\n😀\rz\n";
        for bytes in [
            marked.trim_start_matches('\u{feff}').into(),
            marked.into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            assert_eq!(decode_text(bytes).unwrap(), "é\n😀\nz\n");
        }
    }

    #[test]
    fn what_is_not_text_is_refused() {
        let latin_1: &[u8] = b"caf\xe9";
        let lone_surrogate = b"\xff\xfe\x00\xd8";
        let half_a_unit = b"\xff\xfea\x00b";
        for bytes in [latin_1, lone_surrogate, half_a_unit] {
            assert!(decode_text(bytes.into()).is_err(), "{bytes:?}");
        }
    }
}
