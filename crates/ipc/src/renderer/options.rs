//! The choice of what to render on, the CPU or a host GPU, and of what the guest is offered there.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::BlobMemory;

/// The rendering that was chosen for a backend, from the user's settings and the host's GPUs.
#[derive(Clone, Serialize, Deserialize)]
pub struct RenderOptions {
    /// `None` for 2D.
    pub target: Option<Target>,
    /// Why that target was chosen, in words for `status`.
    pub reason: String,
    /// Whether the device falls back to 2D if the first renderer cannot start on the target.
    pub is_optional: bool,
    pub apis: ApiOptions,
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

impl Target {
    pub fn gpu(&self) -> Option<&HostDevice> {
        match self {
            Self::Gpu(gpu) => Some(gpu),
            Self::Software | Self::SoftwareEglDevice => None,
        }
    }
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

/// What the guest is to get. Vulkan and buffer storage need host-visible memory.
#[derive(Clone, Serialize, Deserialize)]
pub struct ApiOptions {
    pub vulkan: VulkanChoice,
    pub vulkan_memory: BlobMemory,
    pub buffer_storage: BufferStorageChoice,
    /// A capset of virgl. The guest is offered nothing that this lacks.
    pub capset_limit: Option<Vec<u8>>,
}

impl ApiOptions {
    /// Nothing beyond plain OpenGL, for this `reason`.
    pub fn off(reason: &str) -> Self {
        Self {
            vulkan: VulkanChoice::Off(reason.into()),
            vulkan_memory: BlobMemory::Exported,
            buffer_storage: BufferStorageChoice::Off(reason.into()),
            capset_limit: None,
        }
    }
}

/// Whether the guest is to get ARB_buffer_storage, without which its OpenGL ends at version 4.3.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum BufferStorageChoice {
    IfAvailable,
    /// It is not tried. The text says why.
    Off(String),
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
