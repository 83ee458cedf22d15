//! Where the messages of a page's RFB connection begin and end.

use std::io;

use virtgpud_rfb::from_viewer::*;

/// The version, the security type None, and the flag that shares the screen.
pub const GREETING: &[u8; 14] = b"RFB 003.008\n\x01\x01";
/// The messages that only steer the picture, and so may pass.
const HARMLESS: [u8; 5] =
    [SET_PIXEL_FORMAT, SET_ENCODINGS, UPDATE_REQUEST, CONTINUOUS_UPDATES, FENCE];
/// The page sends only one short clipboard message, to say that it wants no texts over RFB.
const MAX_CLIPBOARD_BYTES: usize = 4096;

/// Cuts a viewer's bytes into messages, and keeps only those that can do nothing to the machine.
#[derive(Default)]
pub struct Sieve {
    bytes: Vec<u8>,
    /// How much of [`GREETING`] has come. Any other would shift what the server takes for a message.
    greeted: usize,
}

pub enum Part {
    /// The bytes of the greeting that have just come.
    Greeting(Vec<u8>),
    /// About the picture: its format, when it is wanted, or a fence.
    Message(Vec<u8>),
}

impl Sieve {
    pub fn pass(&mut self, mut bytes: &[u8]) -> io::Result<Vec<Part>> {
        let mut parts = Vec::new();
        let due = &GREETING[self.greeted..];
        if let Some(greeting @ [_, ..]) = bytes.split_off(..due.len().min(bytes.len())) {
            if !due.starts_with(greeting) {
                return Err(io::Error::other("it does not greet as the page does"));
            }
            self.greeted += greeting.len();
            parts.push(Part::Greeting(greeting.into()));
        }
        self.bytes.extend(bytes);
        let mut rest = &self.bytes[..];
        while let Some(message) = length(rest)?.and_then(|length| rest.split_off(..length)) {
            if HARMLESS.contains(&message[0]) {
                parts.push(Part::Message(message.into()));
            }
        }
        self.bytes.drain(..self.bytes.len() - rest.len());
        Ok(parts)
    }
}

/// The length of the first message, once enough of it has come to tell.
fn length(bytes: &[u8]) -> io::Result<Option<usize>> {
    Ok(Some(match *bytes {
        [SET_PIXEL_FORMAT, ..] => 20,
        [SET_ENCODINGS, _, high, low, ..] => 4 + 4 * usize::from(u16::from_be_bytes([high, low])),
        [UPDATE_REQUEST | CONTINUOUS_UPDATES, ..] => 10,
        [KEY_EVENT, ..] => 8,
        [POINTER_EVENT, ..] => 6,
        [CUT_TEXT, _, _, _, a, b, c, d, ..] => {
            match i32::from_be_bytes([a, b, c, d]).unsigned_abs() as usize {
                length @ ..=MAX_CLIPBOARD_BYTES => 8 + length,
                _ => return Err(io::Error::other("it has sent a clipboard")),
            }
        }
        [FENCE, _, _, _, _, _, _, _, payload, ..] => 9 + usize::from(payload),
        [SET_DESKTOP_SIZE, _, _, _, _, _, screens, ..] => 8 + 16 * usize::from(screens),
        [QEMU, QEMU_KEY_EVENT, ..] => 12,
        [] | [SET_ENCODINGS | CUT_TEXT | FENCE | SET_DESKTOP_SIZE, ..] | [QEMU] => return Ok(None),
        [kind, ..] => {
            return Err(io::Error::other(format!("it has sent the unknown message {kind}")));
        }
    }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn input_never_passes_however_it_is_cut(piece in 1..40usize) {
            let request = [3, 1, 0, 0, 0, 0, 0, 9, 0, 9];
            let fence = [FENCE, 0, 0, 0, 0, 0, 0, 3, 2, 4, 1];
            let (key, click) = ([4, 1, 0, 0, 0, 0, 0, 3], [5, 1, 0, 3, 0, 3]);
            let resize = [&[251, 0, 1, 0, 1, 0, 1, 0][..], &[3; 16]].concat();
            let text = [6, 0, 0, 0, 0, 0, 0, 2, 3, 3];
            let sent = [&GREETING[..], &key, &request, &click, &resize, &[255, 0], &[3; 10], &text, &fence].concat();
            let mut sieve = Sieve::default();
            let parts = sent.chunks(piece).flat_map(|bytes| sieve.pass(bytes).unwrap());
            let passed: Vec<u8> = parts.flat_map(|(Part::Greeting(bytes) | Part::Message(bytes))| bytes).collect();
            prop_assert_eq!(passed, [&GREETING[..], &request, &fence].concat());
        }
    }

    #[test]
    fn an_older_version_is_refused() {
        assert!(Sieve::default().pass(b"RFB 003.003\n").is_err());
    }
}
