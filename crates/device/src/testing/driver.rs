//! The least of a guest's driver: split rings in guest memory, and starting a virtio-pci function.

use virtgpud_memory::Memory;
use virtio_bindings::virtio_config::{
    VIRTIO_CONFIG_S_ACKNOWLEDGE, VIRTIO_CONFIG_S_DRIVER, VIRTIO_CONFIG_S_DRIVER_OK,
    VIRTIO_CONFIG_S_FEATURES_OK,
};
use virtio_bindings::virtio_ring::{VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};
use vm_memory::{ByteValued, Bytes, GuestAddress};

use crate::transport::vfio_user::Function;
use crate::transport::vfio_user::layout::{self, VIRTIO_BAR};

/// The entries of each ring.
pub const QUEUE_SIZE: u16 = 16;
/// The rings lie at the start of guest memory, one every this many bytes.
pub const RING_BYTES: u64 = 0x400;
/// Where each request is put.
pub const REQUEST: u64 = 0x1000;
/// Where the device writes each reply.
pub const REPLY: u64 = 0x8000;

/// The offsets of `idx` and of the first entry, in an available or a used ring.
pub const RING_IDX: u64 = 2;
pub const RING_ENTRIES: u64 = 4;
pub const DESCRIPTOR_BYTES: u64 = 16;

/// The guest addresses of the three parts of one queue's ring.
#[derive(Clone, Copy)]
pub struct GuestRing {
    pub descriptors: u64,
    pub available: u64,
    pub used: u64,
}

impl GuestRing {
    pub fn of_queue(queue: usize) -> Self {
        let start = queue as u64 * RING_BYTES;
        Self { descriptors: start, available: start + 0x100, used: start + 0x200 }
    }

    /// Offers a chain of two buffers: `request` at [`REQUEST`], and room at [`REPLY`]. The
    /// descriptors claim the given lengths, right or not. Returns the new available index.
    pub fn offer(&self, memory: &Memory, request: &[u8], request_len: u32, reply_len: u32) -> u16 {
        memory.write_slice(request, GuestAddress(REQUEST)).unwrap();
        // A descriptor is an address of two words, a length, and its flags with the next index.
        let chain = [
            [REQUEST as u32, 0, request_len, VRING_DESC_F_NEXT | 1 << 16],
            [REPLY as u32, 0, reply_len, VRING_DESC_F_WRITE],
        ];
        memory.write_slice(bytemuck::cast_slice(&chain), GuestAddress(self.descriptors)).unwrap();
        // The entries of the available ring stay zero, so each names this chain.
        let idx = GuestAddress(self.available + RING_IDX);
        let offered = memory.read_obj::<u16>(idx).unwrap().wrapping_add(1);
        memory.write_obj(offered, idx).unwrap();
        offered
    }

    /// How many chains the device has handed back, modulo 65536.
    pub fn used_idx(&self, memory: &Memory) -> u16 {
        memory.read_obj(GuestAddress(self.used + RING_IDX)).unwrap()
    }
}

/// Accepts `features`, sets up the first `num_queues` rings, and sets DRIVER_OK. Every queue
/// interrupts through MSI-X vector 0.
pub fn start_pci_driver(function: &Function, features: u64, num_queues: usize) {
    let write = |register, data: &[u8]| function.write(VIRTIO_BAR.index, register, data);
    for (select, word) in [(0u32, features as u32), (1, (features >> 32) as u32)] {
        write(layout::DRIVER_FEATURE_SELECT, select.as_slice());
        write(layout::DRIVER_FEATURE, word.as_slice());
    }
    for queue in 0..num_queues {
        let ring = GuestRing::of_queue(queue);
        write(layout::QUEUE_SELECT, (queue as u16).as_slice());
        write(layout::QUEUE_SIZE, QUEUE_SIZE.as_slice());
        write(layout::QUEUE_MSIX_VECTOR, 0u16.as_slice());
        write(layout::QUEUE_DESC, ring.descriptors.as_slice());
        write(layout::QUEUE_DRIVER, ring.available.as_slice());
        write(layout::QUEUE_DEVICE, ring.used.as_slice());
        write(layout::QUEUE_ENABLE, 1u16.as_slice());
    }
    let status = VIRTIO_CONFIG_S_ACKNOWLEDGE
        | VIRTIO_CONFIG_S_DRIVER
        | VIRTIO_CONFIG_S_FEATURES_OK
        | VIRTIO_CONFIG_S_DRIVER_OK;
    write(layout::DEVICE_STATUS, &[status as u8]);
}
