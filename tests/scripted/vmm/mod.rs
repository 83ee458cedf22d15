//! The scripted VMM of `virtgpud-test-vmm`, with a driver and a window that deal in [`Picture`]s.
//!
//! Everything here panics when the backend misbehaves, and so fails the test.
//!
//! [`Picture`]: crate::support::Picture

mod driver;
pub mod program;
pub mod venus;
mod window;

pub use driver::Vm;
pub use virtgpud_test_vmm::{
    Flavour, Frontend, RAM_BYTES, Ring, bytes_of, command, pci, virtio_gpu, wide, words_of,
};
pub use window::Window;
