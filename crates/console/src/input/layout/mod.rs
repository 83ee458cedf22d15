//! The guest's keyboard layout, backwards: which keys make which character.

mod builtin;
mod scripts;
mod xkb;

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use kbvm::{Keysym, syms};
use virtgpud_ipc::console::LayoutName;
use virtgpud_ipc::evdev::{KEY_CAPSLOCK, KEY_ENTER, KEY_LEFTSHIFT, KEY_SPACE, KEY_TAB};

pub use self::scripts::latin_twin;

/// One key, with the modifiers that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stroke {
    pub key: u16,
    pub shift: bool,
    /// The keys that choose the third level and the fifth. The first is usually AltGr.
    pub levels: [Option<u16>; 2],
}

impl Stroke {
    /// A key without modifiers.
    pub fn plain(key: u16) -> Self {
        Self { key, shift: false, levels: [None; 2] }
    }

    /// The stroke's modifiers and its key, in the order of pressing.
    pub fn chord(self) -> Vec<u16> {
        let [third, fifth] = self.levels;
        [self.shift.then_some(KEY_LEFTSHIFT), third, fifth, Some(self.key)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Ranks the strokes that make the same character. The cheapest is the likeliest to work in any
    /// guest.
    fn cost(self) -> impl Ord {
        let [third, fifth] = self.levels.map(|key| key.is_some());
        (fifth, third, self.key > KEY_SPACE, self.shift, self.key)
    }
}

/// A keyboard layout, as a map from keysyms to the keys that make them.
pub struct Layout {
    pub name: LayoutName,
    /// The best stroke for each keysym: first with Caps Lock off, then with it on.
    strokes: [HashMap<Keysym, Stroke>; 2],
    /// The sequences that begin with a dead key, by their result.
    accented: HashMap<Keysym, Vec<Keysym>>,
    /// Whether the Caps Lock key does that job. Colemak and Neo, for example, put it to another
    /// use.
    pub has_caps_lock: bool,
}

/// The one keysym under which a character is stored. Many characters have two, and layouts and
/// viewers use both.
fn canonical(keysym: Keysym) -> Keysym {
    match keysym.char() {
        Some(character) if !keysym.is_keypad() => Keysym::from_char(character),
        _ => keysym,
    }
}

/// Building a layout.
impl Layout {
    /// Reads the layout `name` from XKB's data. A host without that data still has the built-in
    /// layouts.
    pub fn load(name: &LayoutName) -> Result<Self> {
        xkb::load(name).or_else(|error| Self::builtin(name).ok_or(error))
    }

    /// Fails as `load` does, without the work of finding the strokes and dead keys.
    pub fn check(name: &LayoutName) -> Result<()> {
        if Self::builtin(name).is_some() { Ok(()) } else { xkb::keymap(name).map(drop) }
    }

    /// A layout with only the keys that every layout has.
    fn new(name: LayoutName) -> Self {
        let mut layout = Self {
            name,
            strokes: Default::default(),
            accented: HashMap::new(),
            has_caps_lock: true,
        };
        for caps_lock in [false, true] {
            layout.add_stroke(caps_lock, syms::space, Stroke::plain(KEY_SPACE));
            layout.add_stroke(caps_lock, syms::Tab, Stroke::plain(KEY_TAB));
            layout.add_stroke(caps_lock, syms::Return, Stroke::plain(KEY_ENTER));
            let back = Stroke { shift: true, ..Stroke::plain(KEY_TAB) };
            layout.add_stroke(caps_lock, syms::ISO_Left_Tab, back);
        }
        layout
    }

    /// Records that `stroke` makes `keysym`, unless a cheaper stroke does.
    fn add_stroke(&mut self, caps_lock: bool, keysym: Keysym, stroke: Stroke) {
        let best = self.strokes[usize::from(caps_lock)].entry(canonical(keysym)).or_insert(stroke);
        *best = std::cmp::min_by_key(*best, stroke, |stroke| stroke.cost());
    }

    /// Records that `sequence` makes `result`, unless a cheaper sequence does. Call it only after
    /// all strokes have been added.
    fn add_sequence(&mut self, result: char, sequence: Vec<Keysym>) {
        // An accent by itself is its dead key and a space on every system, and not so when doubled.
        let cost = |sequence: &[Keysym]| {
            let costs = sequence.iter().map(|&keysym| Some(self.find(keysym, false)?.cost()));
            let mut costs = costs.collect::<Option<Vec<_>>>()?;
            costs.sort_by(|a, b| b.cmp(a));
            Some((sequence.len(), !sequence.ends_with(&[syms::space]), costs))
        };
        let result = Keysym::from_char(result);
        let known = self.accented.get(&result).and_then(|known| cost(known));
        if cost(&sequence).is_some_and(|cost| known.is_none_or(|known| cost < known)) {
            self.accented.insert(result, sequence);
        }
    }
}

/// Looking keys up in a layout.
impl Layout {
    fn find(&self, keysym: Keysym, caps_lock: bool) -> Option<Stroke> {
        self.strokes[usize::from(caps_lock)].get(&canonical(keysym)).copied()
    }

    /// The keys to press, one after another, to type `character`.
    pub fn type_character(&self, character: char, caps_lock: bool) -> Option<Vec<Stroke>> {
        let keysym = match character {
            '\n' | '\r' => syms::Return,
            '\t' => syms::Tab,
            // These have keysyms too, such as Escape's, but text must not press those.
            _ if character.is_control() => return None,
            _ => Keysym::from_char(character),
        };
        self.type_keysym(keysym, caps_lock)
    }

    /// Every character that [`Self::type_character`] can type.
    pub fn characters(&self) -> String {
        let keysyms = self.strokes.iter().flat_map(HashMap::keys).chain(self.accented.keys());
        let all: BTreeSet<_> =
            keysyms.filter_map(|keysym| keysym.char()).chain(['\n', '\u{a0}']).collect();
        all.into_iter()
            .filter(|&character| self.type_character(character, false).is_some())
            .collect()
    }

    /// The keys to press, one after another, to make `keysym`. A viewer's own dead key stays a dead
    /// key, and waits for its letter in the guest.
    pub fn type_keysym(&self, keysym: Keysym, caps_lock: bool) -> Option<Vec<Stroke>> {
        let keysym = canonical(keysym);
        let strokes_with = |caps_lock| match self.find(keysym, caps_lock) {
            Some(stroke) => Some(vec![stroke]),
            None => self.accented.get(&keysym)?.iter().map(|&s| self.find(s, caps_lock)).collect(),
        };
        // Some characters exist only in the other state of Caps Lock.
        let toggled = || {
            let toggle = vec![Stroke::plain(KEY_CAPSLOCK)];
            let strokes = strokes_with(!caps_lock).filter(|_| self.has_caps_lock)?;
            Some([toggle.clone(), strokes, toggle].concat())
        };
        // The last resort is a character that looks the same.
        let nearest = || match keysym {
            syms::nobreakspace => Some(syms::space),
            syms::dead_circumflex => Some(syms::asciicircum),
            syms::dead_grave => Some(syms::grave),
            syms::dead_tilde => Some(syms::asciitilde),
            _ => None,
        };
        strokes_with(caps_lock)
            .or_else(toggled)
            .or_else(|| Some(vec![self.find(nearest()?, caps_lock)?]))
    }

    /// The key that a letter means in a shortcut with Ctrl, Alt or Super, if the layout is of
    /// another script than the letter.
    pub fn foreign_shortcut(&self, keysym: Keysym) -> Option<Stroke> {
        let own = |keysym| self.find(keysym, false).filter(|stroke| stroke.levels == [None; 2]);
        let keysym = keysym.to_lowercase();
        if own(keysym).is_some() {
            return None;
        }
        let latin = latin_twin(keysym)?;
        own(Keysym::from_char(latin)).or_else(|| builtin::us_key(latin).map(Stroke::plain))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chords(layout: &str, caps_lock: bool, text: &str) -> Vec<Vec<u16>> {
        let layout = xkb::load(&layout.parse().unwrap()).unwrap();
        let strokes = text.chars().flat_map(|c| layout.type_character(c, caps_lock).unwrap());
        strokes.map(Stroke::chord).collect()
    }

    #[test]
    fn levels_dead_keys_and_caps_lock_are_all_used() {
        assert_eq!(chords("fr", false, "a1ê@"), [&[16][..], &[42, 2], &[26], &[18], &[100, 11]]);
        assert_eq!(chords("ru", true, "яЯ"), [&[42, 44][..], &[44]]);
        assert_eq!(chords("us(intl)", false, "éê"), [&[100, 18][..], &[42, 7], &[18]]);
        // Neo reaches its third level with the key that is Caps Lock elsewhere.
        assert_eq!(chords("de(neo)", false, "{"), [[43, 32]]);
        // With Caps Lock on, this key makes a capital whether or not Shift is held.
        assert_eq!(chords("de", true, "ß").concat(), [58, 12, 58]);
    }

    #[test]
    fn every_layout_of_xkb_has_its_characters() {
        for name in xkb::names() {
            let layout = xkb::load(&name).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!(layout.type_character(' ', false), Some(vec![Stroke::plain(KEY_SPACE)]));
            let characters = layout.strokes[0].keys().filter_map(|keysym| keysym.char());
            let count = characters.filter(|c| !c.is_control()).count();
            assert!(count > 30 || name.layout == "brai", "{name} has {count} characters");
        }
    }
}
