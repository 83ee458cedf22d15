//! Tokens and VNC passwords.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail};
use subtle::ConstantTimeEq;

use crate::files::read_line;
use crate::limits::MIN_TOKEN_LENGTH;

/// Makes a token of 128 random bits, in hexadecimal.
pub fn new_token() -> io::Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(io::Error::other)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(random)))
}

/// Makes a random password of eight characters, the most that VNC allows. That is 46 bits, since it
/// uses no character that can be misread for another.
pub fn new_vnc_password() -> io::Result<String> {
    const CHARACTERS: &[u8] = b"23456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnpqrstuvwxyz";
    let pick = |_| {
        let random = getrandom::u64().map_err(io::Error::other)?;
        Ok(char::from(CHARACTERS[(random % CHARACTERS.len() as u64) as usize]))
    };
    (0..8).map(pick).collect()
}

/// Compares a guess with a secret, in a time that does not reveal where they differ.
pub fn is_same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

/// Reads a password from the first line of a file that is not blank.
pub fn read_password(path: &Path) -> Result<String> {
    let text = read_line(path)
        .with_context(|| format!("cannot read a password from {}", path.display()))?;
    if text.is_empty() {
        bail!("{} is empty; write the password in it", path.display());
    }
    Ok(text)
}

/// Reads a token from a file. It must be hard to guess, and safe to put in a URL.
pub fn read_token(path: &Path) -> Result<String> {
    let line =
        read_line(path).with_context(|| format!("cannot read a token from {}", path.display()))?;
    let token = line.trim();
    if token.len() < MIN_TOKEN_LENGTH
        || !token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    {
        bail!(
            "{} must hold {MIN_TOKEN_LENGTH} or more letters, digits, - or _; `openssl rand -hex 16` makes some",
            path.display()
        );
    }
    Ok(token.into())
}
