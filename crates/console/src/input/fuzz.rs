//! A guest's input drivers, for a fuzz target. They read the ports directly, without the pauses.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::FutureExt;

use super::{ByKind, Event, Input, Port, Sink};

/// Each virtio device's port, with the keys that its driver has seen go down.
pub struct Drivers(ByKind<(Arc<Port>, BTreeSet<u16>)>);

impl Drivers {
    /// Starts reading all devices.
    pub fn start(input: &Input) -> Self {
        for queue in input.snapshot_queues() {
            tokio::spawn(async move { queue.deliver().await });
        }
        Self(input.ports[Sink::Virtio as usize].clone().map(|port| {
            port.set_listening(true);
            (port, BTreeSet::new())
        }))
    }

    /// Takes every report that waits. It panics unless each key goes down and up in turn.
    pub fn read(&mut self) {
        for (port, held) in &mut self.0 {
            let reports = std::iter::from_fn(|| port.next().now_or_never());
            for event in reports.flat_map(|report| report.events) {
                match event {
                    Event::Key(key, true) => assert!(held.insert(key), "{key} is down already"),
                    Event::Key(key, false) => assert!(held.remove(&key), "{key} is up already"),
                    _ => {}
                }
            }
        }
    }

    /// Starts every driver that is away, and reads until no snapshot waits.
    pub async fn read_to_end(&mut self, input: &Input) {
        self.0.iter().for_each(|(port, _)| port.set_listening(true));
        // Each snapshot takes a turn of its queue's task.
        while input.snapshot_queues().iter().any(|queue| !queue.is_empty()) {
            self.read();
            tokio::task::yield_now().await;
        }
        self.read();
    }

    /// Resets the device `index`. With `is_back`, its driver starts again.
    pub fn reset(&mut self, index: usize, is_back: bool) {
        let (port, held) = &mut self.0[index];
        port.reset();
        port.set_listening(is_back);
        held.clear();
    }

    /// The keys and buttons that are down, on all devices.
    pub fn held(&self) -> Vec<u16> {
        self.0.iter().flat_map(|(_, held)| held).copied().collect()
    }
}
