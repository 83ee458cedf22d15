//! OpenGL through rutabaga_gfx and virglrenderer.
//!
//! Whatever rests on virglrenderer's insides is in the crate `virgl-sys`.
#![allow(unsafe_code)]

mod adopted;
mod backend;
mod buffer_storage;
mod contents;
mod egl_device;
mod encoding;
mod error;
mod gl;
mod import;
mod mirror;
mod multisample;
mod saver;
mod slots;
mod start;

pub use self::egl_device::egl_devices;
pub use self::import::import;
pub use self::start::start;
pub use crate::venus::serve as serve_vulkan;
