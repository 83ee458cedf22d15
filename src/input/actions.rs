//! What a script does with the input devices: key chords by name, and clicks.

use std::sync::Arc;
use std::time::Duration;

use xkeysym::Keysym;

use super::keys::{self, KEY_LEFTSHIFT, KEY_RIGHTALT};
use super::{Buttons, Input, InputError, Seat};
use crate::limits::HOVER_TIME;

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

fn keysym_named(name: &str) -> Option<Keysym> {
    let plain = |name: &str| name.replace('_', "").to_lowercase();
    let wanted = plain(name);
    let wanted =
        ALIASES.iter().find(|(alias, _)| *alias == wanted).map_or(wanted, |(_, name)| plain(name));
    let is_it = |keysym: &Keysym| {
        keysym
            .name()
            .and_then(|name| name.strip_prefix("XK_"))
            .is_some_and(|name| plain(name) == wanted)
    };
    (0xff00..=0xffff).chain(0x20..0x7f).map(Keysym::new).find(is_it)
}

impl Input {
    /// The keys of a chord such as `ctrl+alt+t` or `shift-F10`, in the order of pressing.
    fn parse_chord(&self, chord: &str) -> Result<Vec<u16>, InputError> {
        let (mut rest, mut pressed) = (chord, Vec::new());
        loop {
            // A name has at least one character, so that `ctrl++` and `-` work.
            let end = rest
                .char_indices()
                .skip(1)
                .find(|(_, c)| matches!(c, '+' | '-'))
                .map(|(index, _)| index);
            let name = &rest[..end.unwrap_or(rest.len())];
            let unknown = || InputError::UnknownKey(name.to_owned());
            let keysym = match name.parse::<char>() {
                // In `ctrl+C` the capital is only a habit of writing.
                Ok(character) if name != chord => Keysym::from_char(character.to_ascii_lowercase()),
                Ok(character) => Keysym::from_char(character),
                Err(_) => keysym_named(name).ok_or_else(unknown)?,
            };
            match keys::from_keysym(keysym) {
                Some(key) => pressed.push(key),
                None => {
                    let stroke = *self
                        .layout
                        .keysym_strokes(keysym)
                        .ok_or_else(unknown)?
                        .first()
                        .ok_or_else(unknown)?;
                    pressed.extend(stroke.needs_shift(false).then_some(KEY_LEFTSHIFT));
                    pressed.extend(
                        stroke.altgr.then_some(KEY_RIGHTALT).into_iter().chain([stroke.key]),
                    );
                }
            }
            let Some(end) = end else { return Ok(pressed) };
            rest = &rest[end + 1..];
        }
    }

    /// Presses each chord in turn, for `hold`. If any name is unknown, none is pressed.
    pub async fn press(
        self: &Arc<Self>,
        chords: &[String],
        hold: Duration,
    ) -> Result<(), InputError> {
        let chords =
            chords.iter().map(|chord| self.parse_chord(chord)).collect::<Result<Vec<_>, _>>()?;
        // Dropping the seat releases the keys, should the caller leave in the middle.
        let mut seat = Seat::new(self.clone());
        for chord in chords {
            self.keyboard.require_guest()?;
            chord.iter().for_each(|&key| seat.key(key, true));
            if !hold.is_zero() {
                self.keyboard.delivered().await?;
                tokio::time::sleep(hold).await;
            }
            chord.iter().rev().for_each(|&key| seat.key(key, false));
            self.keyboard.delivered().await?;
        }
        Ok(())
    }

    /// Moves the pointer to a pixel of a head, and clicks `count` times.
    pub async fn click(
        self: &Arc<Self>,
        head: usize,
        (x, y): (u32, u32),
        button: Buttons,
        count: u8,
    ) -> Result<(), InputError> {
        self.tablet.require_guest()?;
        let mut seat = Seat::new(self.clone());
        seat.point(head, x, y, Buttons(0));
        self.tablet.delivered().await?;
        tokio::time::sleep(HOVER_TIME).await;
        for buttons in [button, Buttons(0)].into_iter().cycle().take(2 * usize::from(count)) {
            seat.point(head, x, y, buttons);
        }
        self.tablet.delivered().await
    }
}
