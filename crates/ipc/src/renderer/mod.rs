//! The messages between the device and the renderer, and between each of them and the supervisor.
//!
//! The device sends requests without waiting, and the renderer does them in order and answers
//! each. The device has checked every id and range, but a request may name an object that an
//! earlier request has failed to make.
//!
//! Vulkan contexts and their blobs are in a second process, the Vulkan renderer. It gets the requests that
//! concern those, in the same way.

mod capset;
mod mirror;
mod objects;
mod options;
mod rescue;

use std::ffi::OsString;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

pub use capset::*;
pub use mirror::*;
pub use objects::*;
pub use options::*;
pub use rescue::*;
use serde::{Deserialize, Serialize};
use virtgpud_base::descriptor::Fd;
use virtgpud_control::RendererInfo;
use virtgpud_memory::Extent;
use virtgpud_sandbox::SandboxStatus;
use virtgpud_screen::{DmaBuf, Rect};

use super::{Endpoint, Message};
use crate::limits::MAX_COMMAND_BYTES;

/// A new renderer's settings. The supervisor sends them first, together with a [`DeviceLink`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub target: Target,
    /// Why that target was chosen, in words for `status`.
    pub reason: String,
    pub apis: ApiOptions,
    /// The folder for compiled shaders.
    pub cache: Option<OsString>,
    /// `--max-memory`, in bytes.
    pub max_memory: u64,
    pub sandbox: SandboxStatus,
}

/// A renderer's link to the device. The device makes a new one for each renderer, and the
/// supervisor hands it on.
#[derive(Serialize, Deserialize)]
pub struct DeviceLink {
    pub channel: Endpoint<Event, Request>,
    /// The way to the renderer's rescue thread, which works while its requests are stuck.
    pub rescue: Endpoint<(), RescueOrder>,
    /// The file in which the renderer puts the pixels that the device reads back.
    pub readback: Fd,
}

/// The Vulkan renderer's link to the device.
#[derive(Serialize, Deserialize)]
pub struct VulkanLink {
    pub channel: Endpoint<Event, Request>,
    /// It is read even while a request is stuck.
    pub stuck_contexts: Endpoint<(), StuckContext>,
}

/// Has the Vulkan renderer kill the process of this context, for which a request has waited too long.
#[derive(Serialize, Deserialize)]
pub struct StuckContext(pub u32);

/// From the device to the renderer, which answers each with an [`Event::Done`].
#[derive(Serialize, Deserialize)]
pub enum Request {
    CreateContext {
        context: u32,
        /// The id of one of the [`Capabilities::capsets`].
        capset: u32,
        needs: CapsetNeeds,
        name: String,
    },
    DestroyContext {
        context: u32,
    },
    /// Destroys a context that the guest still has, and that is lost to it from then on.
    EndContext {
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
    /// Runs a command stream in a context. One of virgl has passed the device's checks.
    Submit {
        context: u32,
        stream: Words,
    },

    /// `cost` is the number of bytes that the resource counts for against `--max-memory`.
    CreateResource {
        resource: u32,
        texture: Texture,
        cost: u64,
    },
    /// Exports memory of a Vulkan context. The outcome is [`Outcome::Blob`] if another process can use that
    /// memory, which it must if the guest is to map it.
    CreateBlob {
        context: u32,
        resource: u32,
        blob: HostBlob,
    },
    /// Gives the renderer a blob of the Vulkan renderer, so that it can be read back or attached.
    AdoptBlob {
        resource: u32,
        blob: ExportedBlob,
    },
    /// Makes a resource of a slice of the device's file, and attaches it to the context. Once a
    /// [`Self::DestroyResource`] for it is done, no context can reach that slice any more.
    ImportBlob {
        context: u32,
        resource: u32,
        memory: SharedMemory,
        contents: BlobContents,
    },
    DestroyResource {
        resource: u32,
    },

    /// Gives the renderer a region of guest memory. It gets only those that its resources lie in.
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
    /// Replaces a resource's backing. An empty list of extents takes it away.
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
    /// Saves resources for another renderer. This one can go on afterwards.
    SaveContents(SaveOrder),
    /// Fills new resources with what another renderer has saved of them. It is refused if any is left out.
    LoadContents {
        #[serde(with = "virtgpud_base::descriptor::shared_file")]
        file: Arc<File>,
        contents: Vec<SavedContents>,
    },
    /// Writes part of a 32-bit resource to the readback file, once all drawing into it has finished.
    ReadPixels {
        resource: u32,
        /// How the picture lies in a host blob, which has no layout of its own.
        layout: Option<BufferLayout>,
        area: Rect,
        /// Where in the readback file the pixels go, in packed rows.
        offset: u64,
        /// With this, the outcome may be [`Outcome::Tiles`] instead.
        mirror: Option<MirrorRead>,
    },
    /// Writes the tiles of a mirror that were sent as YUV, exactly. The outcome is [`Outcome::Tiles`], unless
    /// there is no such mirror.
    ReadExactTiles {
        mirror: MirrorRead,
        offset: u64,
    },
    /// The outcome is [`Outcome::DmaBuf`] if a GPU renders and its driver can export the resource.
    Export {
        resource: u32,
    },

    /// [`Event::Fence`] follows once all work so far is done. The timeline is a ring only for a
    /// context whose capset has [`CapsetNeeds::ring_fences`].
    CreateFence {
        timeline: Timeline,
        id: u32,
    },
}

/// From the renderer to the device.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// The renderer works. Its first event is either this or [`Self::Failed`]. The Vulkan renderer never says so.
    Started(Capabilities),
    /// The oldest unanswered request is done.
    Done(Outcome),
    /// A fence has passed, and so have all before it on its timeline.
    Fence { timeline: Timeline, id: u32 },
    /// The renderer has destroyed this context, for its memory or for a stream that has failed.
    Ended(u32),
    /// The renderer cannot start or go on, for this reason.
    Failed(String),
    /// The renderer has crashed, or has obeyed [`RescueOrder::Stop`].
    Stopped(Stop),
    /// One resource of a [`SaveOrder`] is in the file.
    Saved(SavedContents),
    /// The rescue has saved all that it can. A renderer that has crashed dies of its signal instead.
    SavingEnded,
}

/// What a renderer that has started says of itself.
#[derive(Serialize, Deserialize)]
pub struct Capabilities {
    pub info: RendererInfo,
    /// The capsets that work on this host.
    pub capsets: Vec<Capset>,
}

/// How a request has ended. The text of a failure says why.
#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Blob(ExportedBlob),
    DmaBuf(DmaBuf),
    /// The tiles of a head that the readback file has, which are all that have changed.
    Tiles(Vec<SentTile>),
    Refused(String),
    OutOfMemory(String),
}

/// From the device to the supervisor. The end of this channel means that no renderer is wanted.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Ends the current renderer, if there is one, and starts another.
    Start { link: DeviceLink, reason: Reason },
    /// The renderer has started, so the memory that it holds now is not the guest's doing.
    Started,
    /// Says whether the renderer may be at work. Only then does its memory need watching.
    SetActive(bool),
    /// Starts a Vulkan renderer where the renderer runs. There is none at this time.
    StartVulkan(VulkanLink),
    /// Ends the Vulkan renderer, with all its contexts.
    EndVulkan(Reason),
    /// Starts the renderer that a [`MoveRequest`] is to lead to, beside the current one.
    StartSuccessor(DeviceLink),
    /// As [`Self::Started`], for the successor.
    SuccessorStarted,
    /// The answer to a [`MoveRequest`]. Either the successor has taken over, after the guest's 3D has
    /// paused for this long, or the current renderer goes on, for this reason. The other one is to end.
    MoveEnded(Result<Duration, String>),
}

/// From the supervisor, which asks the device to move the guest's 3D to another renderer. It sends no
/// second one before [`Order::MoveEnded`].
#[derive(Serialize, Deserialize)]
pub struct MoveRequest {
    /// No renderer starts where the VM is, so a successor that can do less is better than none.
    pub is_stranded: bool,
    /// The successor is to run on another GPU or the CPU, so the Vulkan renderer cannot stay.
    pub changes_place: bool,
}

/// Why the device is done with a renderer.
#[derive(Serialize, Deserialize)]
pub enum Reason {
    /// There is no fault: it is the first start, the guest has reset the device, or the VM has moved.
    Fresh,
    /// The last renderer has closed its channel. Its exit status says why.
    Gone,
    /// The last renderer has caught this signal, which would have ended it.
    Crashed(i32),
    /// The last renderer had work, and made no progress for this long.
    Hung(Duration),
    /// The last renderer has reported this failure, or broken the protocol in this way.
    Failed(String),
}

impl Message for (Setup, DeviceLink) {}
impl Message for (Setup, VulkanLink) {}
impl Message for StuckContext {}
impl Message for Request {
    /// The longest requests hold a command stream or a list of extents.
    const MAX_BYTES: usize = MAX_COMMAND_BYTES + (1 << 20);
}
impl Message for Event {}
impl Message for Order {}
impl Message for MoveRequest {}
