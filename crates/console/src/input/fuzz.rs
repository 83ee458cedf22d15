//! A guest's three input drivers, for a fuzz target. They read the ports directly, without the pauses.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::FutureExt;

use super::{Event, Input, Port, Sink};

pub struct Drivers([(Arc<Port>, BTreeSet<u16>); 3]);

impl Drivers {
    pub fn start(input: &Input) -> Self {
        Self(input.ports[Sink::Virtio as usize].clone().map(|port| {
            port.set_listening(true);
            (port, BTreeSet::new())
        }))
    }

    /// Takes all that waits. A key must go down and up in turn.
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

    pub fn reset(&mut self, index: usize, is_back: bool) {
        let (port, held) = &mut self.0[index];
        port.reset();
        port.set_listening(is_back);
        held.clear();
    }

    pub fn held(&self) -> Vec<u16> {
        self.0.iter().flat_map(|(_, held)| held).copied().collect()
    }
}
