//! The guest's keyboard layout: which keys make which character.

use std::fmt;

use xkeysym::{Keysym, key};

use super::keys::{KEY_ENTER, KEY_SPACE, KEY_TAB};

/// Named as in XKB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Layout {
    /// English (US)
    Us,
    /// English (UK)
    Gb,
    /// German
    De,
}

/// One key, with the modifiers that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stroke {
    pub key: u16,
    pub altgr: bool,
    shift: bool,
    follows_caps_lock: bool,
}

impl Stroke {
    fn plain(key: u16) -> Self {
        Self { key, altgr: false, shift: false, follows_caps_lock: false }
    }

    pub fn needs_shift(self, caps_lock: bool) -> bool {
        self.shift != (caps_lock && self.follows_caps_lock)
    }
}

/// A run of keys from a first code: what they make alone, with Shift, and with AltGr. A space is
/// nothing.
type Row = (u16, [&'static str; 3]);

const US_LETTERS: [Row; 2] =
    [(16, ["qwertyuiop[]", "QWERTYUIOP{}", ""]), (44, ["zxcvbnm,./", "ZXCVBNM<>?", ""])];
const US: &[Row] = &[
    (2, ["1234567890-=", "!@#$%^&*()_+", ""]),
    US_LETTERS[0],
    (30, ["asdfghjkl;'` \\", "ASDFGHJKL:\"~ |", ""]),
    US_LETTERS[1],
];
const GB: &[Row] = &[
    (2, ["1234567890-=", "!\"£$%^&*()_+", "   €"]),
    US_LETTERS[0],
    (30, ["asdfghjkl;'` #", "ASDFGHJKL:@¬ ~", ""]),
    US_LETTERS[1],
    (86, ["\\", "|", ""]),
];
const DE: &[Row] = &[
    (2, ["1234567890ß´", "!\"§$%&/()=?`", " ²³   {[]}\\"]),
    (16, ["qwertzuiopü+", "QWERTZUIOPÜ*", "@ €        ~"]),
    (30, ["asdfghjklöä^ #", "ASDFGHJKLÖÄ° '", ""]),
    (44, ["yxcvbnm,.-", "YXCVBNM;:_", "      µ"]),
    (86, ["<", ">", "|"]),
];

/// The German dead keys, and what each makes of the characters in `ACCENT_BASES`.
const DE_ACCENTS: [(char, &str); 3] =
    [('^', "^âêîôûÂÊÎÔÛ"), ('´', " áéíóúÁÉÍÓÚ"), ('`', "`àèìòùÀÈÌÒÙ")];
const ACCENT_BASES: &str = " aeiouAEIOU";

impl Layout {
    /// The key that bears `character`, dead or not.
    fn find(self, character: char) -> Option<Stroke> {
        let rows = match self {
            Self::Us => US,
            Self::Gb => GB,
            Self::De => DE,
        };
        match character {
            ' ' | '\u{a0}' => return Some(Stroke::plain(KEY_SPACE)),
            '\t' => return Some(Stroke::plain(KEY_TAB)),
            '\n' | '\r' => return Some(Stroke::plain(KEY_ENTER)),
            _ => {}
        }
        rows.iter().find_map(|(first, levels)| {
            let (level, index) = (0..)
                .zip(levels)
                .find_map(|(level, keys)| Some((level, position(keys, character)?)))?;
            let follows_caps_lock = level < 2 && character.is_alphabetic() && character != 'ß';
            Some(Stroke {
                key: first + index as u16,
                shift: level == 1,
                altgr: level == 2,
                follows_caps_lock,
            })
        })
    }

    /// The keys to press, one after another, to type `character`.
    pub fn strokes(self, character: char) -> Option<Vec<Stroke>> {
        let accents: &[_] = if self == Self::De && character != ' ' { &DE_ACCENTS } else { &[] };
        for &(dead, accented) in accents {
            if let Some(base) =
                position(accented, character).and_then(|index| ACCENT_BASES.chars().nth(index))
            {
                return Some(vec![self.find(dead)?, self.find(base)?]);
            } else if character == dead {
                // With a space, this dead key would make an apostrophe.
                return Some(vec![self.find(dead)?; 2]);
            }
        }
        Some(vec![self.find(character)?])
    }

    /// The same for a keysym. A viewer's own dead key stays one, and waits for its letter.
    pub fn keysym_strokes(self, keysym: Keysym) -> Option<Vec<Stroke>> {
        let dead = match keysym.raw() {
            key::dead_circumflex => '^',
            key::dead_acute => '´',
            key::dead_grave => '`',
            key::dead_tilde => '~',
            _ => return self.strokes(keysym.key_char()?),
        };
        Some(vec![self.find(dead)?])
    }
}

fn position(keys: &str, character: char) -> Option<usize> {
    keys.chars().position(|key| key == character)
}

impl fmt::Display for Layout {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}
