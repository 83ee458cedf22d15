//! The keys that mean the same on every layout, and their keysyms.

use kbvm::{Keysym, syms};
use virtgpud_ipc::evdev::*;

// The keys that only this file names, from Linux's `input-event-codes.h`.
const KEY_BACKSPACE: u16 = 14;
const KEY_KPASTERISK: u16 = 55;
const KEY_F1: u16 = 59;
const KEY_KP7: u16 = 71;
const KEY_KP8: u16 = 72;
const KEY_KP9: u16 = 73;
const KEY_KPMINUS: u16 = 74;
const KEY_KP4: u16 = 75;
const KEY_KP5: u16 = 76;
const KEY_KP6: u16 = 77;
const KEY_KPPLUS: u16 = 78;
const KEY_KP1: u16 = 79;
const KEY_KP2: u16 = 80;
const KEY_KP3: u16 = 81;
const KEY_KP0: u16 = 82;
const KEY_KPDOT: u16 = 83;
const KEY_102ND: u16 = 86;
const KEY_F11: u16 = 87;
const KEY_RO: u16 = 89;
const KEY_KPENTER: u16 = 96;
const KEY_KPSLASH: u16 = 98;
const KEY_SYSRQ: u16 = 99;
const KEY_HOME: u16 = 102;
const KEY_UP: u16 = 103;
const KEY_PAGEUP: u16 = 104;
const KEY_LEFT: u16 = 105;
const KEY_RIGHT: u16 = 106;
const KEY_END: u16 = 107;
const KEY_DOWN: u16 = 108;
const KEY_PAGEDOWN: u16 = 109;
const KEY_INSERT: u16 = 110;
const KEY_DELETE: u16 = 111;
const KEY_MUTE: u16 = 113;
const KEY_VOLUMEDOWN: u16 = 114;
const KEY_VOLUMEUP: u16 = 115;
const KEY_POWER: u16 = 116;
const KEY_PAUSE: u16 = 119;
const KEY_YEN: u16 = 124;
const KEY_COMPOSE: u16 = 127;
const KEY_F13: u16 = 183;

/// The modifiers that make a key a shortcut.
pub const COMMAND_KEYS: [u16; 5] =
    [KEY_LEFTCTRL, KEY_RIGHTCTRL, KEY_LEFTALT, KEY_LEFTMETA, KEY_RIGHTMETA];

/// Whether `key` is Ctrl, Alt, AltGr, Shift or Super.
pub fn is_modifier(key: u16) -> bool {
    COMMAND_KEYS.contains(&key) || matches!(key, KEY_LEFTSHIFT | KEY_RIGHTSHIFT | KEY_RIGHTALT)
}

/// The key for a keysym that means the same on every layout.
pub fn from_keysym(keysym: Keysym) -> Option<u16> {
    // For a run of keysyms whose keys have consecutive codes too.
    let among = |first: Keysym, last: Keysym, first_key: u16| {
        (first.0..=last.0).contains(&keysym.0).then(|| first_key + (keysym.0 - first.0) as u16)
    };
    Some(match keysym {
        syms::Escape => KEY_ESC,
        syms::BackSpace => KEY_BACKSPACE,
        syms::Tab => KEY_TAB,
        syms::Return | syms::Linefeed => KEY_ENTER,
        syms::space => KEY_SPACE,
        syms::Control_L => KEY_LEFTCTRL,
        syms::Control_R => KEY_RIGHTCTRL,
        syms::Shift_L => KEY_LEFTSHIFT,
        syms::Shift_R => KEY_RIGHTSHIFT,
        syms::Alt_L | syms::Meta_L => KEY_LEFTALT,
        syms::Alt_R | syms::Meta_R | syms::ISO_Level3_Shift | syms::Mode_switch => KEY_RIGHTALT,
        syms::Super_L => KEY_LEFTMETA,
        syms::Super_R => KEY_RIGHTMETA,
        syms::Caps_Lock => KEY_CAPSLOCK,
        syms::Num_Lock => KEY_NUMLOCK,
        syms::Scroll_Lock => KEY_SCROLLLOCK,
        syms::Print | syms::Sys_Req => KEY_SYSRQ,
        syms::Pause | syms::Break => KEY_PAUSE,
        syms::Menu => KEY_COMPOSE,
        syms::Home => KEY_HOME,
        syms::Up => KEY_UP,
        syms::Page_Up => KEY_PAGEUP,
        syms::Left => KEY_LEFT,
        syms::Right => KEY_RIGHT,
        syms::End => KEY_END,
        syms::Down => KEY_DOWN,
        syms::Page_Down => KEY_PAGEDOWN,
        syms::Insert => KEY_INSERT,
        syms::Delete => KEY_DELETE,
        syms::KP_Multiply => KEY_KPASTERISK,
        syms::KP_7 | syms::KP_Home => KEY_KP7,
        syms::KP_8 | syms::KP_Up => KEY_KP8,
        syms::KP_9 | syms::KP_Page_Up => KEY_KP9,
        syms::KP_Subtract => KEY_KPMINUS,
        syms::KP_4 | syms::KP_Left => KEY_KP4,
        syms::KP_5 | syms::KP_Begin => KEY_KP5,
        syms::KP_6 | syms::KP_Right => KEY_KP6,
        syms::KP_Add => KEY_KPPLUS,
        syms::KP_1 | syms::KP_End => KEY_KP1,
        syms::KP_2 | syms::KP_Down => KEY_KP2,
        syms::KP_3 | syms::KP_Page_Down => KEY_KP3,
        syms::KP_0 | syms::KP_Insert => KEY_KP0,
        syms::KP_Decimal | syms::KP_Separator | syms::KP_Delete => KEY_KPDOT,
        syms::KP_Enter => KEY_KPENTER,
        syms::KP_Divide => KEY_KPSLASH,
        syms::XF86AudioMute => KEY_MUTE,
        syms::XF86AudioLowerVolume => KEY_VOLUMEDOWN,
        syms::XF86AudioRaiseVolume => KEY_VOLUMEUP,
        syms::XF86PowerOff => KEY_POWER,
        _ => among(syms::F1, syms::F10, KEY_F1)
            .or(among(syms::F11, syms::F12, KEY_F11))
            .or(among(syms::F13, syms::F24, KEY_F13))?,
    })
}

/// Looks up a keysym of the keypad whose key depends on Num Lock. Returns whether Num Lock must be
/// on for it, and a keysym with the same effect from elsewhere on the keyboard.
pub fn keypad_stand_in(keysym: Keysym) -> Option<(bool, Keysym)> {
    let motion = match keysym {
        syms::KP_Home => syms::Home,
        syms::KP_Up => syms::Up,
        syms::KP_Page_Up => syms::Page_Up,
        syms::KP_Left => syms::Left,
        syms::KP_Begin => syms::Begin,
        syms::KP_Right => syms::Right,
        syms::KP_End => syms::End,
        syms::KP_Down => syms::Down,
        syms::KP_Page_Down => syms::Page_Down,
        syms::KP_Insert => syms::Insert,
        syms::KP_Delete => syms::Delete,
        _ => {
            let is_numeric = |c: &char| keysym.is_keypad() && matches!(c, '0'..='9' | '.' | ',');
            return Some((true, Keysym::from_char(keysym.char().filter(is_numeric)?)));
        }
    };
    Some((false, motion))
}

/// Whether a key is in the main block, which includes the extra keys of European, Brazilian and
/// Japanese keyboards.
pub fn is_typing_key(key: u16) -> bool {
    matches!(key, KEY_ESC..=KEY_SPACE | KEY_102ND | KEY_RO | KEY_YEN)
}
