//! The host's GPUs: which there are, whether they work, and which one a VM gets.

mod inventory;
mod lease;
mod passthrough;
mod pool;
pub mod probe;
mod programs;
mod report;

pub use inventory::has_render_node;
pub use pool::{GpuName, Preferences, RendererChoice, place};
pub use programs::{loader, render_server};
pub use report::{GpuReport, report};
