//! The layouts us, gb and de, for hosts that have no XKB data.

use kbvm::{Keysym, syms};
use virtgpud_ipc::evdev::KEY_RIGHTALT;

use super::{Layout, LayoutName, Stroke};

/// A run of keys from a first code: what they make alone, with Shift, and with AltGr. A space is
/// nothing.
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

fn strokes(rows: &[Row]) -> impl Iterator<Item = (char, Stroke)> {
    let levels =
        rows.iter().flat_map(|&(first, levels)| (0..3).map(move |n| (first, n, levels[n])));
    levels.flat_map(|(first, level, characters)| {
        let levels = [(level == 2).then_some(KEY_RIGHTALT), None];
        let strokes = (first..).map(move |key| Stroke { key, shift: level == 1, levels });
        characters.chars().zip(strokes).filter(|&(character, _)| character != ' ')
    })
}

pub fn us_key(character: char) -> Option<u16> {
    strokes(US).find(|&(found, _)| found == character).map(|(_, stroke)| stroke.key)
}

/// The commonest sequences, which need no Compose file.
pub fn offer_accents(layout: &mut Layout) {
    for (dead, sign, accented) in ACCENTS {
        layout.offer_sequence(sign, vec![dead; 2]);
        for (result, base) in accented.chars().zip(ACCENT_BASES.chars()) {
            layout.offer_sequence(result, vec![dead, Keysym::from_char(base)]);
        }
    }
}

impl Layout {
    pub fn builtin(name: &LayoutName) -> Option<Self> {
        let (rows, accents) = match name.to_string().as_str() {
            "us" => (US, &[][..]),
            "gb" => (GB, &[][..]),
            "de" => (DE, &ACCENTS[..]),
            _ => return None,
        };
        let mut layout = Self::new(name.clone());
        for (character, stroke) in strokes(rows) {
            let dead = accents.iter().find(|accent| accent.1 == character);
            let keysym = dead.map_or(Keysym::from_char(character), |accent| accent.0);
            layout.offer(false, keysym, stroke);
            // Caps Lock turns these two into capitals that no Shift undoes.
            if !matches!(character, 'ß' | 'µ') {
                let shift = stroke.shift != character.is_alphabetic();
                layout.offer(true, keysym, Stroke { shift, ..stroke });
            }
        }
        offer_accents(&mut layout);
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
