//! The agent's port as a PCI function.

use std::sync::Arc;

use virtio_bindings::virtio_ids::VIRTIO_ID_CONSOLE;

use super::function::{Device, Function};
use crate::agent_port::AgentPort;
use crate::virtio::Ring;

const CLASS_COMMUNICATION: u16 = 0x0780;

impl Function<AgentPort> {
    pub fn of_agent_port(port: Arc<AgentPort>) -> Arc<Self> {
        Self::new(port, CLASS_COMMUNICATION)
    }
}

impl Device for AgentPort {
    const NAME: &str = "agent's port";
    const VIRTIO_ID: u16 = VIRTIO_ID_CONSOLE as u16;
    const QUEUES: usize = 4;

    fn features(&self) -> u64 {
        Self::FEATURES
    }

    fn read_config(&self, offset: u32, size: u32) -> Vec<u8> {
        self.read_config(offset, size)
    }

    fn attach(&self, ring: impl Fn(usize) -> Arc<dyn Ring>) {
        self.set_rings(Some(std::array::from_fn(ring)));
    }

    fn wake(&self) {
        self.wake();
    }

    /// It touches guest memory only while it holds a ring.
    fn drain(&self) {
        self.wake();
    }

    fn detach(&self) {
        self.set_rings(None);
    }
}
