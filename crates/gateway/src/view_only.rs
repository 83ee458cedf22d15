//! Keeping only those messages of a page's RFB connection that can do nothing to the machine.

use anyhow::{Result, ensure};
use virtgpud_rfb::client::{Limits, Message};

/// A page's side of the handshake: the version, the security type None, and the flag that shares the
/// screen. Any other handshake could shift what the server takes for the start of a message.
pub const GREETING: &[u8; 14] = b"RFB 003.008\n\x01\x01";
/// The page sends only one short clipboard message, to say that it wants no texts over RFB.
const LIMITS: Limits = Limits { cut_text_bytes: 4096, inflated_bytes: 0 };

/// Parses a page's bytes, however they are cut, and drops all input, clipboards and resizes.
#[derive(Default)]
pub struct ViewOnlyFilter {
    /// How many bytes of [`GREETING`] have arrived.
    greeted: usize,
    /// The start of a message that has not all arrived.
    pending: Vec<u8>,
}

/// What has passed the filter in one call.
pub struct Passed {
    /// The part of [`GREETING`] that has just arrived.
    pub greeting: &'static [u8],
    pub messages: Vec<Message>,
}

impl Passed {
    /// The bytes for the server. Each message is encoded anew, so the server cannot read anything
    /// in it that the filter has not seen.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.greeting.to_vec();
        bytes.extend(self.messages.iter().flat_map(Message::encode));
        bytes
    }
}

impl ViewOnlyFilter {
    /// Takes the page's next bytes. After an error, the connection must be closed.
    pub fn pass(&mut self, bytes: &[u8]) -> Result<Passed> {
        let awaited = &GREETING[self.greeted..];
        let greeting = &awaited[..awaited.len().min(bytes.len())];
        ensure!(bytes.starts_with(greeting), "it does not greet as the page does");
        self.greeted += greeting.len();

        self.pending.extend(&bytes[greeting.len()..]);
        let mut rest = &self.pending[..];
        let mut messages = Vec::new();
        while let Some(message) = Message::parse(&mut rest, LIMITS)? {
            if only_steers_the_picture(&message) {
                messages.push(message);
            }
        }
        self.pending.drain(..self.pending.len() - rest.len());
        Ok(Passed { greeting, messages })
    }
}

fn only_steers_the_picture(message: &Message) -> bool {
    matches!(
        message,
        Message::SetPixelFormat(_)
            | Message::SetEncodings(_)
            | Message::RequestUpdate { .. }
            | Message::Continuous(_)
            | Message::Fence { .. }
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn input_never_passes_however_it_is_cut(piece in 1..40usize) {
            let request = [3, 1, 0, 0, 0, 0, 0, 9, 0, 9];
            let fence = [248, 0, 0, 0, 0, 0, 0, 3, 2, 4, 1];
            let key = [4, 1, 0, 0, 0, 0, 0, 3];
            let qemu_key = [&[255, 0][..], &[3; 10]].concat();
            let click = [5, 1, 0, 3, 0, 3];
            let resize = [&[251, 0, 1, 0, 1, 0, 1, 0][..], &[3; 16]].concat();
            let text = [6, 0, 0, 0, 0, 0, 0, 2, 3, 3];
            let sound = [255, 1, 0, 0];
            let sent =
                [&GREETING[..], &key, &request, &click, &resize, &qemu_key, &text, &sound, &fence].concat();
            let mut filter = ViewOnlyFilter::default();
            let passed: Vec<u8> =
                sent.chunks(piece).flat_map(|bytes| filter.pass(bytes).unwrap().encode()).collect();
            prop_assert_eq!(passed, [&GREETING[..], &request, &fence].concat());
        }
    }

    #[test]
    fn an_older_version_is_refused() {
        assert!(ViewOnlyFilter::default().pass(b"RFB 003.003\n").is_err());
    }

    #[test]
    fn a_long_clipboard_is_refused_before_it_arrives() {
        let header = [6, 0, 0, 0, 0, 0, 16, 1];
        assert!(ViewOnlyFilter::default().pass(&[&GREETING[..], &header].concat()).is_err());
    }
}
