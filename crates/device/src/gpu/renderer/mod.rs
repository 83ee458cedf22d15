//! The renderer, as the device reaches it: a pipeline that is never waited for.
//!
//! Each request gets a [`Ticket`], and the renderer finishes them in order. Whatever goes wrong
//! with it, be that a crash, a hang or nonsense, has one cure: another is ordered from the
//! supervisor, and all that the old one held is lost.

mod connection;
mod fences;
mod start;
mod watchdog;

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use log::warn;
use rustix::event::{PollFd, PollFlags};
use virtgpud_base::limits::KILL_DEADLINE;
use virtgpud_base::logging::one_line;
use virtgpud_control::RendererInfo;
use virtgpud_ipc::renderer::{
    BufferLayout, Capabilities, Event, Order, Outcome, Reason, Request, Timeline,
};
use virtgpud_ipc::{Receiver, Sender};
use virtgpud_memory::{Extent, Mapping, Memory, Region};
use virtgpud_screen::Rect;

use self::connection::Connection;
pub use self::fences::Fence;
use self::fences::Fences;
use self::watchdog::Watchdog;
use super::capsets::Capsets;
use super::layout::Layout;
use crate::limits::{
    MAX_RENDERER_BACKLOG_BYTES, MAX_RENDERER_REQUESTS, QUIET_AFTER, RENDERER_START_DEADLINE,
    STALL_TICK,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// What the device must do when a request is done.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// Nothing: no state depends on it.
    Upkeep,
    /// Tell the guest if it has failed.
    Work,
    CreateContext(u32),
    CreateResource(u32),
    /// The resource existed before, outside the renderer.
    MoveResource(u32),
    CreateBlob(u32),
    Export(u32),
    Read,
    Fence(Fence),
}

pub enum News {
    /// For [`Purpose::Read`], `pixels` has the memory that they are in, and their offset.
    Done { ticket: Ticket, purpose: Purpose, outcome: Outcome, pixels: Option<(Mapping, u64)> },
    /// A GPU reset, with the requests that will never be done.
    Lost(Vec<(Ticket, Purpose)>),
}

/// The default is that of a 2D device, which has no renderer.
#[derive(Default)]
pub struct Renderer {
    supervisor: Option<Sender<Order>>,
    capsets: Capsets,
    new_info: Option<RendererInfo>,
    timeout: Duration,
    max_memory: u64,
    last_ticket: Ticket,
    /// The last request that the current command's reply must wait for.
    awaited: Option<Ticket>,
    fences: Fences,
    current: Incarnation,
    /// A renderer that is being killed, and until when. It may still write to guest memory.
    dying: Option<(Receiver<Event>, Instant)>,
    /// While the supervisor watches its memory: when it last had something to do.
    active_at: Option<Instant>,
}

/// All that ends with one renderer process.
#[derive(Default)]
struct Incarnation {
    connection: Option<Connection>,
    /// Why the last one was lost, while the supervisor has yet to be told.
    reason: Option<Reason>,
    has_started: bool,
    is_used: bool,
    failure: Option<Reason>,
    /// Each request that is not done, with its bytes.
    pending: VecDeque<(Purpose, usize)>,
    pending_bytes: usize,
    /// The last of those.
    unsent: VecDeque<Request>,
    regions: Vec<Region>,
    /// The last global fence that it has made. A fence on a ring may rightly wait for the guest.
    global_fence: Option<Fence>,
    request_watchdog: Watchdog,
    fence_watchdog: Watchdog,
}

/// Making requests.
impl Renderer {
    pub fn exists(&self) -> bool {
        self.supervisor.is_some()
    }

    pub fn capsets(&self) -> &Capsets {
        &self.capsets
    }

    /// Like [`Self::queue`], but the current command's reply will wait until it is done.
    pub fn request(&mut self, request: Request, purpose: Purpose) -> Ticket {
        let ticket = self.queue(request, purpose);
        self.awaited = Some(ticket);
        ticket
    }

    /// The last ticket from [`Self::request`] since this was last called.
    pub fn take_awaited(&mut self) -> Option<Ticket> {
        self.awaited.take()
    }

    /// No reply waits for it.
    pub fn queue(&mut self, request: Request, purpose: Purpose) -> Ticket {
        let bytes = match &request {
            Request::Submit { stream: words, .. } | Request::WritePixels { pixels: words, .. } => {
                size_of_val(&words.0[..])
            }
            Request::SetBacking { extents, .. } => size_of_val(&extents[..]),
            _ => 0,
        };
        let current = &mut self.current;
        current.pending.push_back((purpose, bytes));
        current.unsent.push_back(request);
        (current.pending_bytes, current.is_used) = (current.pending_bytes + bytes, true);
        self.last_ticket.0 += 1;
        self.last_ticket
    }

    pub fn read_pixels(&mut self, resource: u32, layout: Option<Layout>, area: Rect) -> Ticket {
        let layout = layout.map(BufferLayout::from);
        self.queue(Request::ReadPixels { resource, layout, area, offset: 0 }, Purpose::Read)
    }

    /// A fence behind all work so far on `timeline`, and the ticket of its making.
    pub fn create_fence(&mut self, timeline: Timeline) -> (Fence, Ticket) {
        let fence = self.fences.create(timeline);
        (fence, self.queue(Request::CreateFence { timeline, id: fence.id }, Purpose::Fence(fence)))
    }

    pub fn destroy_context(&mut self, context: u32) {
        self.request(Request::DestroyContext { context }, Purpose::Upkeep);
        self.fences.abandon(
            |timeline| matches!(timeline, Timeline::Ring { context: its, .. } if its == context),
        );
    }

    /// `backing` is the extents, and what they resolve to here.
    pub fn set_backing(&mut self, resource: u32, backing: Option<(&[Extent], &Mapping)>) {
        for region in backing.iter().flat_map(|(_, mapping)| mapping.regions()) {
            let is_known = self.current.regions.iter().any(|known| known.start == region.start);
            if let Some(place) = region.mapped.file_offset().filter(|_| !is_known) {
                let (address, length) = (region.start.0, region.mapped.size() as u64);
                let (file, offset) = (place.arc().clone(), place.start());
                self.queue(Request::MapRegion { address, length, file, offset }, Purpose::Upkeep);
                self.current.regions.push(region.clone());
            }
        }
        let extents = backing.map(|(extents, _)| extents.to_vec()).unwrap_or_default();
        self.request(Request::SetBacking { resource, extents }, Purpose::Upkeep);
    }

    /// Takes away the regions that `memory` no longer has.
    pub fn follow_memory(&mut self, memory: &Memory) {
        let gone: Vec<_> =
            self.current.regions.extract_if(.., |region| !region.is_in(memory)).collect();
        for region in gone {
            self.queue(Request::UnmapRegion { address: region.start.0 }, Purpose::Upkeep);
        }
    }

    /// While it is, commands should wait in their ring.
    pub fn is_full(&self) -> bool {
        self.current.pending.len() >= MAX_RENDERER_REQUESTS
            || self.current.pending_bytes >= MAX_RENDERER_BACKLOG_BYTES
    }

    /// Sends what can be sent now.
    pub fn flush(&mut self) {
        let current = &mut self.current;
        if let Some(Err(error)) = current.connection.as_mut().map(|it| it.send(&mut current.unsent))
        {
            current.failure.get_or_insert(Reason::Failed(error.to_string()));
        }
    }
}

/// Following its progress.
impl Renderer {
    fn last_done(&self) -> Ticket {
        Ticket(self.last_ticket.0 - self.current.pending.len() as u64)
    }

    pub fn is_done(&self, ticket: Ticket) -> bool {
        ticket <= self.last_done() && !self.is_dying()
    }

    pub fn has_passed(&self, fence: Fence) -> bool {
        self.fences.has_passed(fence)
    }

    /// Whether a renderer that was given up may still touch guest memory.
    pub fn is_dying(&self) -> bool {
        self.dying.is_some()
    }

    /// How long it has had work and made no progress.
    pub fn stalled(&self) -> Duration {
        self.current.request_watchdog.stalled().max(self.current.fence_watchdog.stalled())
    }

    /// Reads what it has sent, for [`Self::next_news`], and judges its silence.
    pub fn listen(&mut self) {
        let now = Instant::now();
        self.dying.take_if(|(events, until)| *until <= now || !is_open(events));
        if let Some(reason) = self.current.reason.take()
            && let Err(error) = self.connect(reason)
        {
            warn!("cannot order a new renderer yet: {error}");
            self.current.reason = Some(Reason::Gone);
        }
        let current = &mut self.current;
        if let Some(Err(error)) = current.connection.as_mut().map(|it| it.events.fill()) {
            current.failure.get_or_insert(failure(&error));
        }
    }

    pub fn next_news(&mut self) -> Option<News> {
        let reason = loop {
            match self.current.connection.as_mut()?.events.buffered() {
                Ok(Some(Event::Started(new))) if !self.current.has_started => self.adopt(new),
                Ok(Some(Event::Fence { timeline, id })) => self.pass(Fence { timeline, id }),
                Ok(Some(Event::Done(outcome))) => match self.finish(outcome) {
                    Some(news) => return Some(news),
                    None => break Reason::Failed("it has answered what was not asked".into()),
                },
                Ok(Some(Event::Started(_))) => break Reason::Failed("it has started twice".into()),
                Ok(Some(Event::Failed(cause))) => break Reason::Failed(one_line(&cause)),
                Ok(None) => break self.current.failure.take().or_else(|| self.verdict())?,
                Err(error) => break failure(&error),
            }
        };
        let tickets = (self.last_done().0 + 1..).map(Ticket);
        let lost = tickets.zip(self.current.pending.iter().map(|&(purpose, _)| purpose)).collect();
        self.replace(reason);
        Some(News::Lost(lost))
    }

    fn verdict(&self) -> Option<Reason> {
        let timeout = if self.current.has_started { self.timeout } else { RENDERER_START_DEADLINE };
        // Only changes of the memory table can add requests past the point where commands wait.
        let most = self.max_memory.saturating_add(4 * MAX_RENDERER_BACKLOG_BYTES as u64);
        let is_swamped = self.current.pending_bytes as u64 > most;
        let swamped = is_swamped.then(|| Reason::Failed("it has fallen too far behind".into()));
        (self.stalled() >= timeout).then_some(Reason::Hung(timeout)).or(swamped)
    }

    fn pass(&mut self, fence: Fence) {
        if self.fences.pass(fence) && fence.timeline == Timeline::Global {
            self.current.fence_watchdog.progress();
        }
    }

    fn finish(&mut self, outcome: Outcome) -> Option<News> {
        let current = &mut self.current;
        // It cannot answer a request that it has not been sent.
        if current.pending.len() <= current.unsent.len() {
            return None;
        }
        let ((purpose, bytes), connection) =
            (current.pending.pop_front()?, current.connection.as_mut()?);
        current.pending_bytes -= bytes;
        current.request_watchdog.progress();
        let mut pixels = None;
        match (purpose, &outcome) {
            (Purpose::Read, _) => {
                pixels = connection.finish_read().map(|at| (connection.readback.clone(), at))
            }
            (Purpose::Fence(fence), Outcome::Done) if fence.timeline == Timeline::Global => {
                current.global_fence = Some(fence)
            }
            (Purpose::Fence(_), Outcome::Done) => {}
            (Purpose::Fence(fence), _) => self.pass(fence),
            _ => {}
        }
        Some(News::Done { ticket: self.last_done(), purpose, outcome, pixels })
    }

    /// Call it before each wait. It returns when to listen again at the latest. `has_processes` says
    /// that there are contexts which work without requests.
    pub fn before_wait(&mut self, has_processes: bool) -> Option<Instant> {
        self.flush();
        let (now, current) = (Instant::now(), &mut self.current);
        let owes_request = !current.pending.is_empty();
        let owes_fence = current.global_fence.is_some_and(|fence| !self.fences.has_passed(fence));
        current.request_watchdog.look(owes_request, now);
        current.fence_watchdog.look(owes_fence, now);
        if current.failure.is_some() || self.verdict().is_some() {
            return Some(now);
        }
        let was_active = self.active_at.is_some();
        let is_busy = owes_request || owes_fence || has_processes;
        self.active_at =
            if is_busy { Some(now) } else { self.active_at.filter(|&at| now < at + QUIET_AFTER) };
        if was_active != self.active_at.is_some() {
            self.order(&Order::SetActive(!was_active));
        }
        if owes_request || owes_fence || self.is_dying() || self.current.reason.is_some() {
            return Some(now + STALL_TICK);
        }
        self.active_at.filter(|_| !has_processes).map(|at| at + QUIET_AFTER)
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let dying = self.dying.iter().map(|(events, _)| PollFd::new(events, PollFlags::IN));
        self.current.connection.iter().map(Connection::poll_fd).chain(dying)
    }
}

/// Replacing it.
impl Renderer {
    /// For the guest's next driver. Only a new process is sure to hold nothing of the last, and to
    /// have given all of its memory back.
    pub fn reset(&mut self) {
        if self.current.is_used {
            self.replace(Reason::Fresh);
        }
    }

    fn replace(&mut self, reason: Reason) {
        let old = std::mem::take(&mut self.current);
        if let Some(connection) = old.connection.filter(|_| old.is_used) {
            self.dying = Some((connection.events, Instant::now() + KILL_DEADLINE));
        }
        self.fences.abandon(|_| true);
        self.current.reason = old.reason.or(Some(reason));
        self.listen();
    }

    fn connect(&mut self, reason: Reason) -> io::Result<&mut Connection> {
        let (connection, link) = Connection::open()?;
        self.order(&Order::Start { link, reason });
        Ok(self.current.connection.insert(connection))
    }

    /// A new renderer may be on another GPU. The guest has counted the capsets, so only their contents
    /// follow, which its driver reads when it next starts.
    fn adopt(&mut self, Capabilities { info, capsets }: Capabilities) {
        self.capsets.update_contents(capsets);
        self.new_info = Some(info);
        self.note_start();
    }

    /// What the latest renderer has said of itself, once.
    pub fn take_info(&mut self) -> Option<RendererInfo> {
        self.new_info.take()
    }

    fn note_start(&mut self) {
        self.current.has_started = true;
        self.current.request_watchdog.progress();
        self.order(&Order::Started);
    }

    /// Orders are too few and too small to fill the socket. Without a supervisor, this process is ending.
    fn order(&mut self, order: &Order) {
        let _ = self.supervisor.as_mut().map(|supervisor| supervisor.send_blocking(order));
    }
}

fn failure(error: &io::Error) -> Reason {
    if virtgpud_ipc::is_hangup(error) { Reason::Gone } else { Reason::Failed(error.to_string()) }
}

/// Drops what has come.
fn is_open(events: &mut Receiver<Event>) -> bool {
    while let Ok(Some(_)) = events.buffered() {}
    events.fill().is_ok()
}
