//! The queue in front of one input device.
//!
//! QEMU's ring holds four events, and a guest program that falls 64 events behind loses them all.
//! So reports wait here: motion is merged, keys are paced, and a release is never dropped.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use virtgpud_base::sync::lock;

use super::keys::is_modifier;
use super::{Event, InputError, Kind, Report, Sink};
use crate::limits::MAX_INPUT_REPORTS;

pub struct Port {
    pub kind: Kind,
    pub sink: Sink,
    state: Mutex<Queues>,
    changed: Notify,
}

#[derive(Default)]
struct Queues {
    is_listening: bool,
    queue: Queue,
    /// The sink has taken a report, and not yet come back for the next.
    is_delivering: bool,
    resets: u64,
    reservations: usize,
    /// What others have sent during the reservations.
    deferred: Queue,
    /// The modifiers that were down when the reservations began.
    lifted: BTreeSet<u16>,
}

#[derive(Default)]
struct Queue {
    reports: VecDeque<Report>,
    /// The keys that are down once all of `reports` has been delivered.
    held: BTreeSet<u16>,
}

impl Queue {
    /// If the guest is away or far behind, only the report's releases are kept.
    fn push(&mut self, mut report: Report, is_listening: bool) {
        if self.reports.back_mut().is_some_and(|last| last.merge(&report)) {
            return;
        }
        let is_open = is_listening && self.reports.len() < MAX_INPUT_REPORTS;
        // A Sync is kept only if an event has been kept since the last one.
        let mut needs_sync = false;
        report.events.retain(|event| {
            let keep = match *event {
                Event::Key(key, false) => self.held.remove(&key),
                Event::Key(key, true) => is_open && self.held.insert(key),
                Event::Sync => return std::mem::take(&mut needs_sync),
                _ => is_open,
            };
            needs_sync |= keep;
            keep
        });
        if !report.events.is_empty() {
            self.reports.push_back(report);
        }
    }
}

impl Port {
    pub fn new(kind: Kind, sink: Sink) -> Arc<Self> {
        Arc::new(Self { kind, sink, state: Mutex::default(), changed: Notify::new() })
    }

    /// Whether a guest is taking events.
    pub fn is_listening(&self) -> bool {
        lock(&self.state).is_listening
    }

    pub fn require_guest(&self) -> Result<(), InputError> {
        if self.is_listening() { Ok(()) } else { Err(InputError::NoDevice(self.kind, self.sink)) }
    }

    /// Whether a key is down once all that was sent has been delivered.
    pub fn is_down(&self, key: u16) -> bool {
        let state = lock(&self.state);
        if state.reservations > 0 { &state.deferred } else { &state.queue }.held.contains(&key)
    }

    pub fn send(&self, report: Report) {
        self.change(|state| {
            let queue = if state.reservations > 0 { &mut state.deferred } else { &mut state.queue };
            queue.push(report, state.is_listening);
        });
    }

    /// Waits, through a pause if need be, until the guest has all that was sent.
    pub async fn delivered(&self) -> Result<(), InputError> {
        let resets = lock(&self.state).resets;
        self.drained(resets, |state| state.deferred.reports.is_empty()).await
    }

    /// Releases every key, and holds back what others send until the last reservation has ended.
    pub fn reserve(self: &Arc<Self>) -> Result<Reservation, InputError> {
        self.require_guest()?;
        let resets = self.change(|state| {
            state.reservations += 1;
            if state.reservations == 1 {
                let held = state.queue.held.clone();
                state.queue.push(Report::keys(held.iter().map(|&key| (key, false))), true);
                state.lifted = held.into_iter().filter(|&key| is_modifier(key)).collect();
                state.deferred.held = state.lifted.clone();
            }
            state.resets
        });
        Ok(Reservation { port: self.clone(), resets })
    }

    async fn drained(&self, resets: u64, also: impl Fn(&Queues) -> bool) -> Result<(), InputError> {
        self.wait_for(|state| {
            if state.resets != resets {
                return Some(Err(InputError::NoDevice(self.kind, self.sink)));
            }
            let is_idle = state.queue.reports.is_empty() && !state.is_delivering;
            (state.is_listening && is_idle && also(state)).then_some(Ok(()))
        })
        .await
    }

    fn change<T>(&self, action: impl FnOnce(&mut Queues) -> T) -> T {
        let outcome = action(&mut lock(&self.state));
        self.changed.notify_waiters();
        outcome
    }

    async fn wait_for<T>(&self, mut check: impl FnMut(&mut Queues) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = check(&mut lock(&self.state)) {
                return found;
            }
            changed.await;
        }
    }
}

/// The use of a port without anyone else's keys in between.
pub struct Reservation {
    port: Arc<Port>,
    resets: u64,
}

impl Reservation {
    /// Returns once the guest has them.
    pub async fn deliver(
        &self,
        reports: impl IntoIterator<Item = Report>,
    ) -> Result<(), InputError> {
        self.port.change(|state| {
            if state.resets == self.resets {
                reports.into_iter().for_each(|report| state.queue.push(report, true));
            }
        });
        self.port.drained(self.resets, |_| true).await
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.port.change(|state| {
            state.reservations -= 1;
            if state.reservations > 0 {
                return;
            }
            let deferred = std::mem::take(&mut state.deferred).reports;
            let mut lifted = std::mem::take(&mut state.lifted);
            // A modifier that was let go unused stays up: a lone tap of Alt would open a menu.
            for event in deferred.iter().flat_map(|report| &report.events) {
                match event {
                    Event::Key(_, true) => break,
                    Event::Key(key, false) => drop(lifted.remove(key)),
                    _ => {}
                }
            }
            let restored = Report::keys(lifted.into_iter().map(|key| (key, true)));
            for report in [restored].into_iter().chain(deferred) {
                state.queue.push(report, true);
            }
        });
    }
}

/// The sink's side.
impl Port {
    pub fn set_listening(&self, is_listening: bool) {
        self.change(|state| state.is_listening = is_listening);
    }

    /// Forgets what was meant for a driver that has gone.
    pub fn reset(&self) {
        self.change(|state| {
            let (resets, reservations) = (state.resets + 1, state.reservations);
            *state = Queues { resets, reservations, ..Queues::default() };
        });
    }

    /// Takes the next report. Call it once the last one has been delivered and its gap has passed.
    pub async fn next(&self) -> Report {
        self.change(|state| state.is_delivering = false);
        self.wait_for(|state| {
            state.queue.reports.pop_front().inspect(|_| state.is_delivering = true)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_still_takes_the_releases_of_held_keys() {
        let port = Port::new(Kind::Keyboard, Sink::Virtio);
        port.set_listening(true);
        port.send(Report::keys([(1, true)]));
        (0..2 * MAX_INPUT_REPORTS).for_each(|_| port.send(Report::chord(&[2])));
        port.send(Report::keys([(3, true), (1, false), (3, false)]));
        let state = &lock(&port.state).queue;
        assert_eq!(state.reports.len(), MAX_INPUT_REPORTS + 1);
        assert_eq!(state.reports.back().unwrap().events, [Event::Key(1, false), Event::Sync]);
    }
}
