//! The reading half of a connection. Input goes straight to the guest, even while an update is
//! stuck on its way out. What needs an answer goes to the writing half.

use std::io;
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{mpsc, watch};
use virtgpud_rfb::SoundFormat;
use virtgpud_rfb::encoding::EXTENDED_CLIPBOARD;

use super::channels::{Request, Subscriptions};
use super::controls::{Controls, PointerMode};
use super::message::{self, Message};
use crate::session::Session;

/// The least that each read has room for.
const READ_BYTES: usize = 4096;

struct Reader {
    /// `None` for a view-only viewer, whose input is dropped.
    controls: Option<Controls>,
    pointer_mode: PointerMode,
    subscriptions: watch::Sender<Subscriptions>,
    /// The format in which the viewer will get sound once it turns that on.
    sound_format: SoundFormat,
}

/// Reads the viewer's messages until it hangs up or breaks the protocol.
pub async fn run(
    session: &Session,
    mut stream: impl AsyncRead + Unpin,
    writer: mpsc::Sender<Request>,
    subscriptions: watch::Sender<Subscriptions>,
) -> io::Result<()> {
    let mut reader = Reader {
        controls: session.rights.control().ok().map(|control| Controls::new(control, session)),
        pointer_mode: PointerMode::default(),
        subscriptions,
        sound_format: SoundFormat::default(),
    };
    let forward = async |request| writer.send(request).await.map_err(|_| io::ErrorKind::BrokenPipe);
    let mut buffer = Vec::new();
    loop {
        buffer.reserve(READ_BYTES);
        if stream.read_buf(&mut buffer).await? == 0 {
            return Ok(());
        }
        let mut rest = &buffer[..];
        while let Some(message) = message::parse(&mut rest)? {
            let was_relative = reader.pointer_mode.is_relative;
            if let Some(message) = reader.handle(message) {
                forward(Request::Message(message, Instant::now())).await?;
            }
            if reader.pointer_mode.is_relative != was_relative {
                forward(Request::RelativePointer(reader.pointer_mode.is_relative)).await?;
            }
        }
        buffer.drain(..buffer.len() - rest.len());
        // A viewer that never stops sending must not keep the others waiting.
        tokio::task::yield_now().await;
    }
}

impl Reader {
    /// Acts on a message, and returns it if the writing half must see it.
    fn handle(&mut self, message: Message) -> Option<Message> {
        match message {
            Message::Key { down, keysym, scancode } => {
                self.controls.as_mut()?.key(down, keysym, scancode, &mut self.pointer_mode);
            }
            Message::Pointer { buttons, x, y } => {
                self.controls.as_mut()?.pointer(buttons, x, y, self.pointer_mode);
            }
            Message::Clipboard(text) => self.controls.as_mut()?.clipboard(&text),
            // The writing half answers an offer by asking for the text.
            Message::ClipboardOffer => {
                return self.controls.as_ref()?.takes_clipboard().then_some(message);
            }
            Message::ClipboardRequest => {
                self.subscriptions.send_modify(|wanted| wanted.clipboard_requests += 1);
            }
            Message::UnaskedClipboardBytes(limit) => {
                self.subscriptions
                    .send_modify(|wanted| wanted.unasked_clipboard_bytes = Some(limit));
            }
            Message::SetSoundFormat(format) => {
                self.sound_format = format;
                let is_on = self.subscriptions.borrow().sound.is_some();
                self.set_sound(is_on);
            }
            Message::EnableSound(is_on) => self.set_sound(is_on),
            Message::SetEncodings(ref encodings) => {
                self.set_encodings(encodings);
                return Some(message);
            }
            _ => return Some(message),
        }
        None
    }

    fn set_sound(&self, is_on: bool) {
        self.subscriptions.send_modify(|wanted| wanted.sound = is_on.then_some(self.sound_format));
    }

    fn set_encodings(&mut self, encodings: &[i32]) {
        let is_extended = encodings.contains(&EXTENDED_CLIPBOARD);
        self.subscriptions.send_modify(|wanted| {
            // Until it names a limit, a viewer with the extended clipboard takes more than we ever send.
            let limit = wanted.unasked_clipboard_bytes.unwrap_or(usize::MAX);
            wanted.unasked_clipboard_bytes = is_extended.then_some(limit);
        });
        self.pointer_mode.set_encodings(encodings);
    }
}
