//! Linux's key codes, and how other names for keys map onto them.

use xkeysym::{Keysym, key};

pub const KEY_ESC: u16 = 1;
pub const KEY_TAB: u16 = 15;
pub const KEY_ENTER: u16 = 28;
pub const KEY_LEFTCTRL: u16 = 29;
pub const KEY_LEFTSHIFT: u16 = 42;
pub const KEY_V: u16 = 47;
pub const KEY_M: u16 = 50;
pub const KEY_RIGHTSHIFT: u16 = 54;
pub const KEY_LEFTALT: u16 = 56;
pub const KEY_SPACE: u16 = 57;
pub const KEY_RIGHTCTRL: u16 = 97;
/// AltGr, on the layouts that have one.
pub const KEY_RIGHTALT: u16 = 100;
pub const KEY_LEFTMETA: u16 = 125;
pub const KEY_RIGHTMETA: u16 = 126;
/// The last key that our keyboard has.
pub const KEY_LAST: u16 = 248;

pub const MODIFIERS: [u16; 8] = [
    KEY_LEFTCTRL,
    KEY_RIGHTCTRL,
    KEY_LEFTSHIFT,
    KEY_RIGHTSHIFT,
    KEY_LEFTALT,
    KEY_RIGHTALT,
    KEY_LEFTMETA,
    KEY_RIGHTMETA,
];

/// The XT scancodes that differ from their key's code. One with the prefix 0xe0 has its top bit set.
#[rustfmt::skip]
const SCANCODES: [(u32, u16); 54] = [
    // Alt-Print, keypad equals, F13 to F15, and the keys of Japanese, Brazilian and Korean keyboards.
    (0x54, 99), (0x59, 117), (0x5d, 183), (0x5e, 184), (0x5f, 185), (0x70, 93), (0x71, 123), (0x72, 122),
    (0x73, 89), (0x76, 85), (0x77, 91), (0x78, 90), (0x79, 92), (0x7b, 94), (0x7d, 124), (0x7e, 121),
    (0xf1, 123), (0xf2, 122),
    // The keypad, the right-hand modifiers, Print, Pause, navigation, Meta and Menu.
    (0x9c, 96), (0x9d, 97), (0xb5, 98), (0xb7, 99), (0xb8, 100), (0xc6, 119), (0xc7, 102), (0xc8, 103),
    (0xc9, 104), (0xcb, 105), (0xcd, 106), (0xcf, 107), (0xd0, 108), (0xd1, 109), (0xd2, 110), (0xd3, 111),
    (0xdb, 125), (0xdc, 126), (0xdd, 127),
    // Media, power and browser keys.
    (0x90, 165), (0x99, 163), (0xa0, 113), (0xa1, 140), (0xa2, 164), (0xa4, 166), (0xae, 114), (0xb0, 115),
    (0xb2, 172), (0xde, 116), (0xdf, 142), (0xe3, 143), (0xe5, 217), (0xe7, 173), (0xe9, 159), (0xea, 158),
    (0xec, 155),
];

/// The key with a scancode, in the numbering of QEMU's extended key event.
pub fn from_scancode(scancode: u32) -> Option<u16> {
    match scancode {
        1..=0x53 | 0x56..=0x58 => Some(scancode as u16),
        _ => SCANCODES.iter().find(|entry| entry.0 == scancode).map(|entry| entry.1),
    }
}

pub fn to_scancode(key: u16) -> Option<u32> {
    // Where a key has two, the later is the usual one.
    (1..=0xff).rfind(|&scancode| from_scancode(scancode) == Some(key))
}

/// The key for a keysym that means the same on every layout.
pub fn from_keysym(keysym: Keysym) -> Option<u16> {
    let raw = keysym.raw();
    Some(match raw {
        key::Escape => KEY_ESC,
        key::BackSpace => 14,
        key::Tab | key::ISO_Left_Tab => KEY_TAB,
        key::Return | key::Linefeed => KEY_ENTER,
        key::space => KEY_SPACE,
        key::Control_L => KEY_LEFTCTRL,
        key::Control_R => KEY_RIGHTCTRL,
        key::Shift_L => KEY_LEFTSHIFT,
        key::Shift_R => KEY_RIGHTSHIFT,
        key::Alt_L | key::Meta_L => KEY_LEFTALT,
        key::Alt_R | key::Meta_R | key::ISO_Level3_Shift | key::Mode_switch => KEY_RIGHTALT,
        key::Super_L => KEY_LEFTMETA,
        key::Super_R => KEY_RIGHTMETA,
        key::Caps_Lock => 58,
        key::Num_Lock => 69,
        key::Scroll_Lock => 70,
        key::F1..=key::F10 => 59 + (raw - key::F1) as u16,
        key::F11..=key::F12 => 87 + (raw - key::F11) as u16,
        key::F13..=key::F24 => 183 + (raw - key::F13) as u16,
        key::Print | key::Sys_Req => 99,
        key::Pause | key::Break => 119,
        key::Menu => 127,
        key::Home => 102,
        key::Up => 103,
        key::Page_Up => 104,
        key::Left => 105,
        key::Right => 106,
        key::End => 107,
        key::Down => 108,
        key::Page_Down => 109,
        key::Insert => 110,
        key::Delete => 111,
        key::KP_Multiply => 55,
        key::KP_7 | key::KP_Home => 71,
        key::KP_8 | key::KP_Up => 72,
        key::KP_9 | key::KP_Page_Up => 73,
        key::KP_Subtract => 74,
        key::KP_4 | key::KP_Left => 75,
        key::KP_5 | key::KP_Begin => 76,
        key::KP_6 | key::KP_Right => 77,
        key::KP_Add => 78,
        key::KP_1 | key::KP_End => 79,
        key::KP_2 | key::KP_Down => 80,
        key::KP_3 | key::KP_Page_Down => 81,
        key::KP_0 | key::KP_Insert => 82,
        key::KP_Decimal | key::KP_Separator | key::KP_Delete => 83,
        key::KP_Enter => 96,
        key::KP_Divide => 98,
        key::XF86_AudioMute => 113,
        key::XF86_AudioLowerVolume => 114,
        key::XF86_AudioRaiseVolume => 115,
        _ => return None,
    })
}
