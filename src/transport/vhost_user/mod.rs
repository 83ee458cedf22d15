//! The vhost-user transport, on the `vhost-user-backend` crate.

mod connection;
mod gpu;
mod input;
mod relay;
mod requests;
mod vring;
mod window;

pub use connection::{Endpoint, serve};
pub use gpu::GpuTransport;
pub use window::WindowFeed;
