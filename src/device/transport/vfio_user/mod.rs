//! The vfio-user transport. We are the whole virtio-pci function, so the VMM can mask no feature.

mod common;
mod function;
mod pci;
mod server;
mod state;

pub use function::Function;
pub use server::serve;
