//! The vhost-user transport, on the `vhost-user-backend` crate.

mod checks;
mod connection;
mod gpu;
mod input;
mod relay;
mod requests;
mod sound;
mod state;
mod vring;
mod window;

pub use connection::{VmmSource, serve};
pub use gpu::GpuTransport;
pub use relay::Relays;

/// The names of the threads that a connection has. `vhost-user-backend` starts the first two.
pub const THREADS: &[&str] = &["vhost-user", "vring_worker", "relay", "requests", "window"];
