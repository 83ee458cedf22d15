//! The host's GPUs: which there are, whether they work, and which one a VM gets.

mod inventory;
mod lease;
mod passthrough;
mod pool;
pub mod probe;
mod report;

pub use inventory::has_render_node;
pub use lease::Leases;
pub use pool::{GpuName, RendererChoice, Wish, place};
pub use report::{GpuReport, report};
