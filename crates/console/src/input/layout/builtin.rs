//! The layouts us, gb and de, for hosts that have no XKB data.

use kbvm::{Keysym, syms};
use virtgpud_ipc::evdev::KEY_RIGHTALT;

use super::{Layout, LayoutName, Stroke};

/// A run of keys with consecutive codes: the first key's evdev code, and what the keys make alone,
/// with Shift, and with AltGr. A space stands for a key that makes nothing.
type Row = (u16, [&'static str; 3]);

const US: &[Row] = &[
    (2, ["1234567890-=", "!@#$%^&*()_+", ""]),
    (16, ["qwertyuiop[]", "QWERTYUIOP{}", ""]),
    (30, ["asdfghjkl;'` \\", "ASDFGHJKL:\"~ |", ""]),
    (44, ["zxcvbnm,./", "ZXCVBNM<>?", ""]),
];
const GB: &[Row] = &[
    (2, ["1234567890-=", "!\"£$%^&*()_+", "   €"]),
    US[1],
    (30, ["asdfghjkl;'` #", "ASDFGHJKL:@¬ ~", ""]),
    US[3],
    (86, ["\\", "|", ""]),
];
const DE: &[Row] = &[
    (2, ["1234567890ß´", "!\"§$%&/()=?`", " ²³   {[]}\\"]),
    (16, ["qwertzuiopü+", "QWERTZUIOPÜ*", "@ €        ~"]),
    (30, ["asdfghjklöä^ #", "ASDFGHJKLÖÄ° '", ""]),
    (44, ["yxcvbnm,.-", "YXCVBNM;:_", "      µ"]),
    (86, ["<", ">", "|"]),
];

/// The German dead keys: each one's sign, and what it makes of the characters in `ACCENT_BASES`.
const ACCENTS: [(Keysym, char, &str); 3] = [
    (syms::dead_circumflex, '^', "^âêîôûÂÊÎÔÛ"),
    (syms::dead_acute, '´', "'áéíóúÁÉÍÓÚ"),
    (syms::dead_grave, '`', "`àèìòùÀÈÌÒÙ"),
];
const ACCENT_BASES: &str = " aeiouAEIOU";

/// Each character of `rows`, with the stroke that makes it.
fn strokes(rows: &[Row]) -> impl Iterator<Item = (char, Stroke)> {
    let mut strokes = Vec::new();
    for &(first_key, [plain, shifted, with_altgr]) in rows {
        let levels =
            [(plain, false, None), (shifted, true, None), (with_altgr, false, Some(KEY_RIGHTALT))];
        for (characters, shift, third) in levels {
            for (key, character) in (first_key..).zip(characters.chars()) {
                if character != ' ' {
                    strokes.push((character, Stroke { key, shift, levels: [third, None] }));
                }
            }
        }
    }
    strokes.into_iter()
}

/// The key that has `character` on a US keyboard.
pub fn us_key(character: char) -> Option<u16> {
    strokes(US).find(|&(found, _)| found == character).map(|(_, stroke)| stroke.key)
}

/// Adds the commonest sequences with dead keys, which thus need no Compose file.
pub fn add_accents(layout: &mut Layout) {
    for (dead, sign, accented) in ACCENTS {
        layout.add_sequence(sign, vec![dead; 2]);
        for (result, base) in accented.chars().zip(ACCENT_BASES.chars()) {
            layout.add_sequence(result, vec![dead, Keysym::from_char(base)]);
        }
    }
}

impl Layout {
    /// The built-in layout `name`, if there is one.
    pub fn builtin(name: &LayoutName) -> Option<Self> {
        let (rows, accents) = match name.to_string().as_str() {
            "us" => (US, &[][..]),
            "gb" => (GB, &[][..]),
            "de" => (DE, &ACCENTS[..]),
            _ => return None,
        };
        let mut layout = Self::new(name.clone());
        for (character, stroke) in strokes(rows) {
            let dead = accents.iter().find(|&&(_, sign, _)| sign == character);
            let keysym = dead.map_or(Keysym::from_char(character), |&(keysym, ..)| keysym);
            layout.add_stroke(false, keysym, stroke);
            // Caps Lock turns these two into capitals that no Shift undoes.
            if !matches!(character, 'ß' | 'µ') {
                let shift = stroke.shift != character.is_alphabetic();
                layout.add_stroke(true, keysym, Stroke { shift, ..stroke });
            }
        }
        add_accents(&mut layout);
        Some(layout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_type_as_xkb_does() {
        for (name, rows, more) in [("us", US, ""), ("gb", GB, ""), ("de", DE, "âÉù")] {
            let name = name.parse().unwrap();
            let (ours, xkb) = (Layout::builtin(&name), super::super::xkb::load(&name));
            let (ours, xkb) = (ours.unwrap(), xkb.unwrap());
            for character in strokes(rows).map(|(character, _)| character).chain(more.chars()) {
                for caps_lock in [false, true] {
                    let [ours, xkb] =
                        [&ours, &xkb].map(|it| it.type_character(character, caps_lock));
                    assert!(ours.is_some() && ours == xkb, "{name} {character} {ours:?} {xkb:?}");
                }
            }
        }
    }
}
