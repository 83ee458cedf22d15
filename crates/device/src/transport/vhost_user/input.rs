//! A keyboard, tablet or mouse as a vhost-user device.

use std::sync::Arc;

use super::connection::Device;
use crate::input::VirtioInput;
use crate::virtio::{RING_FEATURES, Ring};

impl Device<2> for VirtioInput {
    fn name(&self) -> &'static str {
        self.kind().name()
    }

    fn features(&self) -> u64 {
        RING_FEATURES
    }

    fn read_config(&self, offset: u32, size: u32) -> Vec<u8> {
        self.read_config(offset, size)
    }

    fn write_config(&self, offset: u32, bytes: &[u8]) {
        self.write_config(offset, bytes);
    }

    fn attach(&self, rings: [Arc<dyn Ring>; 2]) {
        self.set_rings(Some(rings));
    }

    fn wake(&self) {
        self.wake();
    }

    fn drain(&self, _queue: usize) {
        self.wake();
    }

    fn disconnected(&self) {
        self.set_rings(None);
    }
}
