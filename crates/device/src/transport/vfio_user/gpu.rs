//! The GPU as a PCI function.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use virtgpud_base::sync::lock;
use virtgpud_control::VmmStatus;
use virtgpud_screen::{ResizeError, Size};
use virtio_bindings::virtio_ids::VIRTIO_ID_GPU;

use super::function::{Device, Function};
use crate::gpu::Gpu;
use crate::transport::Transport;
use crate::virtio::Ring;

const CLASS_DISPLAY: u16 = 0x0380;
/// Linux gives up the firmware's framebuffer only for a card of this class, which OVMF leaves alone.
const CLASS_VGA: u16 = 0x0300;

impl Function<Gpu> {
    pub fn of_gpu(gpu: Arc<Gpu>, is_vga_class: bool) -> Arc<Self> {
        Self::new(gpu, if is_vga_class { CLASS_VGA } else { CLASS_DISPLAY })
    }
}

impl Device for Gpu {
    const NAME: &str = "GPU";
    const VIRTIO_ID: u16 = VIRTIO_ID_GPU as u16;
    const QUEUES: usize = 2;

    fn features(&self) -> u64 {
        self.offered_features()
    }

    fn read_config(&self, offset: u32, size: u32) -> Vec<u8> {
        self.read_config(offset, size)
    }

    fn write_config(&self, offset: u32, bytes: &[u8]) -> bool {
        self.write_config(offset, bytes)
    }

    fn set_driver_features(&self, features: u64) {
        self.set_driver_features(features);
    }

    fn attach(&self, ring: impl Fn(usize) -> Arc<dyn Ring>) {
        self.attach(ring(0), ring(1));
        self.hub().set_has_vmm(true);
    }

    fn wake(&self) {
        self.wake();
    }

    fn drain(&self) {
        self.drain(0);
    }

    fn detach(&self) {
        self.hub().set_has_vmm(false);
        self.detach();
    }
}

impl Transport for Function<Gpu> {
    fn resize(&self, head: usize, size: Option<Size>) -> Result<(), ResizeError> {
        let mut state = lock(&self.state);
        if !state.driver.is_running() {
            return Err(ResizeError::NotRunning);
        }
        if self.device.set_mode(head, size)? {
            state.announce_config_change();
        }
        Ok(())
    }

    fn status(&self) -> VmmStatus {
        let (connected, running) =
            (self.connected.load(SeqCst), lock(&self.state).driver.is_running());
        VmmStatus {
            connected,
            running,
            resizable: running,
            ..crate::transport::vmm_status("vfio-user", &self.device)
        }
    }
}
