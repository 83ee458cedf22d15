//! What to render on, and what came of starting there.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{FenceHandler, RenderError, Renderer, Result, backend};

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
    /// The EGL device platform, with an index into [`super::egl_devices`].
    EglDevice(usize),
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EglDevice {
    pub render_node: Option<PathBuf>,
    /// In hexadecimal.
    pub uuid: Option<String>,
    pub is_software: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VulkanChoice {
    Needed,
    IfAvailable,
    /// With the reason.
    Off(&'static str),
}

/// The renderer in use, as `status` reports it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RendererInfo {
    /// `gpu`, `software` or `2d`.
    pub kind: String,
    /// The OpenGL renderer's own name.
    pub name: Option<String>,
    /// The host GPU, as `virtgpud gpus` names it.
    pub gpu: Option<String>,
    /// Why this one.
    pub reason: String,
    pub vulkan: VulkanInfo,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VulkanInfo {
    /// The host's Vulkan device, if Venus works on it.
    pub device: Option<String>,
    /// Otherwise, what is missing.
    pub problem: Option<String>,
}

impl fmt::Display for RendererInfo {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let gpu = self.gpu.as_ref().map(|gpu| format!(" {gpu}")).unwrap_or_default();
        let name = self.name.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        write!(out, "{}{gpu}{name}, {}", self.kind, self.reason)
    }
}

pub struct Started {
    pub renderer: Box<dyn Renderer>,
    pub name: String,
    /// The Vulkan device's name.
    pub vulkan: Result<String>,
}

/// Starts the renderer on this thread, to which it stays tied. That works once in a process, after
/// [`super::prepare_environment`].
pub fn start(
    options: &RenderOptions,
    on_fence: FenceHandler,
) -> Result<(Option<Box<dyn Renderer>>, RendererInfo)> {
    let two_d = |reason| {
        let vulkan = VulkanInfo { device: None, problem: Some("3D is off".into()) };
        Ok((None, RendererInfo { kind: "2d".into(), name: None, gpu: None, reason, vulkan }))
    };
    let Some(target) = &options.target else { return two_d(options.reason.clone()) };
    let Started { renderer, name, vulkan } = match backend::start(target, options.vulkan, on_fence)
    {
        Ok(started) => started,
        Err(cause) if options.is_optional => {
            return two_d(format!("as 3D is unavailable: {cause}"));
        }
        Err(cause) => return Err(cause),
    };
    if let (Err(cause), VulkanChoice::Needed) = (&vulkan, options.vulkan) {
        return Err(RenderError(format!("there is no Vulkan: {cause}")));
    }
    let (kind, gpu) = match target {
        Target::Gpu(device) => ("gpu".into(), Some(device.id.clone())),
        Target::Software | Target::SoftwareEglDevice => ("software".into(), None),
    };
    let vulkan =
        VulkanInfo { problem: vulkan.as_ref().err().map(ToString::to_string), device: vulkan.ok() };
    Ok((
        Some(renderer),
        RendererInfo { kind, name: Some(name), gpu, reason: options.reason.clone(), vulkan },
    ))
}
