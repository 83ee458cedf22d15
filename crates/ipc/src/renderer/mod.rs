//! Between the device and the renderer, and between each of them and the supervisor.
//!
//! The device sends requests without waiting, and the renderer does them in order and answers
//! each. The device has checked every id and range, but a request may name an object that an
//! earlier request has failed to make.

mod objects;
mod options;

use std::ffi::OsString;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

pub use objects::*;
pub use options::*;
use serde::{Deserialize, Serialize};
use virtgpud_base::descriptor::Fd;
use virtgpud_control::RendererInfo;
use virtgpud_memory::Extent;
use virtgpud_sandbox::SandboxStatus;
use virtgpud_screen::{DmaBuf, Rect};

use super::{Endpoint, Message};
use crate::limits::{MAX_COMMAND_BYTES, MIN_RENDERER_MEMORY};

/// The supervisor's first message, together with a [`Link`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub target: Target,
    /// Why that target.
    pub reason: String,
    pub vulkan: VulkanChoice,
    /// The folder for compiled shaders.
    pub cache: Option<OsString>,
    pub max_memory: u64,
    pub sandbox: SandboxStatus,
}

impl Setup {
    /// One of the thresholds on the renderer's memory, in bytes.
    pub fn memory_limit(&self, percent: u64) -> u64 {
        self.max_memory.max(MIN_RENDERER_MEMORY) / 100 * percent
    }
}

/// What the device makes for each renderer.
#[derive(Serialize, Deserialize)]
pub struct Link {
    pub channel: Endpoint<Event, Request>,
    /// Where the renderer puts the pixels that the device reads back.
    pub readback: Fd,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    CreateContext {
        context: u32,
        api: Api,
        name: String,
    },
    DestroyContext {
        context: u32,
    },
    AttachResource {
        context: u32,
        resource: u32,
    },
    DetachResource {
        context: u32,
        resource: u32,
    },
    Submit {
        context: u32,
        stream: Words,
    },

    /// `cost` is what it counts for against `--max-memory`.
    CreateResource {
        resource: u32,
        texture: Texture,
        cost: u64,
    },
    /// Its outcome has the memory, if the blob's flags ask for one that can be mapped.
    CreateBlob {
        context: u32,
        resource: u32,
        blob: HostBlob,
    },
    DestroyResource {
        resource: u32,
    },

    /// The renderer gets only the regions of guest memory that its resources need.
    MapRegion {
        address: u64,
        length: u64,
        #[serde(with = "virtgpud_base::descriptor::shared_file")]
        file: Arc<File>,
        offset: u64,
    },
    UnmapRegion {
        address: u64,
    },
    /// No extents take the backing away.
    SetBacking {
        resource: u32,
        extents: Vec<Extent>,
    },
    /// Copies between a resource and its backing. Context 0 is the device's own.
    Transfer {
        context: u32,
        resource: u32,
        direction: Direction,
        transfer: Transfer,
    },

    /// Fills part of a 32-bit resource that has no backing yet.
    WritePixels {
        resource: u32,
        area: Rect,
        pixels: Words,
    },
    /// Writes part of a 32-bit resource to the readback file, once all drawing into it has finished.
    ReadPixels {
        resource: u32,
        /// For a host blob, which has none of its own.
        layout: Option<BufferLayout>,
        area: Rect,
        offset: u64,
    },
    /// Its outcome has a dma-buf, if a GPU renders and its driver can make one.
    Export {
        resource: u32,
    },

    /// [`Event::Fence`] follows once all work so far is done. OpenGL has only the global timeline,
    /// and Vulkan only rings.
    CreateFence {
        timeline: Timeline,
        id: u32,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    /// The first, unless it is [`Self::Failed`].
    Started(Capabilities),
    /// The oldest request is done.
    Done(Outcome),
    /// That fence has passed, and all before it on its timeline.
    Fence { timeline: Timeline, id: u32 },
    /// The renderer cannot start or go on, for this reason.
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Capabilities {
    pub info: RendererInfo,
    /// Venus, if it works, is the last.
    pub capsets: Vec<Capset>,
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Blob(SharedMemory),
    DmaBuf(DmaBuf),
    Refused(String),
    OutOfMemory(String),
}

/// From the device to the supervisor. The end of this channel means that no renderer is wanted.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Ends the renderer that there is, and starts another.
    Start { link: Link, reason: Reason },
    /// It has started, so what it holds now is not the guest's doing.
    Started,
    /// Its memory needs watching only while it may be at work.
    SetActive(bool),
}

#[derive(Serialize, Deserialize)]
pub enum Reason {
    /// The first start, or the guest has reset the device.
    Fresh,
    /// Its exit says why.
    Gone,
    Hung(Duration),
    Failed(String),
}

impl Message for (Setup, Link) {}
impl Message for Request {
    /// A stream, or a list of extents.
    const MAX_BYTES: usize = MAX_COMMAND_BYTES + (1 << 20);
}
impl Message for Event {}
impl Message for Order {}
