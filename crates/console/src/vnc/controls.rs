//! The reading half of a connection. Input goes straight to the guest, even while an update is
//! stuck on its way out; all else goes to the writing half.

use std::io;
use std::time::Instant;

use kbvm::Keysym;
use log::warn;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{mpsc, watch};
use virtgpud_control::AgentStatus;
use virtgpud_ipc::console::Paste;
use virtgpud_ipc::evdev::{KEY_LEFTALT, KEY_LEFTCTRL, KEY_M, KEY_RIGHTCTRL, KEY_V, Kind};
use virtgpud_rfb::SoundFormat;
use virtgpud_rfb::encoding::{EXTENDED_CLIPBOARD, POINTER_MODE, RELATIVE_POINTER};

use super::message::{self, Message};
use super::{Seat, Server};
use crate::agent::{Content, Giver, Presence};
use crate::input::{Buttons, Keyboard, Pointer, latin_twin};

/// In relative mode, a pointer message holds this plus the motion.
const NO_MOTION: i32 = 0x7fff;

pub enum Request {
    /// With the time when it came. It may wait for a long update, which is not the link's doing.
    Message(Message, Instant),
    RelativePointer(bool),
}

/// What a viewer wants apart from the picture.
#[derive(Clone, Copy, Default)]
pub struct Subscriptions {
    /// How long a text it takes without having asked. `None` without the extended clipboard.
    pub unasked_clipboard_bytes: Option<usize>,
    pub clipboard_requests: u64,
    /// `None` while it does not listen.
    pub sound: Option<SoundFormat>,
}

/// Ctrl, Alt and a letter.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hotkey {
    Paste,
    PointerMode,
}

struct Controls<'a> {
    server: &'a Server,
    head: usize,
    view_only: bool,
    keyboard: Keyboard,
    pointer: Pointer,
    /// The hotkey whose letter is down, and hidden from the guest.
    held_hotkey: Option<Hotkey>,
    /// The hotkey that has acted, if no other key has moved since. Some viewers repeat a held key by
    /// releasing and pressing it.
    spent_hotkey: Option<Hotkey>,
    clipboard: String,
    presence: Presence,
    subscriptions: watch::Sender<Subscriptions>,
    sound_format: SoundFormat,
    /// The viewer switches to relative motion when told to.
    has_pointer_modes: bool,
    is_relative: bool,
}

pub async fn run(
    server: &Server,
    viewer_id: u64,
    Seat { head, view_only }: Seat,
    mut stream: impl AsyncRead + Unpin,
    requests: mpsc::Sender<Request>,
    subscriptions: watch::Sender<Subscriptions>,
) -> io::Result<()> {
    let mut controls = Controls {
        server,
        head,
        view_only,
        keyboard: Keyboard::new(server.guest.input.clone()),
        pointer: Pointer::new(server.guest.input.clone()),
        held_hotkey: None,
        spent_hotkey: None,
        clipboard: String::new(),
        presence: server.guest.agent.note_presence(Giver::Viewer(viewer_id)),
        subscriptions,
        sound_format: SoundFormat::default(),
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
        while let Some(message) = message::parse(&mut rest)? {
            let was_relative = controls.is_relative;
            let message = controls.handle(message).map(|it| Request::Message(it, Instant::now()));
            let change = (controls.is_relative != was_relative)
                .then_some(Request::RelativePointer(!was_relative));
            for request in message.into_iter().chain(change) {
                requests.send(request).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            }
        }
        buffer.drain(..buffer.len() - rest.len());
        // A viewer that never stops sending must not keep the others waiting.
        tokio::task::yield_now().await;
    }
}

impl Controls<'_> {
    /// Returns the messages that are for the writing half.
    fn handle(&mut self, message: Message) -> Option<Message> {
        match message {
            Message::Key { .. } | Message::Pointer { .. } if self.view_only => {}
            Message::Clipboard(_) | Message::ClipboardOffer
                if self.view_only || !self.server.guest.agent.policy().allows_to_guest() => {}
            Message::Key { down, keysym, scancode } => self.key(down, keysym, scancode),
            Message::Pointer { buttons, x, y } if self.is_relative => {
                self.pointer.slide(
                    i32::from(x) - NO_MOTION,
                    i32::from(y) - NO_MOTION,
                    Buttons(buttons.into()),
                );
            }
            Message::Pointer { buttons, x, y } => {
                self.pointer.point(self.head, x.into(), y.into(), Buttons(buttons.into()))
            }
            Message::Clipboard(text) => self.take_clipboard(text),
            Message::ClipboardRequest => {
                self.subscriptions.send_modify(|it| it.clipboard_requests += 1)
            }
            Message::UnaskedClipboardBytes(bytes) => {
                self.subscriptions.send_modify(|it| it.unasked_clipboard_bytes = Some(bytes))
            }
            Message::SetSoundFormat(format) => {
                self.sound_format = format;
                self.subscriptions.send_modify(|it| it.sound = it.sound.and(Some(format)));
            }
            Message::EnableSound(is_on) => {
                self.subscriptions.send_modify(|it| it.sound = is_on.then_some(self.sound_format))
            }
            Message::SetEncodings(ref encodings) => {
                let is_extended = encodings.contains(&EXTENDED_CLIPBOARD);
                self.subscriptions.send_modify(|it| {
                    // Until it names a limit, such a viewer takes more than we ever send.
                    let limit = it.unasked_clipboard_bytes.unwrap_or(usize::MAX);
                    it.unasked_clipboard_bytes = is_extended.then_some(limit);
                });
                self.has_pointer_modes = encodings.contains(&POINTER_MODE);
                self.is_relative = encodings.contains(&RELATIVE_POINTER)
                    || (self.is_relative && self.has_pointer_modes);
                return Some(message);
            }
            _ => return Some(message),
        }
        None
    }

    fn take_clipboard(&mut self, text: String) {
        let (agent, content) = (&self.server.guest.agent, Content::text(&text));
        self.clipboard = text.trim_end_matches('\0').into();
        if agent.status() != AgentStatus::Off
            && !content.data.is_empty()
            && !agent.is_echo(&content)
        {
            // The policy has been checked.
            let _ = agent.offer(content, self.presence.giver);
        }
        if self.server.paste == Paste::Immediate && agent.status() != AgentStatus::Connected {
            self.paste();
        }
    }

    fn key(&mut self, down: bool, keysym: u32, scancode: u32) {
        let (key, keysym) = (virtgpud_ipc::evdev::from_scancode(scancode), Keysym(keysym));
        let hotkey = match (key, latin_twin(keysym)) {
            (Some(KEY_V), _) | (None, Some('v')) => Some(Hotkey::Paste),
            (Some(KEY_M), _) | (None, Some('m')) => Some(Hotkey::PointerMode),
            _ => None,
        };
        if hotkey.is_some_and(|hotkey| self.takes(hotkey, down)) {
            return;
        }
        self.spent_hotkey = None;
        match key {
            Some(key) => self.keyboard.key(key, down),
            None => self.keyboard.keysym(keysym, down),
        }
    }

    /// Acts on the letter of a hotkey, and returns whether it is kept from the guest.
    fn takes(&mut self, hotkey: Hotkey, down: bool) -> bool {
        if self.held_hotkey == Some(hotkey) {
            self.held_hotkey = down.then_some(hotkey);
            return true;
        }
        let is_possible = match hotkey {
            Hotkey::Paste => !self.clipboard.is_empty(),
            Hotkey::PointerMode => {
                self.has_pointer_modes && self.server.guest.input.is_listening(Kind::Mouse)
            }
        };
        let is_chord = self.keyboard.holds_any(&[KEY_LEFTCTRL, KEY_RIGHTCTRL])
            && self.keyboard.holds_any(&[KEY_LEFTALT]);
        if !(down && is_chord && is_possible) {
            return false;
        }
        self.held_hotkey = Some(hotkey);
        if self.spent_hotkey.replace(hotkey) != Some(hotkey) {
            match hotkey {
                Hotkey::Paste => self.paste(),
                Hotkey::PointerMode => self.is_relative = !self.is_relative,
            }
        }
        true
    }

    /// The text is typed to its end even if the viewer leaves.
    fn paste(&self) {
        let complain = |error| warn!("cannot paste: {error}");
        match self.server.guest.input.queue_text(&self.clipboard, None) {
            Ok(text) => drop(tokio::spawn(async move { text.run().await.map_err(complain) })),
            Err(error) => complain(error),
        }
    }
}
