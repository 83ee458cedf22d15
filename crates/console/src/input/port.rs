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

/// The reports that wait for one device of one sink.
pub struct Port {
    pub kind: Kind,
    pub sink: Sink,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// Whether the guest is reading the device.
    is_listening: bool,
    /// The reports that go to the guest next.
    queue: Queue,
    /// Whether the sink has taken a report, and has not yet come back for the next.
    is_delivering: bool,
    /// How often the guest has reset the device.
    resets: u64,
    /// How many [`Reservation`]s exist.
    reservations: usize,
    /// The reports that others have sent while the port is reserved.
    deferred: Queue,
    /// The modifiers that were down when the first reservation began, and that it has released.
    lifted_modifiers: BTreeSet<u16>,
}

#[derive(Default)]
struct Queue {
    reports: VecDeque<Report>,
    /// The keys that are down once all of `reports` has been delivered.
    held: BTreeSet<u16>,
}

impl Queue {
    /// Appends `report`. If the guest is away or far behind, only its releases are kept.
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

    /// Fails unless a guest is taking events.
    pub fn require_guest(&self) -> Result<(), InputError> {
        if self.is_listening() { Ok(()) } else { Err(InputError::NoDevice(self.kind, self.sink)) }
    }

    /// Whether a key is down once all that was sent has been delivered.
    pub fn is_down(&self, key: u16) -> bool {
        let state = lock(&self.state);
        let queue = if state.reservations > 0 { &state.deferred } else { &state.queue };
        queue.held.contains(&key)
    }

    /// Queues `report`, or defers it while the port is reserved.
    pub fn send(&self, report: Report) {
        self.change(|state| {
            let queue = if state.reservations > 0 { &mut state.deferred } else { &mut state.queue };
            queue.push(report, state.is_listening);
        });
    }

    /// Waits until the guest has taken all that was sent, even through a pause of the VM. Fails if
    /// the guest resets the device.
    pub async fn delivered(&self) -> Result<(), InputError> {
        self.drained(self.resets(), |state| state.deferred.reports.is_empty()).await
    }

    /// How often the guest has reset the device.
    pub fn resets(&self) -> u64 {
        lock(&self.state).resets
    }

    /// Sends `reports`, even past a reservation or during a pause, and returns once the guest has taken them. Fails once
    /// [`Self::resets`] is no longer `resets`.
    pub async fn deliver(
        &self,
        resets: u64,
        reports: impl IntoIterator<Item = Report>,
    ) -> Result<(), InputError> {
        self.change(|state| {
            if state.resets == resets {
                for report in reports {
                    state.queue.push(report, true);
                }
            }
        });
        self.drained(resets, |_| true).await
    }

    /// Releases every key, and holds back what others send until the last reservation has ended.
    pub fn reserve(self: &Arc<Self>) -> Result<Reservation, InputError> {
        self.require_guest()?;
        let resets = self.change(|state| {
            state.reservations += 1;
            if state.reservations == 1 {
                let held = state.queue.held.clone();
                state.queue.push(Report::keys(held.iter().map(|&key| (key, false))), true);
                state.lifted_modifiers = held.into_iter().filter(|&key| is_modifier(key)).collect();
                state.deferred.held = state.lifted_modifiers.clone();
            }
            state.resets
        });
        Ok(Reservation { port: self.clone(), resets })
    }

    /// Waits until the queue is empty and `also` holds. Fails once the device's count of resets is
    /// no longer `resets`.
    async fn drained(&self, resets: u64, also: impl Fn(&State) -> bool) -> Result<(), InputError> {
        self.wait_for(|state| {
            if state.resets != resets {
                return Some(Err(InputError::NoDevice(self.kind, self.sink)));
            }
            let is_idle = state.queue.reports.is_empty() && !state.is_delivering;
            (state.is_listening && is_idle && also(state)).then_some(Ok(()))
        })
        .await
    }

    /// Changes the state, and wakes those who wait on it.
    fn change<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let outcome = action(&mut lock(&self.state));
        self.changed.notify_waiters();
        outcome
    }

    /// Runs `check` after each change of the state, until it gives a value.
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

/// Exclusive use of a port: nobody else's keys come in between.
pub struct Reservation {
    port: Arc<Port>,
    resets: u64,
}

impl Reservation {
    /// Sends `reports`, and returns once the guest has taken them.
    pub async fn deliver(
        &self,
        reports: impl IntoIterator<Item = Report>,
    ) -> Result<(), InputError> {
        self.port.deliver(self.resets, reports).await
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
            let mut lifted_modifiers = std::mem::take(&mut state.lifted_modifiers);
            // A modifier that was let go unused stays up: a lone tap of Alt would open a menu.
            for event in deferred.iter().flat_map(|report| &report.events) {
                match event {
                    Event::Key(_, true) => break,
                    Event::Key(key, false) => drop(lifted_modifiers.remove(key)),
                    _ => {}
                }
            }
            // The other modifiers go down again, and then the deferred reports follow.
            let restored = Report::keys(lifted_modifiers.into_iter().map(|key| (key, true)));
            for report in [restored].into_iter().chain(deferred) {
                state.queue.push(report, true);
            }
        });
    }
}

/// What the task that feeds the sink does with a port.
impl Port {
    /// Records whether the guest is reading the device.
    pub fn set_listening(&self, is_listening: bool) {
        self.change(|state| state.is_listening = is_listening);
    }

    /// Forgets the reports that were meant for a driver that has gone.
    pub fn reset(&self) {
        self.change(|state| {
            *state = State {
                resets: state.resets + 1,
                reservations: state.reservations,
                ..State::default()
            };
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
