//! virgl streams for tests.
//!
//! A [`Scene`] is a valid stream on the resources of [`world`]. [`nearly_valid`] puts mistakes into one,
//! which gets much further into the renderer than random words. A [`Sample`] does the same for what real
//! programs have sent. `faults` has streams that keep the renderer busy, or make it grow.

pub mod build;
pub mod faults;
mod mutate;
mod parts;
mod random;
mod sample;
mod scene;
mod shaders;
pub mod world;

pub use mutate::nearly_valid;
pub use sample::{Sample, SampleResource};
pub use scene::{BACKGROUND, Scene, TEXELS};
