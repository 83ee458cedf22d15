//! Passing one viewer's keys, pointer and clipboard to the guest, and acting on our two hotkeys.

use kbvm::Keysym;
use log::warn;
use virtgpud_control::AgentStatus;
use virtgpud_ipc::evdev::{self, KEY_LEFTALT, KEY_LEFTCTRL, KEY_M, KEY_RIGHTCTRL, KEY_V, Kind};
use virtgpud_rfb::encoding::{POINTER_MODE, RELATIVE_POINTER};

use crate::agent::{ClipboardSource, Content, Presence};
use crate::input::{Buttons, Keyboard, Pointer, latin_twin};
use crate::session::{Control, Paster, Session, View};

/// In relative mode, each coordinate of a pointer message holds this plus the motion.
const NO_MOTION: i32 = 0x7fff;

/// What a viewer's pointer messages mean.
#[derive(Clone, Copy, Default)]
pub struct PointerMode {
    /// Whether they hold motions instead of positions.
    pub is_relative: bool,
    /// Whether the viewer changes its mode when we tell it to.
    is_switchable: bool,
}

impl PointerMode {
    /// Follows a new list of encodings, by which a viewer can itself turn relative mode on.
    pub fn set_encodings(&mut self, encodings: &[i32]) {
        self.is_switchable = encodings.contains(&POINTER_MODE);
        self.is_relative =
            encodings.contains(&RELATIVE_POINTER) || (self.is_relative && self.is_switchable);
    }
}

/// Each hotkey is Ctrl, Alt and a letter.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hotkey {
    /// V types the viewer's clipboard.
    Paste,
    /// M switches between an absolute and a relative pointer.
    PointerMode,
}

/// The input of a viewer that is not view-only. Dropping it releases all that the viewer holds down.
pub struct Controls {
    view: View,
    head: usize,
    keyboard: Keyboard,
    pointer: Pointer,
    /// `None` if the viewer may not paste.
    clipboard: Option<Clipboard>,
    /// The hotkey whose letter is down, and hidden from the guest.
    held_hotkey: Option<Hotkey>,
    /// The hotkey that has acted, if no other key has moved since. It does not act again, because some
    /// viewers repeat a held key by releasing and pressing it.
    spent_hotkey: Option<Hotkey>,
}

/// A viewer's clipboard, on its way into the guest.
struct Clipboard {
    paster: Paster,
    /// The last text that the viewer has sent.
    text: Content,
    /// Takes that text back from the guest when the viewer leaves.
    presence: Presence,
}

impl Controls {
    /// `control` is the right that `session` has been granted.
    pub fn new(control: &Control, session: &Session) -> Self {
        Self {
            view: control.view(),
            head: session.head(),
            keyboard: control.keyboard(),
            pointer: control.pointer(),
            clipboard: control.paster().ok().map(|paster| Clipboard::new(paster, session.id())),
            held_hotkey: None,
            spent_hotkey: None,
        }
    }

    /// Acts on a PointerEvent.
    pub fn pointer(&mut self, buttons: u8, x: u16, y: u16, mode: PointerMode) {
        let buttons = Buttons(buttons.into());
        if mode.is_relative {
            self.pointer.slide(i32::from(x) - NO_MOTION, i32::from(y) - NO_MOTION, buttons);
        } else {
            self.pointer.point(self.head, x.into(), y.into(), buttons);
        }
    }

    /// Whether [`Self::clipboard`] has any effect.
    pub fn takes_clipboard(&self) -> bool {
        self.clipboard.is_some()
    }

    /// Takes the text that is now on the viewer's clipboard.
    pub fn clipboard(&mut self, text: &str) {
        if let Some(clipboard) = &mut self.clipboard {
            clipboard.set(text);
        }
    }

    /// Acts on a KeyEvent. A known `scancode` is preferred to the `keysym`. A hotkey may change `mode`.
    pub fn key(&mut self, down: bool, keysym: u32, scancode: u32, mode: &mut PointerMode) {
        let key = evdev::from_scancode(scancode);
        let keysym = Keysym(keysym);
        let hotkey = match (key, latin_twin(keysym)) {
            (Some(KEY_V), _) | (None, Some('v')) => Some(Hotkey::Paste),
            (Some(KEY_M), _) | (None, Some('m')) => Some(Hotkey::PointerMode),
            _ => None,
        };
        if hotkey.is_some_and(|hotkey| self.intercept(hotkey, down, mode)) {
            return;
        }
        self.spent_hotkey = None;
        match key {
            Some(key) => self.keyboard.key(key, down),
            None => self.keyboard.keysym(keysym, down),
        }
    }

    /// Acts on the letter of a hotkey, and returns whether it is kept from the guest.
    fn intercept(&mut self, hotkey: Hotkey, down: bool, mode: &mut PointerMode) -> bool {
        if self.held_hotkey == Some(hotkey) {
            self.held_hotkey = down.then_some(hotkey);
            return true;
        }
        let pasteable = self.clipboard.as_ref().filter(|clipboard| !clipboard.text.data.is_empty());
        let is_possible = match hotkey {
            Hotkey::Paste => pasteable.is_some(),
            Hotkey::PointerMode => mode.is_switchable && self.view.has_input_device(Kind::Mouse),
        };
        let is_chord = self.keyboard.holds_any(&[KEY_LEFTCTRL, KEY_RIGHTCTRL])
            && self.keyboard.holds_any(&[KEY_LEFTALT]);
        if !(down && is_chord && is_possible) {
            return false;
        }
        self.held_hotkey = Some(hotkey);
        let is_repeat = self.spent_hotkey.replace(hotkey) == Some(hotkey);
        match (hotkey, pasteable) {
            (Hotkey::Paste, Some(clipboard)) if !is_repeat => clipboard.type_out(),
            (Hotkey::PointerMode, _) if !is_repeat => mode.is_relative = !mode.is_relative,
            _ => {}
        }
        true
    }
}

impl Clipboard {
    fn new(paster: Paster, viewer_id: u64) -> Self {
        let presence = paster.agent().note_presence(ClipboardSource::Viewer(viewer_id));
        Self { paster, text: Content::text(""), presence }
    }

    fn set(&mut self, text: &str) {
        self.text = Content::text(text);
        let agent = self.paster.agent();
        if agent.status() != AgentStatus::Off
            && !self.text.data.is_empty()
            && !agent.is_echo(&self.text)
        {
            // Only `--clipboard` could refuse it, and then there would be no `Paster`.
            let _ = agent.offer(self.text.clone(), self.presence.source);
        }
        if self.paster.types_at_once() {
            self.type_out();
        }
    }

    /// Starts typing the text. It is typed to its end even if the viewer leaves.
    fn type_out(&self) {
        let complain = |error| warn!("cannot paste: {error}");
        match self.paster.queue_text(&String::from_utf8_lossy(&self.text.data)) {
            Ok(typing) => drop(tokio::spawn(async move { typing.run().await.map_err(complain) })),
            Err(error) => complain(error),
        }
    }
}
