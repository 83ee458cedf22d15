//! The VNC server and the web viewer.

mod access;
mod crowd;
mod decoders;
#[cfg(feature = "h264")]
mod encoders;
mod libraries;
mod links;
#[cfg(all(feature = "h264", feature = "virgl"))]
mod mirror;
mod protocol;

use crate::support::{Backend, Picture};
use crate::vmm::Vm;

/// VNC asks for no password, so that a test can connect any viewer in one step.
pub const SERVE: &str = "--renderer 2d --vnc 127.0.0.1:0 --insecure --web 127.0.0.1:0";

/// A backend that serves VNC and the web, and shows `picture` as resource 1.
pub fn serve(picture: &Picture, options: &str) -> (Backend, Vm) {
    let (backend, mut vm) = Vm::start(&format!("{SERVE} {options}"));
    vm.show(0, 1, picture);
    (backend, vm)
}
