//! The renderer, as the device reaches it: a pipeline that is never waited for.
//!
//! Each request gets a [`Ticket`], and the renderer finishes them in order. Whatever goes wrong
//! with it, be that a crash, a hang or nonsense, has one remedy: another is ordered from the
//! supervisor, and all that the old one held is made again there, but for the context to blame.
//!
//! | Part | Modules |
//! |---|---|
//! | Making requests | this file, and `streams` for virgl's |
//! | What the renderer holds and owes | `model`, `pipeline`, `fences` |
//! | Following its answers | `progress`, `connection`, `watchdog` |
//! | Its start and its failures | `lifecycle`, `recovery` |
//! | Going on in another process | `moving`, `rebuild`, `saved` |
//! | Snapshots | `saving` |
//! | The requests that go to a second process | `vulkan` |

mod connection;
mod fences;
mod lifecycle;
mod model;
mod moving;
mod pipeline;
mod progress;
mod rebuild;
mod recovery;
mod saved;
mod saving;
mod streams;
mod vulkan;
mod watchdog;

use std::time::{Duration, Instant};

use virtgpud_control::RendererInfo;
use virtgpud_ipc::renderer::{BufferLayout, Event, MirrorRead, Order, Reason, Request, Timeline};
use virtgpud_ipc::{Receiver, Sender};
use virtgpud_memory::{Extent, Mapping, Memory, Region};
use virtgpud_screen::{CURSOR_SIZE, Rect};
use virtgpud_virgl::CheckedTexture;

use self::connection::Connection;
pub use self::connection::ReadbackPixels;
pub use self::fences::Fence;
use self::fences::Fences;
use self::moving::Move;
pub use self::pipeline::Losses;
use self::pipeline::{Pending, Pipeline};
pub use self::progress::{Completion, Progress};
use self::recovery::{History, Rescue};
use self::saved::Saved;
use self::saving::AwaitedContents;
use self::vulkan::Vulkan;
use self::watchdog::Watchdog;
use super::capsets::Capsets;
use super::layout::Layout;
use crate::limits::{MAX_RENDERER_BACKLOG_BYTES, MAX_RENDERER_REQUESTS};

/// The number of a request. The count goes on from one renderer process to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    number: u64,
    /// The Vulkan renderer has the request. The two renderers keep no order between them.
    pub is_for_vulkan: bool,
}

impl Ticket {
    pub fn next(self) -> Self {
        Self { number: self.number + 1, is_for_vulkan: false }
    }
}

/// Why a request was made, which tells the device what to do with its outcome.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// It keeps the renderer in step with the device. No state depends on its outcome.
    Upkeep,
    /// It is a stream or a transfer of the guest, who is told if it fails.
    Work,
    CreateContext(u32),
    CreateResource(u32),
    /// It creates a resource that existed before, outside the renderer.
    MoveResource(u32),
    CreateBlob(u32),
    ImportBlob(u32),
    Export(u32),
    /// It reads pixels back for a head or a cursor.
    Readback,
    Fence(Fence),
}

impl Purpose {
    /// Whether the guest is told that a request has failed, if a GPU reset drops it. The creation of a
    /// texture does not fail, since the new renderer gets every texture.
    pub fn fails_if_dropped(self) -> bool {
        matches!(self, Self::Work | Self::CreateContext(_) | Self::CreateBlob(_))
    }
}

/// The device's end of the pipeline. The default is that of a 2D device, which has no renderer.
#[derive(Default)]
pub struct Renderer {
    supervisor: Option<Sender<Order>>,
    capsets: Capsets,
    /// What a replacement has said of itself, until [`Self::take_info`] takes it.
    new_info: Option<RendererInfo>,
    /// How long a renderer may have work and make no progress.
    timeout: Duration,
    max_memory: u64,
    last_ticket: Ticket,
    last_done: Ticket,
    /// The last request that the current command's reply must wait for.
    awaited: Option<Ticket>,
    fences: Fences,
    pipeline: Pipeline,
    /// The regions of guest memory that the renderer has been given.
    regions: Vec<Region>,
    /// What [`Self::take_unanswered_queries`] is to return.
    unanswered_queries: Vec<u32>,
    history: History,
    current: Process,
    dying: Option<DyingProcess>,
    moving: Option<Move>,
    awaited_contents: Option<AwaitedContents>,
    vulkan: Vulkan,
    /// When the renderer last had something to do, for as long as the supervisor watches its memory.
    active_at: Option<Instant>,
}

/// All the state that ends with one renderer process.
#[derive(Default)]
struct Process {
    /// `None` until the process has been ordered.
    connection: Option<Connection>,
    /// Why the last process was lost, while the supervisor has yet to be told.
    order_reason: Option<Reason>,
    has_started: bool,
    /// An error of the channel. It counts once the events that came before it have been read.
    failure: Option<Reason>,
    /// How many of the pending requests have gone into the channel.
    sent: usize,
    /// The last fence that it has made. Vulkan's are not watched, since one may rightly wait for the guest.
    global_fence: Option<Fence>,
    request_watchdog: Watchdog,
    fence_watchdog: Watchdog,
    /// It is there from the process's failure on.
    rescue: Option<Rescue>,
}

/// A renderer that is being killed. It may write to guest memory until its channel closes.
struct DyingProcess {
    events: Receiver<Event>,
    /// When the device stops waiting for that.
    deadline: Instant,
}

impl Renderer {
    /// Whether the device has 3D.
    pub fn exists(&self) -> bool {
        self.supervisor.is_some()
    }

    pub fn capsets(&self) -> &Capsets {
        &self.capsets
    }

    pub fn note_capset_read(&mut self) {
        self.capsets.note_read();
    }

    /// Whether a context of the guest can do work. One that is lost only waits to be destroyed.
    pub fn is_live(&self, context: u32) -> bool {
        self.pipeline.ahead.is_live(context) || self.vulkan.is_live(context)
    }

    /// Queues a request that no reply to the guest waits for. [`Self::flush`] sends it.
    pub fn queue(&mut self, request: Request, purpose: Purpose) -> Ticket {
        if self.vulkan.takes(&request) {
            return self.queue_for_vulkan(request, purpose);
        }
        if let Request::AttachResource { resource, .. } | Request::ReadPixels { resource, .. } =
            request
        {
            self.adopt_blob(resource);
        }
        self.queue_for_opengl(request, purpose)
    }

    fn queue_for_opengl(&mut self, request: Request, purpose: Purpose) -> Ticket {
        let ticket = self.new_ticket();
        self.pipeline.push(Pending { request, ticket: Some((ticket, purpose)) });
        ticket
    }

    fn queue_for_vulkan(&mut self, request: Request, purpose: Purpose) -> Ticket {
        match request {
            Request::CreateContext { .. } => self.start_vulkan(),
            Request::DestroyResource { resource }
                if self.pipeline.ahead.resources.contains_key(&resource) =>
            {
                self.queue_for_opengl(Request::DestroyResource { resource }, Purpose::Upkeep);
            }
            _ => {}
        }
        let ticket = Ticket { is_for_vulkan: true, ..self.new_ticket() };
        self.vulkan.push(request, ticket, purpose);
        ticket
    }

    /// Gives the renderer a resource, if that is a blob which so far only the Vulkan renderer has.
    fn adopt_blob(&mut self, resource: u32) {
        if let Some(blob) = self.vulkan.exported(resource).cloned()
            && !self.pipeline.ahead.resources.contains_key(&resource)
        {
            self.queue_for_opengl(Request::AdoptBlob { resource, blob }, Purpose::Upkeep);
        }
    }

    fn new_ticket(&mut self) -> Ticket {
        self.last_ticket = self.last_ticket.next();
        self.last_ticket
    }

    /// Queues a request that the reply to the current command must wait for.
    pub fn request(&mut self, request: Request, purpose: Purpose) -> Ticket {
        let ticket = self.queue(request, purpose);
        self.awaited = Some(ticket);
        ticket
    }

    /// Has the reply to the current command wait for an earlier request, unless that is done.
    pub fn await_request(&mut self, ticket: Ticket) {
        if !self.is_done(ticket) {
            self.awaited = self.awaited.max(Some(ticket));
        }
    }

    /// The last ticket from [`Self::request`] since this was last called.
    pub fn take_awaited(&mut self) -> Option<Ticket> {
        self.awaited.take()
    }

    /// Asks for `area` of a head's picture. No reply waits for it.
    pub fn read_pixels(
        &mut self,
        resource: u32,
        layout: Option<Layout>,
        area: Rect,
        mirror: MirrorRead,
    ) -> Ticket {
        self.queue(readback_request(resource, layout, area, Some(mirror)), Purpose::Readback)
    }

    /// Asks for the exact pixels of a head's YUV tiles. No reply waits for them.
    pub fn read_exact_tiles(&mut self, mirror: MirrorRead) -> Ticket {
        self.queue(Request::ReadExactTiles { mirror, offset: 0 }, Purpose::Readback)
    }

    /// Asks for the pixels of a cursor's shape. The current command's reply waits for them.
    pub fn read_cursor(&mut self, resource: u32) -> Ticket {
        self.request(readback_request(resource, None, CURSOR_SIZE.rect(), None), Purpose::Readback)
    }

    /// Puts a fence behind all work so far on `timeline`. Also returns the ticket of its making.
    pub fn create_fence(&mut self, timeline: Timeline) -> (Fence, Ticket) {
        let fence = self.fences.create(timeline);
        let request = Request::CreateFence { timeline, id: fence.id };
        let ticket = self.queue(request, Purpose::Fence(fence));
        (fence, ticket)
    }

    /// Destroys a context. The fences on its rings count as passed.
    pub fn destroy_context(&mut self, context: u32) {
        self.request(Request::DestroyContext { context }, Purpose::Upkeep);
        self.fences.abandon_rings_of(context);
    }

    /// Replaces a resource's backing. `backing` is the extents, and what they resolve to here.
    pub fn set_backing(&mut self, resource: u32, backing: Option<(&[Extent], &Mapping)>) {
        let mut extents = Vec::new();
        if let Some((backing_extents, mapping)) = backing {
            for region in mapping.regions() {
                self.share_region(region);
            }
            extents = backing_extents.to_vec();
        }
        self.request(Request::SetBacking { resource, extents }, Purpose::Upkeep);
    }

    /// Gives the renderer a region of guest memory, unless it has that already.
    fn share_region(&mut self, region: &Region) {
        if self.regions.iter().any(|known| known.start == region.start) {
            return;
        }
        let Some(place) = region.mapped.file_offset() else { return };
        let request = Request::MapRegion {
            address: region.start.0,
            length: region.mapped.size() as u64,
            file: place.arc().clone(),
            offset: place.start(),
        };
        self.queue(request, Purpose::Upkeep);
        self.regions.push(region.clone());
    }

    /// Takes from the renderer the regions that `memory` no longer has.
    pub fn follow_memory(&mut self, memory: &Memory) {
        let gone: Vec<_> = self.regions.extract_if(.., |region| !region.is_in(memory)).collect();
        for region in gone {
            self.queue(Request::UnmapRegion { address: region.start.0 }, Purpose::Upkeep);
        }
    }

    /// Whether so much is pending that further commands should wait in their ring.
    pub fn is_full(&self) -> bool {
        self.pipeline.pending.len().max(self.vulkan.pending_count()) >= MAX_RENDERER_REQUESTS
            || self.pipeline.pending_bytes().max(self.vulkan.pending_bytes)
                >= MAX_RENDERER_BACKLOG_BYTES
    }

    /// Sends as many of the queued requests as can be sent without waiting.
    pub fn flush(&mut self) {
        self.vulkan.flush();
        let current = &mut self.current;
        let Some(connection) = &mut current.connection else { return };
        let may_go = |pending: &&mut Pending| match (&self.moving, pending.ticket) {
            (Some(moving), Some((ticket, _))) if moving.holds_back(ticket) => false,
            _ => current.rescue.is_none(),
        };
        let unsent = self.pipeline.pending.range_mut(current.sent..).take_while(may_go);
        let unsent = unsent.map(|pending| &mut pending.request);
        match connection.send(unsent) {
            Ok(count) => current.sent += count,
            Err(error) => {
                current.failure.get_or_insert(Reason::Failed(error.to_string()));
            }
        }
    }
}

pub fn create_request(resource: u32, texture: &CheckedTexture) -> Request {
    Request::CreateResource { resource, texture: texture.description(), cost: texture.cost() }
}

fn readback_request(
    resource: u32,
    layout: Option<Layout>,
    area: Rect,
    mirror: Option<MirrorRead>,
) -> Request {
    // The connection chooses the offset when it sends the request.
    Request::ReadPixels {
        resource,
        layout: layout.map(BufferLayout::from),
        area,
        offset: 0,
        mirror,
    }
}
