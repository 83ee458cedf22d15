//! The GPU as a PCI function: what each access by the guest does. It knows no socket.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use vfio_bindings::bindings::vfio::VFIO_PCI_CONFIG_REGION_INDEX as CONFIG_REGION;
use virtio_bindings::virtio_config::{VIRTIO_CONFIG_S_FEATURES_OK, VIRTIO_F_RING_RESET};

use super::common::STATUS;
use super::pci::{
    CLASS_DISPLAY, CLASS_VGA, COMMON, ConfigSpace, DEVICE, ISR, NOTIFY, VIRTIO_BAR, WINDOW_DATA,
};
use super::state::{PciRing, Registers};
use crate::control::VmmStatus;
use crate::device::gpu::Gpu;
use crate::device::transport::Transport;
use crate::memory::{Memory, release_blocks};
use crate::screen::{ResizeError, Size};
use crate::sync::lock;

pub struct Function {
    gpu: Arc<Gpu>,
    class: u16,
    config: Mutex<ConfigSpace>,
    state: Arc<Mutex<Registers>>,
    connected: AtomicBool,
}

/// Fills `out` from `offset` in `bytes`, with zeros past their end.
fn copy_out(bytes: &[u8], offset: u64, out: &mut [u8]) {
    let rest = bytes.get(offset as usize..).unwrap_or_default();
    let length = rest.len().min(out.len());
    out[..length].copy_from_slice(&rest[..length]);
}

impl Function {
    pub fn new(gpu: Arc<Gpu>, is_vga_class: bool) -> Arc<Self> {
        let class = if is_vga_class { CLASS_VGA } else { CLASS_DISPLAY };
        let config = Mutex::new(ConfigSpace::new(class));
        Arc::new(Self {
            gpu,
            class,
            config,
            state: Arc::default(),
            connected: AtomicBool::new(false),
        })
    }

    /// Returns whether that is news.
    pub fn connect(&self) -> bool {
        let is_new = !self.connected.swap(true, SeqCst);
        if is_new {
            let ring = |index| Arc::new(PciRing { state: self.state.clone(), index });
            self.gpu.attach(ring(0), ring(1));
            self.gpu.hub().set_has_vmm(true);
        }
        is_new
    }

    /// Returns whether there was a connection.
    pub fn disconnect(&self) -> bool {
        self.gpu.hub().set_has_vmm(false);
        self.reset();
        self.gpu.detach();
        let mut state = lock(&self.state);
        *state = Registers { epoch: state.epoch, ..Registers::default() };
        release_blocks();
        self.connected.swap(false, SeqCst)
    }

    /// A reset of the whole function, as at a reboot.
    pub fn reset(&self) {
        *lock(&self.config) = ConfigSpace::new(self.class);
        self.reset_device();
    }

    fn reset_device(&self) {
        lock(&self.state).reset();
        self.gpu.set_driver_features(0);
        // The guest may reuse its memory as soon as it reads the status back.
        self.gpu.drain(0);
    }

    pub fn change_memory(
        &self,
        change: impl FnOnce(&Memory) -> io::Result<Memory>,
    ) -> io::Result<()> {
        let mut state = lock(&self.state);
        state.memory = change(&state.memory)?;
        self.gpu.wake();
        Ok(())
    }

    pub fn set_vector(&self, index: usize, event: Option<File>) {
        if let Some(vector) = lock(&self.state).vectors.get_mut(index) {
            *vector = event;
        }
    }

    fn features(&self) -> u64 {
        self.gpu.offered_features() & !(1 << VIRTIO_F_RING_RESET)
    }

    /// `out` is zeroed, and stays so wherever there is no register.
    pub fn read(&self, region: u32, offset: u64, out: &mut [u8]) {
        if region == CONFIG_REGION {
            let window = lock(&self.config).window().filter(|_| offset == WINDOW_DATA as u64);
            match window.and_then(|(offset, length)| Some((offset, out.get_mut(..length)?))) {
                Some((offset, out)) => self.read(VIRTIO_BAR.0, offset, out),
                None => copy_out(lock(&self.config).bytes(), offset, out),
            }
        } else if region != VIRTIO_BAR.0 {
        } else if COMMON.contains(&offset) {
            copy_out(&lock(&self.state).driver.read_common(self.features()), offset, out);
        } else if offset == ISR.start {
            copy_out(&[std::mem::take(&mut lock(&self.state).driver.isr)], 0, out);
        } else if DEVICE.contains(&offset) {
            copy_out(
                &self.gpu.read_config(0, (DEVICE.end - DEVICE.start) as u32),
                offset - DEVICE.start,
                out,
            );
        }
    }

    pub fn write(&self, region: u32, offset: u64, data: &[u8]) {
        if region == CONFIG_REGION {
            let window = lock(&self.config).window().filter(|_| offset == WINDOW_DATA as u64);
            match window.and_then(|(offset, length)| Some((offset, data.get(..length)?))) {
                Some((offset, data)) => self.write(VIRTIO_BAR.0, offset, data),
                None => lock(&self.config).write(offset as usize, data),
            }
        } else if region != VIRTIO_BAR.0 {
        } else if NOTIFY.contains(&offset) {
            lock(&self.state).driver.kick();
            self.gpu.wake();
        } else if (offset, data) == (STATUS, &[0]) {
            self.reset_device();
        } else if COMMON.contains(&offset) {
            let driver = &mut lock(&self.state).driver;
            driver.write_common(offset, data, self.features());
            if u32::from(driver.status) & VIRTIO_CONFIG_S_FEATURES_OK != 0 {
                self.gpu.set_driver_features(driver.features);
            }
            self.gpu.wake();
        } else if DEVICE.contains(&offset)
            && self.gpu.write_config((offset - DEVICE.start) as u32, data)
        {
            lock(&self.state).announce_config_change();
        }
    }
}

impl Transport for Function {
    fn resize(&self, head: usize, size: Size) -> Result<(), ResizeError> {
        let mut state = lock(&self.state);
        if !state.driver.is_running() {
            return Err(ResizeError::NotRunning);
        }
        if self.gpu.set_mode(head, size)? {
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
            ..VmmStatus::new("vfio-user", &self.gpu)
        }
    }
}
