//! The answer of `GET /v1/status`, and its parts.
//!
//! A gateway reads the status of backends of the last release too. So a new field must be an
//! `Option`, or have a default, until it has been in a release.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use virtgpud_sandbox::SandboxStatus;
use virtgpud_screen::Size;

use crate::schemas::{SandboxSchema, SizeSchema};

/// The state of a backend, its VM and its viewers.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    /// The supervisor's process id.
    pub pid: u32,
    /// A random text that is new at each start of the backend.
    pub instance: Option<String>,
    /// The VM's name.
    pub name: Option<String>,
    pub renderer: RendererInfo,
    #[schema(value_type = SandboxSchema)]
    pub sandbox: SandboxStatus,
    pub vmm: VmmStatus,
    pub heads: Vec<HeadStatus>,
    /// The limit on the host memory that the guest's resources hold.
    pub max_memory_bytes: u64,
    pub device: Stats,
    /// The input devices that the guest is reading.
    pub input: Vec<String>,
    pub keyboard_layout: String,
    /// The web viewer's URL, with its token.
    pub web: Option<String>,
    /// The web viewer's URL for a log. It lacks the token if that comes from a file.
    pub web_printable: Option<String>,
    /// The VNC password, if it was made at this start.
    pub vnc_password: Option<String>,
    pub viewers: Vec<ViewerStatus>,
    pub processes: Processes,
    /// Whether QEMU's monitor is connected.
    pub qmp: bool,
    pub agent: AgentStatus,
    pub sound: SoundStatus,
    /// Whether a program in the guest records from the sound card.
    #[serde(default)]
    pub microphone_in_use: bool,
    /// Null until one has been chosen. A backend without `--vnc` or `--web` does that for its first video.
    pub video_encoder: Option<EncoderInfo>,
}

/// What makes H.264 for viewers and recordings.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct EncoderInfo {
    /// `nvenc`, `vaapi`, `x264` or `openh264`.
    pub name: String,
    /// Why it is no better one.
    pub reason: Option<String>,
}

/// What the sound card is doing. It is `off` if there is none.
#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SoundStatus {
    /// There is no sound card.
    #[default]
    Off,
    Silent,
    Playing,
}

/// Whether the guest's agent is there. It is `off` if the backend has no socket for it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum AgentStatus {
    /// The backend has no socket for the agent.
    #[default]
    Off,
    Absent,
    Connected,
}

/// The children of the supervisor, which is the process `pid`.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Processes {
    pub device: ProcessStatus,
    pub renderer: ProcessStatus,
    /// It runs from the guest's first Vulkan program on.
    #[serde(default)]
    pub vulkan_renderer: ProcessStatus,
    pub console: ProcessStatus,
    /// It runs while `video_encoder` is not `openh264`.
    #[serde(default)]
    pub encoder: ProcessStatus,
    /// What the renderer and its Vulkan contexts really hold, beyond what it needs to start.
    pub renderer_memory_bytes: u64,
}

/// One of the supervisor's children.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ProcessStatus {
    /// Null while the process is not running. A 2D backend has no renderer.
    pub pid: Option<u32>,
    /// How often the process has crashed, hung or been ended for its memory.
    pub failures: u64,
    /// What happened at the last failure.
    pub last_failure: Option<String>,
}

impl Processes {
    /// Each child, with its name.
    pub fn named(&self) -> [(&'static str, &ProcessStatus); 5] {
        [
            ("device", &self.device),
            ("renderer", &self.renderer),
            ("Vulkan renderer", &self.vulkan_renderer),
            ("console", &self.console),
            ("encoder", &self.encoder),
        ]
    }
}

/// One of the guest's screens.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct HeadStatus {
    /// The mode that the guest is asked to use.
    #[schema(value_type = Option<SizeSchema>)]
    pub mode: Option<Size>,
    /// The size of what the guest's driver shows.
    #[schema(value_type = Option<SizeSchema>)]
    /// The boot screen does not count; see `signal`.
    pub picture: Option<Size>,
    /// How often the captured picture has changed.
    pub frames: u64,
    pub cursor: Option<CursorStatus>,
    /// The address at which the head is served over VNC.
    pub vnc: Option<String>,
    /// Where the picture comes from, or why there is none.
    pub signal: Option<Signal>,
}

/// Where a head's picture comes from, or why it has none.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Signal {
    Gpu,
    BootScreen,
    NoVmm,
    NoDriver,
    Off,
}

impl Signal {
    /// Why a head with this signal has no picture, as part of a sentence.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoVmm => "no VMM has connected yet",
            Self::NoDriver => "the guest has no display driver yet",
            Self::Off => "the guest has turned the screen off",
            Self::Gpu | Self::BootScreen => "the first picture has not come yet",
        }
    }
}

/// The pointer: the top-left corner of its shape, and the hotspot within that shape.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct CursorStatus {
    pub x: i32,
    pub y: i32,
    pub hot_x: u32,
    pub hot_y: u32,
}

/// The renderer in use, as `status` reports it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RendererInfo {
    /// `gpu`, `software` or `2d`.
    pub kind: String,
    /// The OpenGL renderer's own name.
    pub name: Option<String>,
    /// The host GPU, as `virtgpud gpus` names it.
    pub gpu: Option<String>,
    /// Why this renderer was chosen.
    pub reason: String,
    pub vulkan: VulkanInfo,
    /// Why guests get no ARB_buffer_storage, and so no OpenGL beyond 4.3. Null if they get it.
    pub buffer_storage_problem: Option<String>,
}

/// Whether the host can run a guest's Vulkan.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct VulkanInfo {
    /// The host's Vulkan device, if Venus works on it.
    pub device: Option<String>,
    /// What is missing, if Venus does not work.
    pub problem: Option<String>,
    /// The kind of `problem`, for programs to act on.
    pub code: Option<VulkanProblem>,
}

/// The kinds of reason for having no Vulkan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum VulkanProblem {
    /// Vulkan, or all of 3D, is turned off.
    Off,
    /// The renderer finds no Vulkan driver.
    NoDriver,
    /// This build or the host's driver cannot import shared memory, which Vulkan needs over vfio-user.
    NoImport,
    /// This build, or the host's driver, lacks something that Vulkan needs.
    Unsupported,
    /// Vulkan should work here, and does not.
    Failed,
}

/// The VMM's connection to the GPU device.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct VmmStatus {
    /// `vhost-user` or `vfio-user`.
    pub transport: String,
    pub connected: bool,
    /// Whether a guest driver has started the device, and the VM is not known to be paused.
    pub running: bool,
    /// Whether the guest can be told of a new size.
    pub resizable: bool,
    /// Whether frames are being sent to the VMM's own window.
    pub window: bool,
    /// Whether the guest is offered Vulkan.
    pub vulkan: bool,
    /// The GPU features that the guest's driver accepted.
    pub features: Vec<String>,
}

/// The device's figures. `resources`, `contexts`, `memory_bytes` and `shadow_bytes` are current amounts.
/// The other integers count from the start of the process.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Stats {
    pub resources: usize,
    pub contexts: usize,
    pub memory_bytes: u64,
    /// The size of the state from which the OpenGL contexts can be made again in another renderer.
    #[serde(default)]
    pub shadow_bytes: u64,
    pub commands: u64,
    /// How many commands were refused.
    pub errors: u64,
    pub flushes: u64,
    /// How often a head's pixels were read.
    pub captures: u64,
    /// How much of the heads' pictures was read back from the renderer.
    #[serde(default)]
    pub readback_bytes: u64,
    pub transfer_bytes: u64,
    /// How often the guest has reset the device.
    pub resets: u64,
    /// How often a renderer has failed.
    pub gpu_resets: u64,
    /// How long the renderer has had work and made no progress.
    pub stalled_seconds: f64,
}

/// A viewer that is connected over VNC or from a web page.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ViewerStatus {
    pub id: u64,
    /// The viewer's address.
    pub peer: String,
    pub head: usize,
    /// How still pictures are coded.
    pub encoding: String,
    pub updates: u64,
    /// How many bytes the viewer has been sent.
    pub bytes: u64,
    /// How many rectangles were sent as JPEG.
    pub jpeg_rects: u64,
    /// How many rectangles were sent as H.264.
    pub h264_rects: u64,
    /// By how many of RFB's ten levels a saturated connection has lowered the quality of moving pictures.
    pub quality_reduction: u8,
    /// The time from the start of the latest update to the viewer's acknowledgement of it.
    pub delay_seconds: f64,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{State, Summary};

    /// Every field that a backend of the last release sends.
    const LAST_RELEASE: &str = r#"{
        "version": "0.1.0", "pid": 7, "name": "vm",
        "renderer": {
            "kind": "2d", "name": null, "gpu": null, "reason": "as asked",
            "vulkan": { "device": null, "problem": "it is 2D" }
        },
        "sandbox": { "mode": "enforce", "gaps": ["signals"] },
        "vmm": {
            "transport": "vhost-user", "connected": true, "running": true, "resizable": false,
            "window": false, "vulkan": false, "features": ["EDID"]
        },
        "heads": [{
            "mode": { "width": 1280, "height": 800 }, "picture": { "width": 640, "height": 480 },
            "frames": 1, "cursor": { "x": 1, "y": 2, "hot_x": 0, "hot_y": 0 }, "vnc": null,
            "signal": "gpu"
        }],
        "max_memory_bytes": 1024,
        "device": {
            "resources": 1, "contexts": 0, "memory_bytes": 16, "commands": 5, "errors": 0,
            "flushes": 1, "captures": 1, "transfer_bytes": 16, "resets": 0, "gpu_resets": 0,
            "stalled_seconds": 0.0
        },
        "input": ["keyboard"], "keyboard_layout": "us", "web": null,
        "viewers": [{
            "id": 1, "peer": "local", "head": 0, "encoding": "Tight", "updates": 1, "bytes": 9,
            "jpeg_rects": 0, "h264_rects": 0, "quality_reduction": 0, "delay_seconds": 0.01
        }],
        "processes": {
            "device": { "pid": 8, "failures": 0, "last_failure": null },
            "renderer": { "pid": null, "failures": 0, "last_failure": null },
            "console": { "pid": 9, "failures": 0, "last_failure": null },
            "renderer_memory_bytes": 0
        },
        "qmp": false, "agent": "off", "sound": "off"
    }"#;

    #[test]
    fn the_status_of_the_last_release_can_be_read() {
        let status: Status = serde_json::from_str(LAST_RELEASE).unwrap();
        assert_eq!(status.instance, None);
        let summary = Summary::from(&status);
        assert!(summary.state == State::Running);
        assert_eq!(summary.size, Some(Size::new(640, 480)));
    }
}
