//! A page's keys and pointer as RFB messages. A VNC server takes a key by its meaning, its keysym.
//!
//! QEMU's is a keyboard for a guest that has its own layout. It is sent each key's place too, and
//! where there is none, the Shift that a US keyboard needs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kbvm::{Keysym, syms};
use virtgpud_rfb::from_viewer::{KEY_EVENT, POINTER_EVENT, QEMU, QEMU_KEY_EVENT};

pub enum Input {
    Key {
        scancode: u32,
        down: bool,
        character: Option<char>,
    },
    /// Pressed and released.
    Text(String),
    Pointer {
        x: u16,
        y: u16,
        buttons: u8,
    },
}

/// Runs of keys with consecutive scancodes, as the page's menus and a keypad without Num Lock mean them.
/// The locks are left out, since a character has its case already.
#[rustfmt::skip]
const NAMED: &[(u8, &[Keysym])] = {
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

/// The scancodes of the two Shift keys, and of the keypad's digits and its decimal point.
const SHIFTS: [u8; 2] = [0x2a, 0x36];
const KEYPAD: RangeInclusive<u8> = 0x47..=0x53;
const SHIFTED_ON_US: &str = "~!@#$%^&*()_+{}|:\"<>?";

/// The characters that a US keyboard can type.
pub fn us_characters() -> String {
    (' '..='~').chain(['\n', '\t']).collect()
}

/// What is down at the server.
pub struct Keys {
    is_qemu: bool,
    /// By scancode. A key must go up as what it went down as, whatever Shift has done since.
    held: BTreeMap<u8, Keysym>,
    /// Where a button is down.
    dragging: Option<(u16, u16)>,
}

fn key_event(keysym: Keysym, down: bool) -> Vec<u8> {
    [[KEY_EVENT, down.into(), 0, 0], keysym.0.to_be_bytes()].concat()
}

fn keysym_of(character: char) -> Keysym {
    if character == '\n' { syms::Return } else { Keysym::from_char(character) }
}

fn named_keysym(scancode: u8) -> Option<Keysym> {
    NAMED.iter().find_map(|(first, run)| run.get(scancode.checked_sub(*first)? as usize).copied())
}

impl Keys {
    pub fn new(is_qemu: bool) -> Self {
        Self { is_qemu, held: BTreeMap::new(), dragging: None }
    }

    fn message(&self, scancode: u8, keysym: Keysym, down: bool) -> Vec<u8> {
        if !self.is_qemu {
            return key_event(keysym, down);
        }
        [[QEMU, QEMU_KEY_EVENT, 0, down.into()], keysym.0.to_be_bytes(), [0, 0, 0, scancode]]
            .concat()
    }

    /// `None` for a key that would mean nothing to the server.
    fn keysym(&self, scancode: u8, character: Option<char>) -> Option<Keysym> {
        let usual = character.map(keysym_of).or_else(|| named_keysym(scancode));
        if !self.is_qemu {
            return usual;
        }
        // QEMU sets Num Lock by whether these keys come as the keypad's own digits.
        Some(match character.filter(|_| KEYPAD.contains(&scancode)) {
            Some(digit @ '0'..='9') => Keysym(syms::KP_0.0 + (digit as u32 - '0' as u32)),
            Some('.' | ',') => syms::KP_Decimal,
            _ => usual.unwrap_or(syms::NoSymbol),
        })
    }

    fn key(&mut self, scancode: u8, down: bool, character: Option<char>) -> Vec<u8> {
        let earlier = self.held.remove(&scancode);
        let now = self.keysym(scancode, character).filter(|_| down);
        let mut bytes = Vec::new();
        if let Some(keysym) = earlier.filter(|_| earlier != now) {
            bytes.extend(self.message(scancode, keysym, false));
        }
        if let Some(keysym) = now {
            self.held.insert(scancode, keysym);
            bytes.extend(self.message(scancode, keysym, true));
        }
        bytes
    }

    fn tap(&self, character: char) -> Vec<u8> {
        let tap = [true, false].map(|down| key_event(keysym_of(character), down)).concat();
        let is_shifted = character.is_ascii_uppercase() || SHIFTED_ON_US.contains(character);
        let holds_shift = SHIFTS.iter().any(|shift| self.held.contains_key(shift));
        if !self.is_qemu || !is_shifted || holds_shift {
            return tap;
        }
        [key_event(syms::Shift_L, true), tap, key_event(syms::Shift_L, false)].concat()
    }

    pub fn encode(&mut self, input: Input) -> Vec<u8> {
        match input {
            Input::Key { scancode, down, character } => {
                u8::try_from(scancode).map_or(Vec::new(), |it| self.key(it, down, character))
            }
            Input::Text(text) => text.chars().flat_map(|character| self.tap(character)).collect(),
            Input::Pointer { x, y, buttons } => {
                self.dragging = (buttons != 0).then_some((x, y));
                [[POINTER_EVENT, buttons], x.to_be_bytes(), y.to_be_bytes()].concat()
            }
        }
    }

    pub fn release_all(&mut self) -> Vec<u8> {
        let pointer = self.dragging.map(|(x, y)| self.encode(Input::Pointer { x, y, buttons: 0 }));
        let held = std::mem::take(&mut self.held).into_iter();
        let keys = held.flat_map(|(scancode, keysym)| self.message(scancode, keysym, false));
        keys.chain(pointer.unwrap_or_default()).collect()
    }
}
