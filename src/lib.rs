//! A vhost-user-gpu backend with 3D, screenshots and a remote console.
//!
//! The product is the `virtgpud` program; `docs/architecture.md` is the map of this crate.

mod capture;
mod cli;
mod control;
mod daemon;
mod display;
mod files;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod gpu;
#[cfg(feature = "h264")]
mod h264;
mod host;
mod input;
mod launch;
mod limits;
mod logging;
mod net;
mod paths;
mod render;
mod sandbox;
mod sync;
mod sys;
mod transport;
mod virtio;
mod vnc;
mod web;

/// Runs the `virtgpud` command line, and exits the process. Call it before starting any thread.
pub fn main() -> ! {
    sys::exit(cli::run())
}
