//! virgl streams for tests.
//!
//! A [`Scene`] is a valid stream on the resources of [`world`]. [`nearly_valid`] puts mistakes into one,
//! which gets much further into the renderer than random words. `faults` has streams that keep the renderer
//! busy, or make it grow.

pub mod build;
pub mod faults;
mod mutate;
mod parts;
mod random;
mod scene;
mod shaders;
pub mod world;

pub use mutate::nearly_valid;
pub use scene::{BACKGROUND, Scene, TEXELS};
