//! A page's keys and pointer as RFB messages. A VNC server takes a key by its meaning, its keysym.

use std::collections::BTreeMap;

use kbvm::{Keysym, syms};

use crate::rfb::from_viewer::{KEY_EVENT, POINTER_EVENT};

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
const NAMED: &[(u32, &[Keysym])] = {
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

/// What is down at the server.
#[derive(Default)]
pub struct Keys {
    /// By scancode. A key must go up as what it went down as, whatever Shift has done since.
    held: BTreeMap<u8, Keysym>,
    /// Where a button is down.
    dragging: Option<(u16, u16)>,
}

fn key(keysym: Keysym, down: bool) -> [u8; 8] {
    let [a, b, c, d] = keysym.0.to_be_bytes();
    [KEY_EVENT, down.into(), 0, 0, a, b, c, d]
}

fn keysym_of(character: char) -> Keysym {
    if character == '\n' { syms::Return } else { Keysym::from_char(character) }
}

impl Keys {
    pub fn encode(&mut self, input: Input) -> Vec<u8> {
        match input {
            Input::Key { scancode, down, character } => {
                let Ok(place) = u8::try_from(scancode) else { return Vec::new() };
                let named = || {
                    NAMED.iter().find_map(|(first, run)| {
                        run.get(scancode.checked_sub(*first)? as usize).copied()
                    })
                };
                let earlier = self.held.remove(&place);
                let now = character.map(keysym_of).or_else(named).filter(|_| down);
                self.held.extend(now.map(|keysym| (place, keysym)));
                let release = earlier.filter(|_| earlier != now).map(|it| key(it, false));
                release.into_iter().chain(now.map(|it| key(it, true))).flatten().collect()
            }
            Input::Text(text) => text
                .chars()
                .map(keysym_of)
                .flat_map(|it| [key(it, true), key(it, false)])
                .flatten()
                .collect(),
            Input::Pointer { x, y, buttons } => {
                self.dragging = (buttons != 0).then_some((x, y));
                [[POINTER_EVENT, buttons], x.to_be_bytes(), y.to_be_bytes()].concat()
            }
        }
    }

    pub fn release_all(&mut self) -> Vec<u8> {
        let pointer = self.dragging.map(|(x, y)| self.encode(Input::Pointer { x, y, buttons: 0 }));
        let keys =
            std::mem::take(&mut self.held).into_values().flat_map(|keysym| key(keysym, false));
        keys.chain(pointer.unwrap_or_default()).collect()
    }
}
