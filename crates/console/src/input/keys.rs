//! The keys that mean the same on every layout, and their keysyms.

use kbvm::{Keysym, syms};
use virtgpud_ipc::evdev::*;

/// The modifiers that make a key a shortcut.
pub const COMMAND_KEYS: [u16; 5] =
    [KEY_LEFTCTRL, KEY_RIGHTCTRL, KEY_LEFTALT, KEY_LEFTMETA, KEY_RIGHTMETA];

pub fn is_modifier(key: u16) -> bool {
    COMMAND_KEYS.contains(&key) || matches!(key, KEY_LEFTSHIFT | KEY_RIGHTSHIFT | KEY_RIGHTALT)
}

/// The key for a keysym that means the same on every layout.
pub fn from_keysym(keysym: Keysym) -> Option<u16> {
    let among = |first: Keysym, last: Keysym, first_key: u16| {
        (first.0..=last.0).contains(&keysym.0).then(|| first_key + (keysym.0 - first.0) as u16)
    };
    Some(match keysym {
        syms::Escape => KEY_ESC,
        syms::BackSpace => 14,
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
        syms::Print | syms::Sys_Req => 99,
        syms::Pause | syms::Break => 119,
        syms::Menu => 127,
        syms::Home => 102,
        syms::Up => 103,
        syms::Page_Up => 104,
        syms::Left => 105,
        syms::Right => 106,
        syms::End => 107,
        syms::Down => 108,
        syms::Page_Down => 109,
        syms::Insert => 110,
        syms::Delete => 111,
        syms::KP_Multiply => 55,
        syms::KP_7 | syms::KP_Home => 71,
        syms::KP_8 | syms::KP_Up => 72,
        syms::KP_9 | syms::KP_Page_Up => 73,
        syms::KP_Subtract => 74,
        syms::KP_4 | syms::KP_Left => 75,
        syms::KP_5 | syms::KP_Begin => 76,
        syms::KP_6 | syms::KP_Right => 77,
        syms::KP_Add => 78,
        syms::KP_1 | syms::KP_End => 79,
        syms::KP_2 | syms::KP_Down => 80,
        syms::KP_3 | syms::KP_Page_Down => 81,
        syms::KP_0 | syms::KP_Insert => 82,
        syms::KP_Decimal | syms::KP_Separator | syms::KP_Delete => 83,
        syms::KP_Enter => 96,
        syms::KP_Divide => 98,
        syms::XF86AudioMute => 113,
        syms::XF86AudioLowerVolume => 114,
        syms::XF86AudioRaiseVolume => 115,
        syms::XF86PowerOff => 116,
        _ => among(syms::F1, syms::F10, 59).or(among(syms::F11, syms::F12, 87)).or(among(
            syms::F13,
            syms::F24,
            183,
        ))?,
    })
}

/// For a keysym of the keypad that depends on Num Lock: whether that must be on, and a keysym with
/// the same effect from elsewhere on the keyboard.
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
            let is_figure = |c: &char| keysym.is_keypad() && matches!(c, '0'..='9' | '.' | ',');
            return Some((true, Keysym::from_char(keysym.char().filter(is_figure)?)));
        }
    };
    Some((false, motion))
}

/// Whether a key is in the main block, with the extra keys of European, Brazilian and Japanese ones.
pub fn is_typing_key(key: u16) -> bool {
    matches!(key, 1..=KEY_SPACE | 86 | 89 | 124)
}
