//! Any bytes as one word of a POSIX shell.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

pub fn quote(word: impl AsRef<OsStr>) -> Vec<u8> {
    let word = word.as_ref().as_bytes();
    if !word.is_empty()
        && word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_./,:=+@%".contains(byte))
    {
        return word.to_vec();
    }
    let inside = word.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..]);
    [b"'", &inside[..], b"'"].concat()
}

pub fn line(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    words.into_iter().map(quote).collect::<Vec<_>>().join(&b' ')
}
