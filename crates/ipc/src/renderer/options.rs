//! The choice of what to render on: the CPU or a host GPU, with or without Vulkan.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The rendering that was chosen for a backend, from the user's settings and the host's GPUs.
#[derive(Clone, Serialize, Deserialize)]
pub struct RenderOptions {
    /// `None` for 2D.
    pub target: Option<Target>,
    /// Why that target was chosen, in words for `status`.
    pub reason: String,
    /// Whether the device falls back to 2D if the first renderer cannot start on the target.
    pub is_optional: bool,
    pub vulkan: VulkanChoice,
}

/// What a renderer draws with.
#[derive(Clone, Serialize, Deserialize)]
pub enum Target {
    /// The CPU, through Mesa's software driver.
    Software,
    Gpu(HostDevice),
    /// Mesa's software device, opened the way that a GPU without a render node is. Only tests ask
    /// for it.
    SoftwareEglDevice,
}

/// A GPU of the host.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostDevice {
    /// Its name in `virtgpud gpus`.
    pub id: String,
    pub route: Route,
    /// The PCI vendor id and device id.
    pub model: Option<[u32; 2]>,
}

/// How EGL opens a GPU.
#[derive(Clone, Serialize, Deserialize)]
pub enum Route {
    /// GBM on a render node.
    Node(PathBuf),
    /// The EGL device platform, with an index into EGL's list of devices.
    EglDevice(usize),
}

/// An entry of EGL's list of devices.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EglDevice {
    pub render_node: Option<PathBuf>,
    /// The device's UUID in hexadecimal, if its driver reports one.
    pub uuid: Option<String>,
    pub is_software: bool,
}

/// Whether the guest is to get Vulkan.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum VulkanChoice {
    /// The renderer fails to start without it.
    Needed,
    IfAvailable,
    /// It is not tried. The text says why.
    Off(String),
}
