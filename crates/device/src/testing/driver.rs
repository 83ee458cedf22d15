//! Fits the scripted VMM's rings to a small guest memory, and starts a virtio-pci function that
//! runs in this process.

use virtgpud_memory::Memory;
use virtgpud_test_vmm::pci::common_cfg::{self, ACKNOWLEDGE, DRIVER, DRIVER_OK, FEATURES_OK};
use virtgpud_test_vmm::{Ring, RingLayout, wide};
use vm_memory::ByteValued;

use super::gpu::DEADLINE;
use crate::transport::vfio_user::Function;
use crate::transport::vfio_user::layout::VIRTIO_BAR;

/// The entries of each ring.
pub const QUEUE_SIZE: u16 = 16;
/// The rings lie at the start of guest memory, one every this many bytes.
pub const RING_BYTES: u64 = 0x400;
/// The rings' buffers follow, in this many bytes for each. Those of four rings end below 64 KiB.
const SCRATCH_BYTES: u64 = 0x3000;
const FIRST_SCRATCH: u64 = 4 * RING_BYTES;

/// Where a queue's ring lies in guest memory.
pub fn ring_layout(queue: usize) -> RingLayout {
    let start = queue as u64 * RING_BYTES;
    let scratch = FIRST_SCRATCH + queue as u64 * SCRATCH_BYTES;
    RingLayout {
        size: QUEUE_SIZE,
        descriptors: start,
        available: start + 0x100,
        used: start + 0x200,
        scratch: scratch..scratch + SCRATCH_BYTES,
    }
}

/// Creates the driver's side of a queue, with nothing in it.
pub fn new_ring(memory: &Memory, queue: usize) -> Ring {
    Ring::try_new(memory, ring_layout(queue), DEADLINE).unwrap()
}

/// Accepts `features`, sets up the first `num_queues` rings, and sets DRIVER_OK. Every queue
/// interrupts through MSI-X vector 0.
pub fn start_pci_driver(function: &Function, features: u64, num_queues: usize) {
    let write = |register, data: &[u8]| function.write(VIRTIO_BAR.index, register, data);
    for (select, word) in (0u32..).zip(wide(features)) {
        write(common_cfg::DRIVER_FEATURE_SELECT, select.as_slice());
        write(common_cfg::DRIVER_FEATURE, word.as_slice());
    }
    for queue in 0..num_queues {
        let ring = ring_layout(queue);
        write(common_cfg::QUEUE_SELECT, (queue as u16).as_slice());
        write(common_cfg::QUEUE_SIZE, ring.size.as_slice());
        write(common_cfg::QUEUE_MSIX_VECTOR, 0u16.as_slice());
        write(common_cfg::QUEUE_DESC, ring.descriptors.as_slice());
        write(common_cfg::QUEUE_DRIVER, ring.available.as_slice());
        write(common_cfg::QUEUE_DEVICE, ring.used.as_slice());
        write(common_cfg::QUEUE_ENABLE, 1u16.as_slice());
    }
    write(common_cfg::DEVICE_STATUS, &[ACKNOWLEDGE | DRIVER | FEATURES_OK | DRIVER_OK]);
}
