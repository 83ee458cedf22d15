//! The unit in which input is queued for the guest.

use std::time::Duration;

use virtgpud_ipc::evdev::Event;

use crate::limits::KEY_GAP;

/// Events that reach the guest together.
#[derive(Debug)]
pub struct Report {
    pub events: Vec<Event>,
    /// The pause before the next report.
    pub gap: Duration,
}

impl Report {
    /// A report that presses or releases keys one after another. `true` is a press.
    pub fn keys(changes: impl IntoIterator<Item = (u16, bool)>) -> Self {
        let events: Vec<_> = changes
            .into_iter()
            .flat_map(|(key, down)| [Event::Key(key, down), Event::Sync])
            .collect();
        Self { gap: KEY_GAP * (events.len() as u32 / 2), events }
    }

    /// A report that presses `keys` in order, and releases them in reverse.
    pub fn chord(keys: &[u16]) -> Self {
        Self::keys(
            keys.iter().map(|&key| (key, true)).chain(keys.iter().rev().map(|&key| (key, false))),
        )
    }

    /// A report that moves the pointer along both axes.
    pub fn motion(x: Event, y: Event) -> Self {
        Self { events: vec![x, y, Event::Sync], gap: Duration::ZERO }
    }

    /// Whether the report presses or releases a key or a button.
    pub fn has_key(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Key(..)))
    }

    /// This report with another pause after it.
    pub fn followed_by(self, gap: Duration) -> Self {
        Self { gap, ..self }
    }

    /// Folds `later` into this report, if both are nothing but motion. Returns whether it did.
    pub(super) fn merge(&mut self, later: &Self) -> bool {
        use Event::{Absolute, Relative, Sync};
        match (&mut self.events[..], &later.events[..]) {
            (
                [Absolute(_, x), Absolute(_, y), Sync],
                [Absolute(_, new_x), Absolute(_, new_y), Sync],
            ) => {
                (*x, *y) = (*new_x, *new_y);
            }
            ([Relative(_, x), Relative(_, y), Sync], [Relative(_, dx), Relative(_, dy), Sync]) => {
                (*x, *y) = (x.saturating_add(*dx), y.saturating_add(*dy));
            }
            _ => return false,
        }
        true
    }
}
