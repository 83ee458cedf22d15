//! A VMM that speaks vfio-user, and the virtio-pci part of a guest's driver.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;

use rustix::event::{EventfdFlags, eventfd};
use vfio_user::Client;

use super::command::Command;
use super::memory::{REGIONS, Ram};
use super::ring::Ring;
use super::{bytes_of, words_of};
use crate::support::Backend;

pub const CONFIG_SPACE: u32 = 7;
/// The kinds of virtio's structures.
pub const COMMON: u32 = 1;
pub const NOTIFY: u32 = 2;
pub const DEVICE: u32 = 4;
pub const WINDOW: u32 = 5;
pub const STATUS: u64 = 0x14;

pub struct PciVm {
    pub client: Client,
    pub ram: Ram,
    pub ring: Ring,
    pub config_interrupt: OwnedFd,
    /// For each kind of structure: its capability's place, its BAR and its offset.
    pub structures: HashMap<u32, (u64, u32, u64)>,
}

impl PciVm {
    pub fn connect(backend: &Backend) -> Self {
        Self::connect_to(&backend.path("gpu.sock"))
    }

    pub fn connect_to(socket: &Path) -> Self {
        let mut client = Client::new(socket).unwrap();
        let mut space = [0; 256];
        client.region_read(CONFIG_SPACE, 0, &mut space).unwrap();
        let (mut structures, mut at) = (HashMap::new(), usize::from(space[0x34]));
        while at != 0 {
            if let [9, _, _, kind, bar, ..] = space[at..] {
                let offset = words_of(&space[at + 8..])[0];
                structures.insert(kind.into(), (at as u64, bar.into(), offset.into()));
            }
            at = space[at + 1].into();
        }
        let ram = Ram::new();
        for (start, length) in REGIONS {
            client.dma_map(start, start, length, ram.file.as_raw_fd()).unwrap();
        }
        let config_interrupt = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).unwrap();
        Self { client, ring: Ring::new(&ram, 0), ram, config_interrupt, structures }
    }

    pub fn write(&mut self, structure: u32, offset: u64, bytes: &[u8]) {
        let (_, bar, start) = self.structures[&structure];
        self.client.region_write(bar, start + offset, bytes).unwrap();
    }

    pub fn read(&mut self, structure: u32, offset: u64, length: usize) -> u64 {
        let ((_, bar, start), mut bytes) = (self.structures[&structure], [0; 8]);
        self.client.region_read(bar, start + offset, &mut bytes[..length]).unwrap();
        u64::from_le_bytes(bytes)
    }

    /// Resets the device and accepts `choose(offered)`. Returns whether the device agrees.
    pub fn negotiate(&mut self, choose: impl Fn(u64) -> u64) -> bool {
        self.write(COMMON, STATUS, &[0]);
        let [low, high] = [0u32, 1].map(|page| {
            self.write(COMMON, 0, &page.to_le_bytes());
            self.read(COMMON, 4, 4)
        });
        for (page, bits) in (0u32..).zip(super::wide(choose(low | high << 32))) {
            self.write(COMMON, 8, &page.to_le_bytes());
            self.write(COMMON, 12, &bits.to_le_bytes());
        }
        self.write(COMMON, STATUS, &[11]);
        self.read(COMMON, STATUS, 1) == 11
    }

    /// Starts the device afresh, with only its control queue.
    pub fn start(&mut self) {
        self.set_up();
        self.write(COMMON, STATUS, &[15]);
    }

    /// All of that but DRIVER_OK.
    pub fn set_up(&mut self) {
        assert!(self.negotiate(|offered| offered));
        self.route(0, self.config_interrupt.as_raw_fd());
        self.write(COMMON, 0x10, &[0, 0]);
        self.ring = self.add_ring(0, 2);
    }

    pub fn add_ring(&mut self, index: u16, vector: u16) -> Ring {
        let ring = Ring::new(&self.ram, index.into());
        self.route(vector, ring.call.as_raw_fd());
        self.write(COMMON, 0x16, &index.to_le_bytes());
        for (offset, address) in
            [(0x20, ring.descriptors), (0x28, ring.available), (0x30, ring.used)]
        {
            self.write(COMMON, offset, &address.to_le_bytes());
        }
        for (offset, value) in [(0x1a, vector), (0x1c, 1)] {
            self.write(COMMON, offset, &value.to_le_bytes());
        }
        ring
    }

    fn route(&mut self, vector: u16, event: RawFd) {
        self.client.set_irqs(2, 1 << 2 | 1 << 5, vector.into(), 1, &[event]).unwrap();
    }

    /// Returns the words of the reply.
    pub fn ask(&mut self, command: Command) -> Vec<u32> {
        self.ring.offer(&self.ram, &bytes_of(&command.0), usize::MAX, 4096);
        self.write(NOTIFY, 0, &[0, 0]);
        words_of(&self.ring.take(&self.ram))
    }
}
