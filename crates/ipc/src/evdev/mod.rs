//! Input as Linux's evdev has it: devices, events and key codes.

pub mod gamepad;
pub mod pen;
pub mod touchscreen;

use serde::{Deserialize, Serialize};

/// One of the input devices that the guest can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Keyboard,
    /// A pointer with absolute positions.
    Tablet,
    /// A pointer with relative motion.
    Mouse,
    Pen,
    Touchscreen,
    Gamepad,
}

/// One value for each [`Kind`], in the order of [`Kind::ALL`].
pub type ByKind<T> = [T; Kind::ALL.len()];

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Keyboard, Self::Tablet, Self::Mouse, Self::Pen, Self::Touchscreen, Self::Gamepad];

    pub fn name(self) -> &'static str {
        match self {
            Self::Keyboard => "keyboard",
            Self::Tablet => "tablet",
            Self::Mouse => "mouse",
            Self::Pen => "pen",
            Self::Touchscreen => "touchscreen",
            Self::Gamepad => "gamepad",
        }
    }

    /// The events that put a pen, a touchscreen or a gamepad at rest from any state, without a `Sync`. For the other
    /// kinds there are none, since releasing the keys that are down is enough.
    pub fn at_rest(self) -> Vec<Event> {
        let zero = |axes: &[u16]| axes.iter().map(|&axis| Event::Absolute(axis, 0)).collect();
        let (mut events, keys): (Vec<_>, &[u16]) = match self {
            Self::Keyboard | Self::Tablet | Self::Mouse => return Vec::new(),
            Self::Pen => (zero(&[pen::ABS_PRESSURE]), &pen::KEYS),
            Self::Touchscreen => {
                use touchscreen::{ABS_MT_SLOT, ABS_MT_TRACKING_ID, NO_FINGER, SLOTS};
                let lift = |slot| {
                    [
                        Event::Absolute(ABS_MT_SLOT, slot),
                        Event::Absolute(ABS_MT_TRACKING_ID, NO_FINGER),
                    ]
                };
                ((0..SLOTS).flat_map(lift).collect(), &[BTN_TOUCH])
            }
            Self::Gamepad => {
                use gamepad::{BUTTONS, HAT_AXES, STICK_AXES, TRIGGER_AXES};
                (zero(&[&STICK_AXES[..], &TRIGGER_AXES, &HAT_AXES].concat()), &BUTTONS)
            }
        };
        events.extend(keys.iter().map(|&key| Event::Key(key, false)));
        events
    }

    /// The events that let go of a device on which the keys `held` are down.
    pub fn release(self, held: impl IntoIterator<Item = u16>) -> Vec<Event> {
        match self.at_rest() {
            events if events.is_empty() => {
                held.into_iter().flat_map(|key| [Event::Key(key, false), Event::Sync]).collect()
            }
            events => [events, vec![Event::Sync]].concat(),
        }
    }
}

/// One evdev event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// `EV_KEY`: the code of a key or button, and whether it is down.
    Key(u16, bool),
    /// `EV_REL`: an axis or wheel, and how far it has moved.
    Relative(u16, i32),
    /// `EV_ABS`: an axis, and the position on it.
    Absolute(u16, i32),
    /// `SYN_REPORT`: ends a group of events that happen at once.
    Sync,
}

/// The lock lights, as the guest has set them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leds {
    pub num: bool,
    pub caps: bool,
    pub scroll: bool,
}

/// `ABS_X` and `REL_X`.
pub const AXIS_X: u16 = 0;
/// `ABS_Y` and `REL_Y`.
pub const AXIS_Y: u16 = 1;
/// `REL_HWHEEL`.
pub const WHEEL_SIDEWAYS: u16 = 6;
/// `REL_WHEEL`.
pub const WHEEL: u16 = 8;
/// `BTN_LEFT`, `BTN_MIDDLE`, `BTN_RIGHT`, `BTN_SIDE` (back) and `BTN_EXTRA` (forward).
pub const BUTTONS: [u16; 5] = [0x110, 0x112, 0x111, 0x113, 0x114];
/// This is down while a pen or a finger touches.
pub const BTN_TOUCH: u16 = 0x14a;
/// The highest position on each axis of the tablet, the pen and the touchscreen.
pub const TABLET_MAX: u32 = 32767;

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
pub const KEY_CAPSLOCK: u16 = 58;
pub const KEY_NUMLOCK: u16 = 69;
pub const KEY_SCROLLLOCK: u16 = 70;
pub const KEY_RIGHTCTRL: u16 = 97;
/// AltGr, on the layouts that have one.
pub const KEY_RIGHTALT: u16 = 100;
pub const KEY_LEFTMETA: u16 = 125;
pub const KEY_RIGHTMETA: u16 = 126;
/// The last key that our keyboard has.
pub const KEY_LAST: u16 = 248;

/// The XT scancodes that differ from their key's code, each with that code. A scancode with the prefix
/// 0xe0 has its top bit set.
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
        // Linux took the codes of these keys from the XT keyboard.
        1..=0x53 | 0x56..=0x58 => Some(scancode as u16),
        _ => SCANCODES.iter().find(|&&(code, _)| code == scancode).map(|&(_, key)| key),
    }
}

/// The scancode of a key, in the numbering of [`from_scancode`].
pub fn to_scancode(key: u16) -> Option<u32> {
    // Where a key has two, the later is the usual one.
    (1..=0xff).rfind(|&scancode| from_scancode(scancode) == Some(key))
}
