//! Quoting for a POSIX shell.
//!
//! People read and edit these lines, so `=` and `,` stay bare. The `shlex` crate quotes both, and
//! with them nearly every option of QEMU and of the backend.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Turns any bytes into one word of a shell, in single quotes if they need any.
pub fn quote(word: impl AsRef<OsStr>) -> Vec<u8> {
    let word = word.as_ref().as_bytes();
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_./,:=+@%".contains(byte);
    if !word.is_empty() && word.iter().all(is_plain) {
        return word.to_vec();
    }
    let mut quoted = vec![b'\''];
    for &byte in word {
        match byte {
            b'\'' => quoted.extend(br"'\''"),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'\'');
    quoted
}

/// Quotes each of `words`, and joins them with spaces.
pub fn line(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    words.into_iter().map(quote).collect::<Vec<_>>().join(&b' ')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_need_quotes_get_them() {
        let words = ["-device", "a,b=/c", "", "it's $HOME"];
        assert_eq!(line(words), br"-device a,b=/c '' 'it'\''s $HOME'");
    }
}
