//! What the GPU shows, shared between the gpu thread and those who look at it.

mod hub;
mod monitors;
mod taps;

pub use hub::{Hub, Subscription};
pub use monitors::Monitors;
pub use taps::{Tap, TapState};
