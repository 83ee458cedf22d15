//! The seam between virtio devices and transports.
//!
//! A device implements [`VirtioDevice`], and a transport implements [`Ring`]. The device wraps each
//! ring in a [`Virtqueue`], from which it takes requests as [`Chain`]s.

mod chain;
mod device;
mod queue;
mod queue_set;
mod ring;

pub use chain::{Chain, ReplySlot};
pub use device::{KickGuard, RING_FEATURES, SharedRegion, VirtioDevice, config_range};
pub use queue::Virtqueue;
pub use queue_set::QueueSet;
pub use ring::{Ring, RingState, UNSHARED_MEMORY};
