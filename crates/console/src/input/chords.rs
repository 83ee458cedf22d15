//! What a script does with the keyboard: chords by name, which it presses or holds.

use std::sync::Arc;
use std::time::Duration;

use kbvm::Keysym;
use virtgpud_base::sync::lock;
use virtgpud_ipc::evdev::to_scancode;

use super::layout::Stroke;
use super::{Input, InputError, Keyboard, Kind, Report, Sink, keys};

/// Short names, and the X11 keysym names that they stand for.
const ALIASES: [(&str, &str); 19] = [
    ("ctrl", "Control_L"),
    ("control", "Control_L"),
    ("alt", "Alt_L"),
    ("altgr", "Alt_R"),
    ("shift", "Shift_L"),
    ("super", "Super_L"),
    ("meta", "Super_L"),
    ("win", "Super_L"),
    ("enter", "Return"),
    ("esc", "Escape"),
    ("del", "Delete"),
    ("ins", "Insert"),
    ("pgup", "Prior"),
    ("pageup", "Prior"),
    ("pgdn", "Next"),
    ("pagedown", "Next"),
    ("sysrq", "Print"),
    ("kpenter", "KP_Enter"),
    ("ret", "Return"),
];

/// The keysym for a key's name or alias. Letter case counts only where it tells two keysyms apart,
/// and underscores never count.
fn keysym_named(name: &str) -> Option<Keysym> {
    let plain = |name: &str| name.replace('_', "").to_lowercase();
    let wanted = plain(name);
    let name = ALIASES.iter().find(|(alias, _)| *alias == wanted).map_or(name, |(_, name)| name);
    Keysym::from_str(name).or_else(|| Keysym::from_str_insensitive(name)).or_else(|| {
        Keysym::all().find(|keysym| keysym.name().is_some_and(|name| plain(name) == wanted))
    })
}

/// The names in a chord such as `ctrl+alt+t` or `shift-F10`.
fn names(chord: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(chord);
    std::iter::from_fn(move || {
        let text = rest?;
        // A name has at least one character, so that `ctrl++` and `-` work.
        let end = text.char_indices().skip(1).find(|(_, c)| matches!(c, '+' | '-'));
        rest = end.map(|(index, _)| &text[index + 1..]);
        Some(&text[..end.map_or(text.len(), |(index, _)| index)])
    })
}

impl Input {
    /// The keys of a chord, in the order of pressing. A letter that needs a dead key makes two chords.
    fn parse_chord(&self, chord: &str) -> Result<Vec<Vec<u16>>, InputError> {
        let mut pressed = Vec::new();
        for name in names(chord) {
            let is_alone = name == chord;
            match self.strokes_named(name, is_alone)?[..] {
                [stroke] => pressed.extend(stroke.chord()),
                ref all if is_alone => return Ok(all.iter().map(|one| one.chord()).collect()),
                _ => return Err(self.no_key(name)),
            }
        }
        if self.port(Kind::Keyboard).sink == Sink::Qmp
            && pressed.iter().any(|&key| to_scancode(key).is_none())
        {
            return Err(InputError::NoScancode(chord.into()));
        }
        Ok(vec![pressed])
    }

    /// The strokes for one name of a chord. `is_alone` says that the chord has no other name.
    fn strokes_named(&self, name: &str, is_alone: bool) -> Result<Vec<Stroke>, InputError> {
        let keysym = match name.parse::<char>() {
            Ok(character) if is_alone => Keysym::from_char(character),
            // In `ctrl+C` the capital is only a habit of writing.
            Ok(character) => Keysym::from_char(character).to_lowercase(),
            Err(_) => keysym_named(name).ok_or_else(|| InputError::UnknownKey(name.into()))?,
        };
        if let Some(key) = keys::from_keysym(keysym) {
            return Ok(vec![Stroke::plain(key)]);
        }
        if !is_alone && let Some(stroke) = self.layout.foreign_shortcut(keysym) {
            return Ok(vec![stroke]);
        }
        self.layout.type_keysym(keysym, false).ok_or_else(|| self.no_key(name))
    }

    /// Presses each chord in turn, and holds it for `hold`. If any name is unknown, nothing is
    /// pressed.
    pub async fn press(
        self: &Arc<Self>,
        chords: &[String],
        hold: Duration,
    ) -> Result<(), InputError> {
        let chords =
            chords.iter().map(|chord| self.parse_chord(chord)).collect::<Result<Vec<_>, _>>()?;
        // Dropping the keyboard releases the keys, even if the caller leaves in the middle.
        let mut keyboard = Keyboard::new(self.clone());
        for mut chord in chords.concat() {
            let port = keyboard.follow_guest();
            port.require_guest()?;
            // A key that a script holds must stay down after this chord.
            chord.retain(|&key| !(lock(&self.held_keys).contains(&key) && port.is_down(key)));
            for &key in &chord {
                keyboard.key(key, true);
            }
            if !hold.is_zero() {
                port.delivered().await?;
                tokio::time::sleep(hold).await;
            }
            for &key in chord.iter().rev() {
                keyboard.key(key, false);
            }
            port.delivered().await?;
        }
        Ok(())
    }

    /// All the keys of `chords`, in order.
    fn keys_of(&self, chords: &[String]) -> Result<Vec<u16>, InputError> {
        let chords: Result<Vec<_>, _> =
            chords.iter().map(|chord| self.parse_chord(chord)).collect();
        Ok(chords?.concat().concat())
    }

    /// Presses or releases the keys of `chords`, and leaves them so.
    pub async fn set_keys(&self, chords: &[String], is_down: bool) -> Result<(), InputError> {
        self.send_held(self.keys_of(chords)?, is_down).await
    }

    /// Releases all that [`Self::set_keys`] has pressed.
    pub async fn release_keys(&self) -> Result<(), InputError> {
        let keys = lock(&self.held_keys).iter().copied().collect();
        self.send_held(keys, false).await
    }

    /// Presses or releases `keys`, and keeps track of the ones that scripts hold.
    async fn send_held(&self, keys: Vec<u16>, is_down: bool) -> Result<(), InputError> {
        if keys.is_empty() {
            return Ok(());
        }
        let port = self.port(Kind::Keyboard);
        port.require_guest()?;
        for key in keys {
            let mut held = lock(&self.held_keys);
            if is_down {
                held.insert(key);
            } else {
                held.remove(&key);
            }
            if is_down {
                port.send(Report::keys([(key, true)]));
            } else {
                // The guest may have moved on to the other keyboard since the key went down.
                for ports in &self.ports {
                    ports[Kind::Keyboard as usize].send(Report::keys([(key, false)]));
                }
            }
        }
        port.delivered().await
    }
}
