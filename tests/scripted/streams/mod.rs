//! Virgl command streams that draw, that nearly do, and that break the renderer on purpose.

pub mod encode;
pub mod faults;
pub mod generate;
mod mutate;
mod random;
mod scene;

pub use scene::{UNIFORM_BUFFER, create_buffer};
