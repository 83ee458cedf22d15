//! What the guest's driver has set up, shared between the VMM's thread and the device's.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};

use virtgpud_base::sync::lock;
use virtgpud_memory::Memory;
use virtio_bindings::virtio_config::{VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_CONFIG_S_FEATURES_OK};
use virtio_queue::{Queue, QueueT};

use super::pci::vectors;
use crate::virtio::{Ring, RingState};

pub const NO_VECTOR: u16 = 0xffff;
/// What QEMU gives a control queue with 3D. Drivers take all that they are offered.
const QUEUE_SIZE: u16 = 256;
const ISR_QUEUE: u8 = 1;
const ISR_CONFIG: u8 = 2;

pub struct Registers {
    pub driver: Driver,
    pub memory: Memory,
    /// The VMM's descriptor for each MSI-X vector.
    pub vectors: Vec<Option<File>>,
    pub epoch: u64,
}

/// All that a reset clears.
pub struct Driver {
    pub status: u8,
    pub features: u64,
    pub offered_page: u32,
    pub accepted_page: u32,
    pub config_vector: u16,
    pub config_generation: u8,
    pub selected_queue: u16,
    pub queues: Vec<(Queue, u16)>,
    pub isr: u8,
    has_kicked: bool,
}

impl Driver {
    fn new(queues: usize) -> Self {
        let queue = || (Queue::new(QUEUE_SIZE).expect("it is a power of two"), NO_VECTOR);
        Self {
            status: 0,
            features: 0,
            offered_page: 0,
            accepted_page: 0,
            config_vector: NO_VECTOR,
            config_generation: 0,
            selected_queue: 0,
            queues: std::iter::repeat_with(queue).take(queues).collect(),
            isr: 0,
            has_kicked: false,
        }
    }

    pub fn is_running(&self) -> bool {
        let started = (VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK) as u8;
        self.has_kicked || self.status & started == started
    }

    /// FreeBSD sends its first commands, and waits for their replies, before it sets DRIVER_OK. The
    /// specification forbids that, but QEMU's own device allows it.
    pub fn kick(&mut self) {
        self.has_kicked |= u32::from(self.status) & VIRTIO_CONFIG_S_FEATURES_OK != 0;
    }
}

impl Registers {
    pub fn new(queues: usize, epoch: u64) -> Self {
        let vectors = (0..vectors(queues)).map(|_| None).collect();
        Self { driver: Driver::new(queues), memory: Memory::default(), vectors, epoch }
    }

    pub fn reset(&mut self) {
        self.driver = Driver::new(self.driver.queues.len());
        self.epoch += 1;
    }

    pub fn announce_config_change(&mut self) {
        self.driver.config_generation = self.driver.config_generation.wrapping_add(1);
        self.interrupt(self.driver.config_vector, ISR_CONFIG);
    }

    fn interrupt(&mut self, vector: u16, cause: u8) {
        self.driver.isr |= cause;
        if let Some(Some(event)) = self.vectors.get_mut(usize::from(vector)) {
            // This fails only once the VMM has gone, which the connection notices by itself.
            let _ = event.write(&1u64.to_ne_bytes());
        }
    }
}

pub struct PciRing {
    pub state: Arc<Mutex<Registers>>,
    pub index: usize,
}

impl Ring for PciRing {
    fn locked(&self, action: &mut dyn FnMut(RingState)) {
        let Registers { driver, memory, epoch, .. } = &mut *lock(&self.state);
        let running = driver.is_running() && driver.queues[self.index].0.ready();
        let queue = &mut driver.queues[self.index].0;
        action(RingState {
            queue,
            memory: memory.clone(),
            epoch: *epoch,
            running,
            writable: running,
        });
    }

    fn interrupt(&self) {
        let mut state = lock(&self.state);
        let vector = state.driver.queues[self.index].1;
        state.interrupt(vector, ISR_QUEUE);
    }
}
