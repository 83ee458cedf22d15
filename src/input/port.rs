//! The queue in front of one input device.
//!
//! QEMU's ring holds four events, and a guest program that falls 64 events behind loses them all.
//! So reports wait here: motion is merged, keys are paced, and a release is never dropped.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::{InputError, Kind};
use crate::limits::{KEY_GAP, MAX_INPUT_REPORTS};
use crate::sync::lock;

/// As in Linux's evdev.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Key(u16, bool),
    Relative(u16, i32),
    Absolute(u16, i32),
    /// Ends the events that happen at once.
    Sync,
}

/// Events that reach the guest together.
#[derive(Debug)]
pub struct Report {
    pub events: Vec<Event>,
    /// The pause before the next report.
    pub gap: Duration,
}

impl Report {
    /// Presses and releases keys, one after another.
    pub fn keys(changes: impl IntoIterator<Item = (u16, bool)>) -> Self {
        let events: Vec<_> = changes
            .into_iter()
            .flat_map(|(key, down)| [Event::Key(key, down), Event::Sync])
            .collect();
        Self { gap: KEY_GAP * (events.len() as u32 / 2), events }
    }

    /// Presses `keys` in order, and releases them in reverse.
    pub fn chord(keys: &[u16]) -> Self {
        Self::keys(
            keys.iter().map(|&key| (key, true)).chain(keys.iter().rev().map(|&key| (key, false))),
        )
    }

    pub fn motion(x: Event, y: Event) -> Self {
        Self { events: vec![x, y, Event::Sync], gap: Duration::ZERO }
    }

    pub fn followed_by(self, gap: Duration) -> Self {
        Self { gap, ..self }
    }

    /// Folds `later` into this report, if both are nothing but motion.
    fn merge(&mut self, later: &Self) -> bool {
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

pub struct Port {
    pub kind: Kind,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    is_listening: bool,
    reports: VecDeque<Report>,
    /// The sink has taken a report, and not yet come back for the next.
    is_delivering: bool,
    /// The keys that are down once all of `reports` has been delivered.
    held: HashSet<u16>,
    resets: u64,
}

impl Port {
    pub fn new(kind: Kind) -> Arc<Self> {
        Arc::new(Self { kind, state: Mutex::default(), changed: Notify::new() })
    }

    /// Whether a guest is taking events.
    pub fn is_listening(&self) -> bool {
        lock(&self.state).is_listening
    }

    pub fn require_guest(&self) -> Result<(), InputError> {
        if self.is_listening() { Ok(()) } else { Err(InputError::NoDevice(self.kind.name())) }
    }

    /// Queues a report. If the guest is away or far behind, only its releases are kept.
    pub fn send(&self, mut report: Report) {
        self.change(|state| {
            if state.reports.back_mut().is_some_and(|last| last.merge(&report)) {
                return;
            }
            let is_open = state.is_listening && state.reports.len() < MAX_INPUT_REPORTS;
            let mut is_empty = true;
            report.events.retain(|event| {
                let keep = match *event {
                    Event::Key(key, false) => state.held.remove(&key),
                    Event::Key(key, true) => is_open && state.held.insert(key),
                    Event::Sync => return !std::mem::replace(&mut is_empty, true),
                    _ => is_open,
                };
                is_empty &= !keep;
                keep
            });
            if !report.events.is_empty() {
                state.reports.push_back(report);
            }
        });
    }

    /// Waits, through a pause if need be, until the guest has all that was sent.
    pub async fn delivered(&self) -> Result<(), InputError> {
        let resets = lock(&self.state).resets;
        self.wait_for(|state| {
            if state.resets != resets {
                return Some(Err(InputError::NoDevice(self.kind.name())));
            }
            (state.is_listening && state.reports.is_empty() && !state.is_delivering)
                .then_some(Ok(()))
        })
        .await
    }

    fn change(&self, action: impl FnOnce(&mut State)) {
        action(&mut lock(&self.state));
        self.changed.notify_waiters();
    }

    async fn wait_for<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = check(&mut lock(&self.state)) {
                return found;
            }
            changed.await;
        }
    }
}

/// The sink's side.
impl Port {
    pub fn set_listening(&self, is_listening: bool) {
        self.change(|state| state.is_listening = is_listening);
    }

    /// Forgets what was meant for a driver that has gone.
    pub fn reset(&self) {
        self.change(|state| *state = State { resets: state.resets + 1, ..State::default() });
    }

    /// Takes the next report. Call it once the last one has been delivered and its gap has passed.
    pub async fn next(&self) -> Report {
        self.change(|state| state.is_delivering = false);
        self.wait_for(|state| state.reports.pop_front().inspect(|_| state.is_delivering = true))
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_still_takes_the_releases_of_held_keys() {
        let port = Port::new(Kind::Keyboard);
        port.set_listening(true);
        port.send(Report::keys([(1, true)]));
        (0..2 * MAX_INPUT_REPORTS).for_each(|_| port.send(Report::chord(&[2])));
        port.send(Report::keys([(3, true), (1, false), (3, false)]));
        let state = lock(&port.state);
        assert_eq!(state.reports.len(), MAX_INPUT_REPORTS + 1);
        assert_eq!(state.reports.back().unwrap().events, [Event::Key(1, false), Event::Sync]);
    }
}
