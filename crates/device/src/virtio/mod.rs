//! What every virtio device here needs of its transport: rings, and the requests on them.

mod chain;
mod queue;

pub use chain::{Chain, ReplySlot};
pub use queue::{Ring, RingState, Virtqueue};
use virtio_bindings::virtio_config::{VIRTIO_F_RING_RESET, VIRTIO_F_VERSION_1};
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};

/// QEMU passes on whichever of these the guest accepts, without asking whether we offer them.
pub const RING_FEATURES: u64 = 1 << VIRTIO_RING_F_INDIRECT_DESC
    | 1 << VIRTIO_RING_F_EVENT_IDX
    | 1 << VIRTIO_F_VERSION_1
    | 1 << VIRTIO_F_RING_RESET;

/// Exactly `size` bytes of a config space from `offset`, zero past its end. VMMs ask for ranges
/// that a device does not have, and cloud-hypervisor panics at a short answer.
pub fn config_range(config: &[u8], offset: u32, size: u32) -> Vec<u8> {
    let bytes = config.iter().copied().skip(offset as usize);
    bytes.chain(std::iter::repeat(0)).take(size as usize).collect()
}

/// The likely cause of a ring that lies in no memory of ours.
pub const UNSHARED_MEMORY: &str = "a ring lies in guest memory that is not shared; give QEMU \
    `-object memory-backend-memfd,id=ram,size=SIZE,share=on -machine memory-backend=ram`, or \
    cloud-hypervisor `--memory shared=on`";
