//! The host's GPUs: which there are, whether they work, and which one a VM gets.

mod inventory;
mod lease;
mod passthrough;
mod pool;
pub mod probe;
mod programs;
mod report;

pub use inventory::{has_render_node, list as gpus};
pub use lease::Leases;
pub use pool::{GpuName, Pool, Preferences, RendererChoice};
pub use programs::{THIS_PROGRAM, loader, render_server};
pub use report::{GpuReport, report};

pub const MESA_CURE: &str =
    "install Mesa (Debian and Ubuntu: libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri)";
pub const MESA_VENDOR_FILE: &str = "/usr/share/glvnd/egl_vendor.d/50_mesa.json";
