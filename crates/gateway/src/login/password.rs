//! Users' names and passwords.

use anyhow::{Result, ensure};
use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};

use crate::limits::PASSWORD_LENGTH;

const MAX_NAME_BYTES: usize = 64;

/// Checks a user's name, and puts it in lower case. A name has no colon, so none can pass for a name
/// from a provider or a proxy.
pub fn parse_name(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_@".contains(&byte));
    match is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        true => Ok(name),
        false => Err(format!("a name has up to {MAX_NAME_BYTES} of a to z, digits and . - _ @")),
    }
}

/// Checks a new password, and hashes it with Argon2id at the crate's costs, which are OWASP's: 19 MiB
/// and two passes.
pub fn hash(password: &str) -> Result<String> {
    let (least, most) = PASSWORD_LENGTH.into_inner();
    ensure!(
        PASSWORD_LENGTH.contains(&password.chars().count()),
        "a password has from {least} to {most} characters"
    );
    ensure!(password.trim() == password, "the password begins or ends with a space; remove that");
    Ok(Argon2::default().hash_password(password.as_bytes())?.to_string())
}

/// Whether a password fits a hash. It takes as long without a hash, so that its time does not tell
/// which users exist.
pub(crate) fn is_right(password: &str, hash: Option<&str>) -> bool {
    match hash.and_then(|hash| PasswordHash::new(hash).ok()) {
        Some(hash) => Argon2::default().verify_password(password.as_bytes(), &hash).is_ok(),
        None => {
            let _ = std::hint::black_box(Argon2::default().hash_password(password.as_bytes()));
            false
        }
    }
}
