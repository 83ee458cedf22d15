//! The virtio-gpu device. It knows rings and guest memory, but no socket and no transport.
//!
//! A request is copied off its ring once, parsed (`request`), checked in full, and only then
//! changes any state (`device`). All of that runs on one thread (`worker`), which the rest of the
//! process reaches through a [`Gpu`].

mod aperture;
mod contexts;
mod device;
mod edid;
mod events;
mod fences;
mod handle;
mod lane;
mod reply;
mod request;
mod resources;
mod scanouts;
mod state;
mod texture;
mod worker;

pub use aperture::Aperture;
pub use handle::{Gpu, GpuOptions, Stats, Window};

pub const FEATURE_VIRGL: u64 = 1 << 0;
pub const FEATURE_EDID: u64 = 1 << 1;
pub const FEATURE_BLOB: u64 = 1 << 3;
pub const FEATURE_CONTEXT_INIT: u64 = 1 << 4;
