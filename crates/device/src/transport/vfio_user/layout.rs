//! The function's BARs, and where virtio's structures (virtio 1.3, section 4.1.4) lie in them.

use std::ops::Range;

/// A base address register: a range of registers that the guest maps into its memory.
#[derive(Clone, Copy)]
pub struct Bar {
    /// The BAR's number, which is also the number of its vfio region.
    pub index: u32,
    pub size: u32,
}

// BAR 0 stays unused, since Windows takes it for a framebuffer.

/// Holds the MSI-X table and its pending bit array, both of which the VMM emulates.
pub const MSIX_BAR: Bar = Bar { index: 1, size: 0x1000 };
pub const MSIX_TABLE_OFFSET: u32 = 0;
pub const MSIX_PBA_OFFSET: u32 = 0x800;

/// The number of the BAR for a device's shared memory. Its address has 64 bits, so it takes BAR 3 too.
pub const SHARED_BAR_INDEX: u32 = 2;

/// Holds the four structures below.
pub const VIRTIO_BAR: Bar = Bar { index: 4, size: 0x4000 };
pub const COMMON_CFG: Range<u64> = 0..0x38;
pub const ISR_CFG: Range<u64> = 0x1000..0x1004;
/// The device's own config space. The largest is virtio-input's, with 136 bytes.
pub const DEVICE_CFG: Range<u64> = 0x2000..0x2100;
/// A doorbell for each queue.
pub const NOTIFY_CFG: Range<u64> = 0x3000..0x3000 + MAX_QUEUES as u64 * NOTIFY_OFF_MULTIPLIER;
/// The distance between two doorbells.
pub const NOTIFY_OFF_MULTIPLIER: u64 = 4;
/// The most queues that a device may have.
pub const MAX_QUEUES: usize = 4;

// The fields of `virtio_pci_common_cfg` that a driver writes, by their offsets in `COMMON_CFG`.
pub const DEVICE_FEATURE_SELECT: u64 = 0x00;
pub const DRIVER_FEATURE_SELECT: u64 = 0x08;
pub const DRIVER_FEATURE: u64 = 0x0c;
pub const CONFIG_MSIX_VECTOR: u64 = 0x10;
pub const DEVICE_STATUS: u64 = 0x14;
pub const QUEUE_SELECT: u64 = 0x16;
pub const QUEUE_SIZE: u64 = 0x18;
pub const QUEUE_MSIX_VECTOR: u64 = 0x1a;
pub const QUEUE_ENABLE: u64 = 0x1c;
pub const QUEUE_DESC: u64 = 0x20;
pub const QUEUE_DRIVER: u64 = 0x28;
pub const QUEUE_DEVICE: u64 = 0x30;

/// The number of MSI-X vectors: one for config changes, and one for each queue.
pub fn num_vectors(num_queues: usize) -> usize {
    1 + num_queues
}
