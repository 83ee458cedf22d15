//! The handshake: protocol versions, security types, and VNC Authentication.

use des::Des;
use des::cipher::{BlockCipherEncrypt, KeyInit};

// Security types.
pub const NONE: u8 = 1;
pub const VNC_AUTH: u8 = 2;
pub const VENCRYPT: u8 = 19;

// VeNCrypt's subtypes: TLS with a certificate, and then no login, VNC Authentication, or a user and
// a password.
pub const X509_NONE: u32 = 260;
pub const X509_VNC: u32 = 261;
pub const X509_PLAIN: u32 = 262;

/// The SecurityResult of a handshake that has succeeded.
pub const RESULT_OK: u32 = 0;

/// Answers the challenge of VNC Authentication. Only the first eight bytes of the password count.
pub fn vnc_response(password: &str, challenge: [u8; 16]) -> [u8; 16] {
    let mut key = [0; 8];
    for (key_byte, byte) in key.iter_mut().zip(password.bytes()) {
        // VNC's DES takes the bits of each byte in reverse.
        *key_byte = byte.reverse_bits();
    }
    let cipher = Des::new(&key.into());
    let mut response = challenge;
    for block in response.as_chunks_mut::<8>().0 {
        cipher.encrypt_block(block.into());
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_password_is_the_zero_key() {
        let zero_under_zero_key = 0x8ca6_4de9_c1b1_23a7_u64.to_be_bytes();
        assert_eq!(vnc_response("", [0; 16]), [zero_under_zero_key; 2].as_flattened());
    }

    #[test]
    fn only_eight_bytes_of_a_password_count() {
        let respond = |password| vnc_response(password, [7; 16]);
        assert_eq!(respond("12345678"), respond("123456789"));
        assert_ne!(respond("12345678"), respond("1234567a"));
    }
}
