//! The unit in which input is queued for the guest.

use std::time::Duration;

use virtgpud_ipc::evdev::Event;

use crate::limits::KEY_GAP;

/// A group of evdev events that reach the guest together.
#[derive(Debug)]
pub struct Report {
    pub events: Vec<Event>,
    /// The pause before the next report.
    pub gap: Duration,
}

impl Report {
    /// A report that presses or releases keys one after another. Each change is a Linux key code,
    /// and `true` for a press. The pause after the report is [`KEY_GAP`] for each change.
    pub fn keys(changes: impl IntoIterator<Item = (u16, bool)>) -> Self {
        let mut events = Vec::new();
        let mut gap = Duration::ZERO;
        for (key, down) in changes {
            events.extend([Event::Key(key, down), Event::Sync]);
            gap += KEY_GAP;
        }
        Self { events, gap }
    }

    /// A report that presses `keys` in order, and releases them in reverse.
    pub fn chord(keys: &[u16]) -> Self {
        let presses = keys.iter().map(|&key| (key, true));
        let releases = keys.iter().rev().map(|&key| (key, false));
        Self::keys(presses.chain(releases))
    }

    /// A report that moves the pointer along both axes.
    pub fn motion(x: Event, y: Event) -> Self {
        Self { events: vec![x, y, Event::Sync], gap: Duration::ZERO }
    }

    /// Whether the report presses or releases a key or a button.
    pub fn has_key(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Key(..)))
    }

    /// This report, with `gap` in place of its own pause.
    pub fn with_gap(self, gap: Duration) -> Self {
        Self { gap, ..self }
    }

    /// Merges `later` into this report, if both are nothing but motion of the same kind: a later
    /// position replaces this one, and relative moves add up. Returns whether it has merged them.
    pub(super) fn merge(&mut self, later: &Self) -> bool {
        use Event::{Absolute, Relative, Sync};
        match (&mut self.events[..], &later.events[..]) {
            (
                [Absolute(_, x), Absolute(_, y), Sync],
                [Absolute(_, new_x), Absolute(_, new_y), Sync],
            ) => {
                *x = *new_x;
                *y = *new_y;
            }
            ([Relative(_, x), Relative(_, y), Sync], [Relative(_, dx), Relative(_, dy), Sync]) => {
                *x = x.saturating_add(*dx);
                *y = y.saturating_add(*dy);
            }
            _ => return false,
        }
        true
    }
}
