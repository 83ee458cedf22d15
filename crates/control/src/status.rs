//! The answer of `status`, and its parts.

use serde::{Deserialize, Serialize};
use virtgpud_sandbox::SandboxStatus;
use virtgpud_screen::Size;

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    /// A random text that is new at each start of the backend.
    pub instance: Option<String>,
    pub name: Option<String>,
    pub renderer: RendererInfo,
    pub sandbox: SandboxStatus,
    pub vmm: VmmStatus,
    pub heads: Vec<HeadStatus>,
    pub max_memory_bytes: u64,
    pub device: Stats,
    /// The input devices that the guest is reading.
    pub input: Vec<String>,
    pub keyboard_layout: String,
    /// The web viewer's URL, with its token.
    pub web: Option<String>,
    /// The same for a log: without a token that comes from a file.
    pub web_printable: Option<String>,
    /// The VNC password, if it was made at this start.
    pub vnc_password: Option<String>,
    pub viewers: Vec<ViewerStatus>,
    /// A backend of an earlier release has none.
    #[serde(default)]
    pub processes: Processes,
    /// QEMU's monitor is connected.
    #[serde(default)]
    pub qmp: bool,
    #[serde(default)]
    pub agent: AgentStatus,
    #[serde(default)]
    pub sound: SoundStatus,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SoundStatus {
    /// There is no sound card.
    #[default]
    Off,
    Silent,
    Playing,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AgentStatus {
    /// It has no socket.
    #[default]
    Off,
    Absent,
    Connected,
}

/// The supervisor's children.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Processes {
    pub device: ProcessStatus,
    pub renderer: ProcessStatus,
    pub console: ProcessStatus,
    /// What the renderer and its Vulkan contexts really hold, beyond what it needs to start.
    pub renderer_memory_bytes: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ProcessStatus {
    /// `None` while it is not running. A 2D backend has no renderer.
    pub pid: Option<u32>,
    /// How often it has crashed, hung or been ended for its memory.
    pub failures: u64,
    /// What happened the last time.
    pub last_failure: Option<String>,
}

impl Processes {
    pub fn named(&self) -> [(&'static str, &ProcessStatus); 3] {
        [("device", &self.device), ("renderer", &self.renderer), ("console", &self.console)]
    }
}

#[derive(Serialize, Deserialize)]
pub struct HeadStatus {
    /// The mode that the guest is asked to use.
    pub mode: Option<Size>,
    /// The size of what the guest's driver shows.
    pub picture: Option<Size>,
    /// How often the captured picture has changed.
    pub frames: u64,
    pub cursor: Option<CursorStatus>,
    /// Where it is served over VNC.
    pub vnc: Option<String>,
    /// A backend of an earlier release does not say.
    #[serde(default)]
    pub signal: Option<Signal>,
}

/// Where a head's picture comes from, or why it has none.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Signal {
    Gpu,
    BootScreen,
    NoVmm,
    NoDriver,
    Off,
}

impl Signal {
    /// For a head that has no picture.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoVmm => "no VMM has connected yet",
            Self::NoDriver => "the guest has no display driver yet",
            Self::Off => "the guest has turned the screen off",
            Self::Gpu | Self::BootScreen => "the first picture has not come yet",
        }
    }
}

/// The top-left corner of the shape, and the hotspot within it.
#[derive(Serialize, Deserialize)]
pub struct CursorStatus {
    pub x: i32,
    pub y: i32,
    pub hot_x: u32,
    pub hot_y: u32,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VmmStatus {
    /// `vhost-user` or `vfio-user`.
    pub transport: String,
    pub connected: bool,
    /// A guest driver has started the device, and the VM is not known to be paused.
    pub running: bool,
    /// The guest can be told of a new size.
    pub resizable: bool,
    /// Frames are being sent to the VMM's own window.
    pub window: bool,
    /// The guest is offered Vulkan.
    pub vulkan: bool,
    /// The GPU features that the guest's driver accepted.
    pub features: Vec<String>,
}

/// The first three are current amounts. The integers after them count from the start of the process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    pub resources: usize,
    pub contexts: usize,
    pub memory_bytes: u64,
    pub commands: u64,
    pub errors: u64,
    pub flushes: u64,
    pub captures: u64,
    pub transfer_bytes: u64,
    pub resets: u64,
    /// How often the renderer has failed, and taken the guest's 3D contexts with it.
    #[serde(default)]
    pub gpu_resets: u64,
    /// How long the renderer has had work and made no progress.
    pub stalled_seconds: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ViewerStatus {
    pub id: u64,
    pub peer: String,
    pub head: usize,
    /// How still pictures are coded.
    pub encoding: String,
    pub updates: u64,
    pub bytes: u64,
    /// How many rectangles went as JPEG, and how many as H.264.
    pub jpeg_rects: u64,
    pub h264_rects: u64,
    /// By how many levels a full link has lowered their quality.
    #[serde(default)]
    pub quality_reduction: u8,
    /// From the start of the latest update to the viewer's acknowledgement of it.
    pub delay_seconds: f64,
}
