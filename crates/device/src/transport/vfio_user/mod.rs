//! The vfio-user transport. We are the whole virtio-pci function, so the VMM can mask no feature.

mod agent_port;
mod common;
mod function;
mod gpu;
mod pci;
mod server;
mod state;

pub use function::Function;
pub use server::serve;
