//! Between the console and a sink, which hands input to the guest: the device with virtio-input,
//! or the supervisor with QMP.
//!
//! The console queues and paces. It sends one report at a time for each input device, and learns
//! from the sink's state when the guest has it. The sink releases the keys of a console that dies.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use virtgpud_base::sync::lock;

use super::{Endpoint, Message, malformed};
use crate::evdev::{ByKind, Event, Kind, Leds};

/// Events for one input device, which the console sends and waits for as a unit.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub kind: Kind,
    /// Counts from 1 for each device.
    pub number: u64,
    /// [`DeviceState::resets`] as the console last heard it. A report from before a reset is dropped.
    pub resets: u64,
    pub events: Vec<Event>,
}

/// What the sink tells the console, at first and at each change.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkState {
    pub devices: ByKind<DeviceState>,
    pub leds: Leds,
}

/// The state of one input device.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceState {
    /// A guest is taking events.
    pub is_listening: bool,
    /// How often the device has been reset.
    pub resets: u64,
    /// The number of the last report that the guest has.
    pub delivered: u64,
}

impl Message for Report {}
impl Message for SinkState {}

/// The sink's end of the channel, which holds the reports until they are delivered. It outlives consoles.
#[derive(Default)]
pub struct Inbox {
    state: watch::Sender<SinkState>,
    queues: ByKind<Mutex<Queue>>,
    arrived: ByKind<Notify>,
}

/// The number of a report that no console waits for.
const UNNUMBERED: u64 = 0;

#[derive(Default)]
struct Queue {
    /// The number and the events of each report that is yet to be delivered.
    reports: VecDeque<(u64, Vec<Event>)>,
    /// The number of the report that is being delivered.
    taken: u64,
    /// The keys that are down once all has been delivered.
    held: BTreeSet<u16>,
    /// The present console has sent a report.
    is_used: bool,
}

impl Inbox {
    /// Serves a console until it has gone, or has broken the protocol.
    pub async fn serve(&self, console: Endpoint<SinkState, Report>) -> io::Error {
        let Err(error) = self.exchange(console).await;
        error
    }

    /// Forgets the last console, and releases what it held.
    pub fn release_keys(&self) {
        for kind in Kind::ALL {
            let mut queue = lock(&self.queues[kind as usize]);
            let releases = kind.release(std::mem::take(&mut queue.held));
            if std::mem::take(&mut queue.is_used) && !releases.is_empty() {
                queue.reports.push_back((UNNUMBERED, releases));
            }
            for (number, _) in &mut queue.reports {
                *number = UNNUMBERED;
            }
            queue.taken = UNNUMBERED;
            self.change(|state| state.devices[kind as usize].delivered = UNNUMBERED);
            self.arrived[kind as usize].notify_one();
        }
    }

    async fn exchange(
        &self,
        console: Endpoint<SinkState, Report>,
    ) -> io::Result<std::convert::Infallible> {
        let (sender, mut receiver) = console.split_async()?;
        let mut state = self.state.subscribe();
        state.mark_changed();
        loop {
            tokio::select! {
                report = receiver.receive() => self.accept(report?)?,
                _ = state.changed() => sender.post(&state.borrow_and_update()),
            }
            sender.flushed().await?;
        }
    }

    fn accept(&self, Report { kind, number, resets, events }: Report) -> io::Result<()> {
        let mut queue = lock(&self.queues[kind as usize]);
        if resets != self.state.borrow().devices[kind as usize].resets {
            return Ok(());
        }
        let is_one_waiting = queue.reports.back().is_some_and(|&(last, _)| last != UNNUMBERED);
        if number == UNNUMBERED || is_one_waiting {
            return Err(malformed("a report has come before the last was delivered"));
        }
        for event in &events {
            match *event {
                Event::Key(key, true) => _ = queue.held.insert(key),
                Event::Key(key, false) => _ = queue.held.remove(&key),
                _ => {}
            }
        }
        queue.is_used = true;
        queue.reports.push_back((number, events));
        self.arrived[kind as usize].notify_one();
        Ok(())
    }

    fn change(&self, action: impl FnOnce(&mut SinkState)) {
        self.state.send_if_modified(|state| {
            let before = state.clone();
            action(state);
            *state != before
        });
    }

    pub fn leds(&self) -> Leds {
        self.state.borrow().leds
    }

    /// Changes the lock lights, and tells the console if they differ afterwards.
    pub fn change_leds(&self, action: impl FnOnce(&mut Leds)) {
        self.change(|state| action(&mut state.leds));
    }

    /// The handle with which one device takes its reports.
    pub fn device(self: &Arc<Self>, kind: Kind) -> InputDevice {
        InputDevice { inbox: self.clone(), kind }
    }
}

/// One device's part of an [`Inbox`].
pub struct InputDevice {
    pub inbox: Arc<Inbox>,
    pub kind: Kind,
}

impl InputDevice {
    fn change(&self, action: impl FnOnce(&mut DeviceState)) {
        self.inbox.change(|state| action(&mut state.devices[self.kind as usize]));
    }

    /// Tells the console whether a guest is taking events.
    pub fn set_listening(&self, is_listening: bool) {
        self.change(|state| state.is_listening = is_listening);
    }

    /// Forgets what was meant for a driver that has gone.
    pub fn reset(&self) {
        let mut queue = lock(&self.inbox.queues[self.kind as usize]);
        *queue = Queue::default();
        self.change(|state| {
            state.is_listening = false;
            state.resets += 1;
        });
    }

    /// Takes the next report. Call it once the last one has been delivered.
    pub async fn next(&self) -> Vec<Event> {
        loop {
            {
                let mut queue = lock(&self.inbox.queues[self.kind as usize]);
                self.change(|state| state.delivered = queue.taken);
                if let Some((number, events)) = queue.reports.pop_front() {
                    queue.taken = number;
                    return events;
                }
            }
            self.inbox.arrived[self.kind as usize].notified().await;
        }
    }
}
