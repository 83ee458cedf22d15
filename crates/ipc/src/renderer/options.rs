//! What to render on.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct RenderOptions {
    /// `None` for 2D.
    pub target: Option<Target>,
    /// Why that target.
    pub reason: String,
    /// 2D will do if the target fails.
    pub is_optional: bool,
    pub vulkan: VulkanChoice,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Target {
    Software,
    Gpu(HostDevice),
    /// Mesa's software device, reached as a GPU without a node is. Only tests ask for it.
    SoftwareEglDevice,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HostDevice {
    /// As `virtgpud gpus` names it.
    pub id: String,
    pub route: Route,
    /// The PCI vendor and device.
    pub model: Option<[u32; 2]>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Route {
    /// GBM on a render node.
    Node(PathBuf),
    /// The EGL device platform, with an index into EGL's list of devices.
    EglDevice(usize),
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EglDevice {
    pub render_node: Option<PathBuf>,
    /// In hexadecimal.
    pub uuid: Option<String>,
    pub is_software: bool,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum VulkanChoice {
    Needed,
    IfAvailable,
    /// With the reason.
    Off(String),
}
