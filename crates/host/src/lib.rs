//! The host's GPUs: which there are, whether they work, which one a VM gets, and what KVM allows.

mod inventory;
pub mod kvm;
mod lease;
pub mod limits;
mod passthrough;
mod pool;
pub mod probe;
mod programs;
mod report;
pub mod venus;

pub use inventory::{has_render_node, list as gpus};
pub use lease::Leases;
pub use pool::{GpuName, Pool, Preferences, RendererChoice};
pub use programs::loader_folder;
pub use report::{GpuReport, report};

pub const MESA_CURE: &str =
    "install Mesa (Debian and Ubuntu: libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri)";
pub const MESA_VENDOR_FILE: &str = "/usr/share/glvnd/egl_vendor.d/50_mesa.json";

/// The first numbers in a version.
pub fn version_numbers<const COUNT: usize>(text: &str) -> [u32; COUNT] {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
    [(); COUNT].map(|()| numbers.next().unwrap_or(0))
}
