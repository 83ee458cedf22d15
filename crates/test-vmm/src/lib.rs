//! A scripted VMM and guest driver, for `virtgpud selftest`, the tests, the benchmarks and the fuzzers.
//!
//! It is written from the specifications and shares neither code nor constants with the backend, so
//! that it can catch the backend's mistakes.
//!
//! | Part | What it plays |
//! |---|---|
//! | [`Frontend`] | The VMM's side of vhost-user, with the guest's [`Ram`] and [`Ring`]s |
//! | [`pci::PciVm`] | The VMM's side of vfio-user, and a virtio-pci driver |
//! | [`gpu_socket::GpuSocket`] | The VMM's window |
//! | [`command`] | The requests of a virtio-gpu driver |
//!
//! The self-test ships in the program, so a backend that dies, stalls or breaks the protocol is an
//! [`Error`], never a panic. Each method that can fail is named `try_*`. The feature `panicking`
//! adds a twin without the prefix, which unwraps the result, for tests.

pub mod command;
mod error;
mod frontend;
pub mod gpu_socket;
mod memory;
#[cfg(feature = "panicking")]
mod panicking;
pub mod pci;
pub mod ring;
pub mod vhost_user;
pub mod virgl;
pub mod virtio_gpu;
mod words;

pub use error::{Error, Result};
pub use frontend::{Event, Flavour, Frontend};
pub use memory::{RAM_BYTES, Ram};
pub use ring::{Buffer, Ring, RingLayout};
pub use words::{bytes_of, wide, words_of};
