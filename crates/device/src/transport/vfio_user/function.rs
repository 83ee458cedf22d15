//! A virtio device as a PCI function: what each access by the guest does. It knows no socket.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use vfio_bindings::bindings::vfio::VFIO_PCI_CONFIG_REGION_INDEX as CONFIG_REGION;
use virtgpud_base::sync::lock;
use virtgpud_memory::{Memory, release_blocks};
use virtio_bindings::virtio_config::{VIRTIO_CONFIG_S_FEATURES_OK, VIRTIO_F_RING_RESET};

use super::common::STATUS;
use super::pci::{COMMON, ConfigSpace, DEVICE, ISR, Identity, NOTIFY, VIRTIO_BAR, WINDOW_DATA};
use super::state::{PciRing, Registers};
use crate::virtio::Ring;

/// A virtio device, as its PCI function drives it. Only `drain` may wait.
pub trait Device: Send + Sync + 'static {
    const NAME: &str;
    const VIRTIO_ID: u16;
    const QUEUES: usize;

    fn features(&self) -> u64;
    fn read_config(&self, offset: u32, size: u32) -> Vec<u8>;
    /// Returns whether the guest must be told of a change.
    fn write_config(&self, _offset: u32, _bytes: &[u8]) -> bool {
        false
    }
    fn set_driver_features(&self, _features: u64) {}
    /// A VMM has connected. `ring` gives the ring of each queue.
    fn attach(&self, ring: impl Fn(usize) -> Arc<dyn Ring>);
    /// A ring has been kicked, or the rings or the memory have changed.
    fn wake(&self);
    /// Lets go of the guest's memory after a reset.
    fn drain(&self);
    fn detach(&self);
}

pub struct Function<D> {
    pub(super) device: Arc<D>,
    identity: Identity,
    config: Mutex<ConfigSpace>,
    pub(super) state: Arc<Mutex<Registers>>,
    pub(super) connected: AtomicBool,
}

/// Fills `out` from `offset` in `bytes`, with zeros past their end.
fn copy_out(bytes: &[u8], offset: u64, out: &mut [u8]) {
    let rest = bytes.get(offset as usize..).unwrap_or_default();
    let length = rest.len().min(out.len());
    out[..length].copy_from_slice(&rest[..length]);
}

impl<D: Device> Function<D> {
    pub fn new(device: Arc<D>, class: u16) -> Arc<Self> {
        let identity = Identity { virtio_id: D::VIRTIO_ID, class, queues: D::QUEUES };
        let (config, state) =
            (ConfigSpace::new(identity).into(), Mutex::new(Registers::new(D::QUEUES, 0)).into());
        Arc::new(Self { device, identity, config, state, connected: AtomicBool::new(false) })
    }

    /// Returns whether that is news.
    pub fn connect(&self) -> bool {
        let is_new = !self.connected.swap(true, SeqCst);
        if is_new {
            self.device.attach(|index| Arc::new(PciRing { state: self.state.clone(), index }));
        }
        is_new
    }

    /// Returns whether there was a connection.
    pub fn disconnect(&self) -> bool {
        self.reset();
        self.device.detach();
        let mut state = lock(&self.state);
        *state = Registers::new(D::QUEUES, state.epoch);
        release_blocks();
        self.connected.swap(false, SeqCst)
    }

    /// A reset of the whole function, as at a reboot.
    pub fn reset(&self) {
        *lock(&self.config) = ConfigSpace::new(self.identity);
        self.reset_device();
    }

    fn reset_device(&self) {
        lock(&self.state).reset();
        self.device.set_driver_features(0);
        // The guest may reuse its memory as soon as it reads the status back.
        self.device.drain();
    }

    pub fn change_memory(
        &self,
        change: impl FnOnce(&Memory) -> io::Result<Memory>,
    ) -> io::Result<()> {
        let mut state = lock(&self.state);
        state.memory = change(&state.memory)?;
        self.device.wake();
        Ok(())
    }

    pub fn set_vector(&self, index: usize, event: Option<File>) {
        if let Some(vector) = lock(&self.state).vectors.get_mut(index) {
            *vector = event;
        }
    }

    fn features(&self) -> u64 {
        self.device.features() & !(1 << VIRTIO_F_RING_RESET)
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
            // No other region has a register of ours.
        } else if COMMON.contains(&offset) {
            copy_out(&lock(&self.state).driver.read_common(self.features()), offset, out);
        } else if offset == ISR.start {
            copy_out(&[std::mem::take(&mut lock(&self.state).driver.isr)], 0, out);
        } else if DEVICE.contains(&offset) {
            copy_out(
                &self.device.read_config(0, (DEVICE.end - DEVICE.start) as u32),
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
            // No other region has a register of ours.
        } else if NOTIFY.contains(&offset) {
            lock(&self.state).driver.kick();
            self.device.wake();
        } else if (offset, data) == (STATUS, &[0]) {
            self.reset_device();
        } else if COMMON.contains(&offset) {
            let driver = &mut lock(&self.state).driver;
            driver.write_common(offset, data, self.features());
            if u32::from(driver.status) & VIRTIO_CONFIG_S_FEATURES_OK != 0 {
                self.device.set_driver_features(driver.features);
            }
            self.device.wake();
        } else if DEVICE.contains(&offset)
            && self.device.write_config((offset - DEVICE.start) as u32, data)
        {
            lock(&self.state).announce_config_change();
        }
    }
}
