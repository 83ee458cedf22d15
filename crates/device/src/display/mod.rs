//! What the device shows, and to whom.

mod console;
mod hub;
mod loans;
mod monitors;
mod taps;

pub use console::serve_console;
pub use hub::Hub;
pub use monitors::Monitors;
