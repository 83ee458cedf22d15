//! The queue of a pen, a touchscreen or a gamepad.
//!
//! Each is described by snapshots, which list all of its axes and buttons. So a later snapshot can stand for an
//! earlier one when the guest falls behind, and no finger or stick is ever left where it was.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use virtgpud_base::sync::lock;
use virtgpud_ipc::evdev::gamepad::HAT_AXES;
use virtgpud_ipc::evdev::touchscreen::{ABS_MT_SLOT, ABS_MT_TRACKING_ID};

use super::{Event, Port, Report};
use crate::limits::{MAX_SNAPSHOTS, MOTION_BACKLOG};

pub type Snapshot = Vec<Event>;

pub struct SnapshotQueue {
    port: Arc<Port>,
    waiting: Mutex<VecDeque<Snapshot>>,
    arrived: Notify,
}

impl SnapshotQueue {
    pub fn new(port: Arc<Port>) -> Arc<Self> {
        Arc::new(Self { port, waiting: Mutex::default(), arrived: Notify::new() })
    }

    fn push(&self, snapshot: Snapshot) {
        let mut waiting = lock(&self.waiting);
        // A press keeps its place, so only motion that follows motion is replaced.
        let is_motion =
            || waiting.iter().rev().take(2).all(|it| contacts(it).eq(contacts(&snapshot)));
        if waiting.len() >= MAX_SNAPSHOTS || (waiting.len() >= MOTION_BACKLOG && is_motion()) {
            waiting.pop_back();
        }
        waiting.push_back(snapshot);
        self.arrived.notify_one();
    }

    #[cfg(any(test, fuzzing))]
    pub fn is_empty(&self) -> bool {
        lock(&self.waiting).is_empty()
    }

    /// Gives the guest each snapshot's changes, for ever.
    pub async fn deliver(&self) -> ! {
        let mut known = KnownAxes::default();
        loop {
            let Some(snapshot) = lock(&self.waiting).pop_front() else {
                self.arrived.notified().await;
                continue;
            };
            let resets = self.port.resets();
            if known.resets != resets {
                known = KnownAxes { resets, ..KnownAxes::default() };
            }
            let report = Report { events: known.changes(snapshot), gap: Duration::ZERO };
            // It fails only at a reset, which the next round notices.
            let _ = self.port.deliver(resets, [report]).await;
        }
    }
}

/// The events of a snapshot that say what is pressed, as opposed to where and how hard.
fn contacts(snapshot: &Snapshot) -> impl Iterator<Item = &Event> {
    snapshot.iter().filter(|event| match event {
        Event::Absolute(axis, _) => *axis == ABS_MT_TRACKING_ID || HAT_AXES.contains(axis),
        _ => true,
    })
}

/// The values that the guest has for a device's axes. The [`Port`] keeps the same for its buttons.
#[derive(Default)]
struct KnownAxes {
    /// By the finger's slot, if the axis belongs to one, and the axis.
    values: HashMap<(Option<i32>, u16), i32>,
    /// The device's count of resets while these were sent.
    resets: u64,
}

impl KnownAxes {
    /// The snapshot without the axes that have not moved.
    fn changes(&mut self, snapshot: Snapshot) -> Vec<Event> {
        let mut changes = Vec::new();
        let mut slot = None;
        let mut unsent_slot = None;
        for event in snapshot {
            match event {
                Event::Absolute(ABS_MT_SLOT, number) => {
                    slot = Some(number);
                    unsent_slot = Some(event);
                }
                Event::Absolute(axis, value) => {
                    if self.values.insert((slot, axis), value) != Some(value) {
                        changes.extend(unsent_slot.take());
                        changes.push(event);
                    }
                }
                _ => changes.push(event),
            }
        }
        changes.push(Event::Sync);
        changes
    }
}

/// One viewer's use of a device. Dropping it puts the device at rest.
pub struct Handle {
    queue: Arc<SnapshotQueue>,
    is_in_use: bool,
}

impl Handle {
    pub fn new(queue: Arc<SnapshotQueue>) -> Self {
        Self { queue, is_in_use: false }
    }

    /// While the guest does not read the device, this lets go of it instead.
    pub fn set(&mut self, snapshot: Snapshot) {
        if !self.queue.port.is_listening() {
            return self.let_go();
        }
        self.is_in_use = true;
        self.queue.push(snapshot);
    }

    pub fn let_go(&mut self) {
        if std::mem::take(&mut self.is_in_use) {
            self.queue.push(self.queue.port.kind.at_rest());
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.let_go();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::{Kind, Sink};

    fn queued(snapshots: impl Iterator<Item = (bool, i32)>) -> Vec<Snapshot> {
        let queue = SnapshotQueue::new(Port::new(Kind::Gamepad, Sink::Virtio));
        snapshots.for_each(|(down, at)| queue.push(snapshot(down, at)));
        lock(&queue.waiting).clone().into()
    }

    fn snapshot(down: bool, at: i32) -> Snapshot {
        vec![Event::Absolute(0, at), Event::Key(1, down)]
    }

    #[test]
    fn a_guest_that_is_behind_misses_motion_but_no_press() {
        let all = queued((0..3000).map(|at| ((1000..2000).contains(&at), at)));
        let ends = [(false, 999), (true, 1000), (true, 1999), (false, 2000), (false, 2999)];
        assert_eq!(all[MOTION_BACKLOG - 1..], ends.map(|(down, at)| snapshot(down, at)));
    }

    #[test]
    fn a_full_queue_still_ends_with_the_newest() {
        let all = queued((0..=9999).map(|at| (at % 2 == 0, at)));
        assert_eq!((all.len(), all.last()), (MAX_SNAPSHOTS, Some(&snapshot(false, 9999))));
    }
}
