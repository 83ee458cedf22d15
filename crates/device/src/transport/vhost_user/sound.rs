//! The sound card as a vhost-user device.

use std::sync::Arc;

use super::connection::Device;
use crate::sound::VirtioSound;
use crate::virtio::{RING_FEATURES, Ring};

impl Device<4> for VirtioSound {
    fn name(&self) -> &'static str {
        "sound card"
    }

    fn features(&self) -> u64 {
        RING_FEATURES
    }

    fn read_config(&self, offset: u32, size: u32) -> Vec<u8> {
        self.read_config(offset, size)
    }

    fn attach(&self, rings: [Arc<dyn Ring>; 4]) {
        self.set_rings(Some(rings));
    }

    fn wake(&self) {
        self.wake();
    }

    fn disconnected(&self) {
        self.set_rings(None);
    }
}
