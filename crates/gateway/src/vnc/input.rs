//! Turning a page's keys and pointer into RFB messages.
//!
//! A VNC server takes a key by its meaning, which is its keysym. QEMU's server is the exception: it
//! is the keyboard of a guest that has its own layout. So it is sent each key's scancode too, and
//! where there is none, the Shift that a US keyboard needs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kbvm::{Keysym, syms};
use virtgpud_rfb::client::Message;

/// One thing that the user of a page does.
pub enum Input {
    Key {
        scancode: u32,
        down: bool,
        /// What the browser's keyboard layout makes of the key.
        character: Option<char>,
    },
    /// Characters, each of which is pressed and released.
    Text(String),
    Pointer {
        x: u16,
        y: u16,
        buttons: u8,
    },
}

/// The keysyms of keys that come without a character, as runs of consecutive scancodes.
///
/// The keypad is listed as it is without Num Lock, and X, C and V are for the page's menus. Caps
/// Lock and Num Lock are left out, since a character has its case already.
#[rustfmt::skip]
const NAMED_KEYS: &[(u8, &[Keysym])] = {
    use syms::*;
    &[
        (0x01, &[Escape]),
        (0x0e, &[BackSpace, Tab]),
        (0x1c, &[Return, Control_L]),
        (0x2a, &[Shift_L]),
        (0x2d, &[x, c, v]),
        (0x36, &[Shift_R, KP_Multiply, Alt_L, space]),
        (0x3b, &[F1, F2, F3, F4, F5, F6, F7, F8, F9, F10]),
        (0x46, &[Scroll_Lock, Home, Up, Prior, KP_Subtract, Left, KP_Begin, Right, KP_Add, End, Down, Next, Insert, Delete]),
        (0x57, &[F11, F12]),
        (0x9c, &[KP_Enter, Control_R]),
        (0xb7, &[Print, Alt_R]),
        (0xc6, &[Pause, Home, Up, Prior]),
        (0xcb, &[Left]),
        (0xcd, &[Right]),
        (0xcf, &[End, Down, Next, Insert, Delete]),
        (0xdb, &[Super_L, Super_R, Menu]),
    ]
};

/// The scancodes of the two Shift keys.
const SHIFTS: [u8; 2] = [0x2a, 0x36];
/// The scancodes of the keypad's digits and its decimal point.
const KEYPAD: RangeInclusive<u8> = 0x47..=0x53;
/// The characters other than capitals that need Shift on a US keyboard.
const SHIFTED_ON_US: &str = "~!@#$%^&*()_+{}|:\"<>?";

/// The characters that a US keyboard can type.
pub fn us_characters() -> String {
    (' '..='~').chain(['\n', '\t']).collect()
}

/// Encodes the input for one server, and remembers which keys and buttons are down there.
pub struct InputEncoder {
    is_qemu: bool,
    /// The keysym of each key that is down, by scancode. A key must go up as the keysym that it went
    /// down as, whatever Shift has done since.
    held: BTreeMap<u8, Keysym>,
    /// The pointer's position, while a button is down.
    dragging: Option<(u16, u16)>,
}

impl InputEncoder {
    pub fn new(is_qemu: bool) -> Self {
        Self { is_qemu, held: BTreeMap::new(), dragging: None }
    }

    /// The messages for `input`. There are none for a key that would mean nothing to the server.
    pub fn encode(&mut self, input: Input) -> Vec<u8> {
        match input {
            Input::Key { scancode, down, character } => match u8::try_from(scancode) {
                Ok(scancode) => self.key(scancode, down, character),
                Err(_) => Vec::new(),
            },
            Input::Text(text) => text.chars().flat_map(|character| self.tap(character)).collect(),
            Input::Pointer { x, y, buttons } => {
                self.dragging = (buttons != 0).then_some((x, y));
                Message::Pointer { buttons, x, y }.encode()
            }
        }
    }

    /// The messages that release every key and button that is down.
    pub fn release_all(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (scancode, keysym) in std::mem::take(&mut self.held) {
            bytes.extend(self.key_event(scancode, keysym, false));
        }
        if let Some((x, y)) = self.dragging.take() {
            bytes.extend(Message::Pointer { buttons: 0, x, y }.encode());
        }
        bytes
    }

    fn key(&mut self, scancode: u8, down: bool, character: Option<char>) -> Vec<u8> {
        let before = self.held.remove(&scancode);
        let now = if down { self.keysym(scancode, character) } else { None };
        let mut bytes = Vec::new();
        // A key that repeats with another meaning is first released in its old one.
        if let Some(keysym) = before
            && before != now
        {
            bytes.extend(self.key_event(scancode, keysym, false));
        }
        if let Some(keysym) = now {
            self.held.insert(scancode, keysym);
            bytes.extend(self.key_event(scancode, keysym, true));
        }
        bytes
    }

    /// The keysym to send for a key, or `None` if the key would mean nothing to the server.
    fn keysym(&self, scancode: u8, character: Option<char>) -> Option<Keysym> {
        let usual = character.map(keysym_of).or_else(|| named_keysym(scancode));
        if !self.is_qemu {
            return usual;
        }
        // QEMU sets Num Lock by whether these keys come as the keypad's own digits.
        let is_keypad = KEYPAD.contains(&scancode);
        Some(match character {
            Some(digit @ '0'..='9') if is_keypad => {
                Keysym(syms::KP_0.0 + (digit as u32 - '0' as u32))
            }
            Some('.' | ',') if is_keypad => syms::KP_Decimal,
            _ => usual.unwrap_or(syms::NoSymbol),
        })
    }

    /// Presses and releases the key for a character.
    fn tap(&self, character: char) -> Vec<u8> {
        let keysym = keysym_of(character);
        let tap = [keysym_event(keysym, true), keysym_event(keysym, false)].concat();
        let needs_shift = character.is_ascii_uppercase() || SHIFTED_ON_US.contains(character);
        let holds_shift = SHIFTS.iter().any(|shift| self.held.contains_key(shift));
        if self.is_qemu && needs_shift && !holds_shift {
            [keysym_event(syms::Shift_L, true), tap, keysym_event(syms::Shift_L, false)].concat()
        } else {
            tap
        }
    }

    /// A key event, which has the scancode only if the server is QEMU.
    fn key_event(&self, scancode: u8, keysym: Keysym, down: bool) -> Vec<u8> {
        if self.is_qemu {
            Message::Key { down, keysym: keysym.0, scancode: scancode.into() }.encode()
        } else {
            keysym_event(keysym, down)
        }
    }
}

/// A key event without a scancode.
fn keysym_event(keysym: Keysym, down: bool) -> Vec<u8> {
    Message::Key { down, keysym: keysym.0, scancode: 0 }.encode()
}

fn keysym_of(character: char) -> Keysym {
    if character == '\n' { syms::Return } else { Keysym::from_char(character) }
}

fn named_keysym(scancode: u8) -> Option<Keysym> {
    NAMED_KEYS.iter().find_map(|&(first, run)| {
        let offset = scancode.checked_sub(first)?;
        run.get(usize::from(offset)).copied()
    })
}
