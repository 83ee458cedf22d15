//! A vhost-user-gpu backend with 3D, screenshots and a remote console.
//!
//! The product is the `virtgpud` program; `docs/architecture.md` is the map of this crate.

mod cli;
mod console;
mod control;
mod descriptor;
mod device;
mod evdev;
mod files;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod gateway;
mod host;
mod ipc;
mod launch;
mod limits;
mod list;
mod logging;
mod memory;
mod net;
mod ocr;
mod output;
mod paths;
mod renderer;
mod rfb;
mod sandbox;
mod screen;
mod secret;
mod selftest;
mod stdio;
mod supervisor;
mod sync;
mod sys;
mod venus;
mod viewer;

/// Runs the `virtgpud` command line, and exits the process. Call it before starting any thread.
pub fn main() -> ! {
    sys::exit(cli::run())
}
