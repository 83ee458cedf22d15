//! The host's GPUs: which there are, whether they work, which one a VM gets, and what KVM allows.
//!
//! [`gpus`] lists them from sysfs, and [`probe`] tries a driver in a child process. A [`Pool`] uses both
//! to place a VM, and counts the VMs on each GPU by their [`Leases`]. This crate loads no driver itself.

mod common;
pub mod drain;
pub mod drivers;
mod error;
mod inventory;
pub mod kvm;
mod lease;
pub mod limits;
mod passthrough;
mod pool;
pub mod probe;
mod programs;
mod report;
mod sysfs;
mod vacancies;
pub mod venus;
mod version;

pub use error::GpuError;
pub use inventory::{HostGpu, find_by_id, has_render_node, list as gpus};
pub use lease::{Holder, Leases};
pub use pool::{GpuName, Place, Pool, Preferences, RendererChoice};
pub use programs::loader_folder;
pub use report::{GpuReport, report};
pub use vacancies::Vacancies;
pub use version::version_numbers;

/// What to tell a user whose host lacks a part of Mesa.
pub const MESA_HINT: &str =
    "install Mesa (Debian and Ubuntu: libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri)";
/// The file by which libglvnd finds Mesa's EGL.
pub const MESA_VENDOR_FILE: &str = "/usr/share/glvnd/egl_vendor.d/50_mesa.json";
