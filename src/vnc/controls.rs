//! The reading half of a connection. Input goes straight to the guest, even while an update is
//! stuck on its way out; all else goes to the writing half.

use std::io;

use log::warn;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc;

use super::Server;
use super::message::Message;
use super::wire::{POINTER_MODE, RELATIVE_POINTER};
use crate::input::keys::{self, KEY_LEFTALT, KEY_LEFTCTRL, KEY_M, KEY_RIGHTCTRL, KEY_V};
use crate::input::{Buttons, Seat};

/// In relative mode, a pointer message holds this plus the motion.
const NO_MOTION: i32 = 0x7fff;

/// When a viewer's clipboard is typed into the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Paste {
    /// When its user presses Ctrl-Alt-V
    Hotkey,
    /// As soon as it arrives; most viewers send it whenever they get the focus
    Immediate,
}

pub enum Request {
    Message(Message),
    RelativePointer(bool),
}

struct Controls<'a> {
    server: &'a Server,
    head: usize,
    seat: Seat,
    clipboard: String,
    /// The viewer switches to relative motion when told to.
    has_pointer_modes: bool,
    is_relative: bool,
}

pub async fn run(
    server: &Server,
    head: usize,
    mut stream: impl AsyncRead + Unpin,
    requests: mpsc::Sender<Request>,
) -> io::Result<()> {
    let seat = Seat::new(server.input.clone());
    let mut controls = Controls {
        server,
        head,
        seat,
        clipboard: String::new(),
        has_pointer_modes: false,
        is_relative: false,
    };
    let mut buffer = Vec::new();
    loop {
        buffer.reserve(4096);
        if stream.read_buf(&mut buffer).await? == 0 {
            return Ok(());
        }
        let mut rest = &buffer[..];
        while let Some(message) = Message::parse(&mut rest)? {
            let was_relative = controls.is_relative;
            let message = controls.handle(message).map(Request::Message);
            let change = (controls.is_relative != was_relative)
                .then_some(Request::RelativePointer(!was_relative));
            for request in message.into_iter().chain(change) {
                requests.send(request).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            }
        }
        buffer.drain(..buffer.len() - rest.len());
    }
}

impl Controls<'_> {
    /// Returns the messages that are for the writing half.
    fn handle(&mut self, message: Message) -> Option<Message> {
        match message {
            Message::Key { .. }
            | Message::Pointer { .. }
            | Message::Clipboard(_)
            | Message::ClipboardOffer
                if self.server.view_only => {}
            Message::Key { down, keysym, scancode } => self.key(down, keysym, scancode),
            Message::Pointer { buttons, x, y } if self.is_relative => {
                self.seat.slide(
                    i32::from(x) - NO_MOTION,
                    i32::from(y) - NO_MOTION,
                    Buttons(buttons),
                );
            }
            Message::Pointer { buttons, x, y } => {
                self.seat.point(self.head, x.into(), y.into(), Buttons(buttons))
            }
            Message::Clipboard(text) => {
                self.clipboard = text;
                if self.server.paste == Paste::Immediate {
                    self.paste();
                }
            }
            Message::SetEncodings(ref encodings) => {
                self.has_pointer_modes = encodings.contains(&POINTER_MODE);
                self.is_relative = encodings.contains(&RELATIVE_POINTER)
                    || (self.is_relative && self.has_pointer_modes);
                return Some(message);
            }
            _ => return Some(message),
        }
        None
    }

    fn key(&mut self, down: bool, keysym: u32, scancode: u32) {
        let key = keys::from_scancode(scancode);
        let is_hotkey = down
            && self.seat.holds_any(&[KEY_LEFTCTRL, KEY_RIGHTCTRL])
            && self.seat.holds_any(&[KEY_LEFTALT]);
        let is = |code, letter: u8| {
            is_hotkey && key.map_or(keysym == u32::from(letter), |key| key == code)
        };
        if is(KEY_V, b'v') && !self.clipboard.is_empty() {
            self.paste();
        } else if is(KEY_M, b'm')
            && self.has_pointer_modes
            && self.server.input.mouse.is_listening()
        {
            self.is_relative = !self.is_relative;
        } else if let Some(key) = key {
            self.seat.key(key, down);
        } else {
            self.seat.keysym(keysym.into(), down);
        }
    }

    /// The text is typed to its end even if the viewer leaves.
    fn paste(&self) {
        let (input, text) = (self.server.input.clone(), self.clipboard.clone());
        tokio::spawn(async move {
            if let Err(error) = input.type_text(&text, None).await {
                warn!("cannot paste: {error}");
            }
        });
    }
}
