//! Vulkan: virglrenderer's render server, which runs each Venus context in a process of its own.
//!
//! The renderer only tries it, in `probe`. The guest's contexts belong to the Vulkan renderer, in `process`.

mod backend;
mod error;
mod memory;
mod probe;
mod process;
mod server;

pub use backend::Venus;
pub use probe::probe;
pub use process::serve;
pub use server::RenderServer;
