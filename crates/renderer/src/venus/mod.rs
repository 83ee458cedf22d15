//! Vulkan: virglrenderer's render server, which runs each Venus context in a process of its own.

mod error;
mod memory;
mod probe;
mod server;

pub use error::VulkanError;
pub use memory::{Export, locate};
pub use probe::probe;
pub use server::RenderServer;
