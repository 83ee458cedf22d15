//! The vhost-user transport, on the `vhost-user-backend` crate.
//!
//! `server` runs one of that crate's daemons for each VMM. The daemon parses the VMM's messages,
//! keeps the rings (`vring`), and calls our `backend`, which calls the device. A `relay` in front
//! of the daemon makes up for what the crate lacks, with `checks` among that.
//!
//! `gpu` has the parts of the protocol that only the GPU uses: `requests` to the VMM, QEMU's
//! `window`, and saved `state`.

mod backend;
mod checks;
mod gpu;
mod message;
mod relay;
mod requests;
mod server;
mod state;
mod vring;
mod window;

pub use gpu::VhostUserGpu;
pub use relay::RelaySupply;
pub use server::{Server, VmmSource};

/// The names of the threads that are started for each VMM. `vhost-user-backend` starts the first two.
pub const THREADS: &[&str] = &["vhost-user", "vring_worker", "requests", "window"];
