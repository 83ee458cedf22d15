//! The Vulkan renderer, as the device reaches it: a second pipeline, for Vulkan's contexts and their blobs.
//!
//! The process is ordered when the first context needs it. Nothing here has a shadow, so what it holds is
//! lost with it. It outlives the renderer's failures, though, and the renderer outlives its.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::time::{Duration, Instant};

use log::warn;
use rustix::event::PollFd;
use virtgpud_base::logging::one_line;
use virtgpud_ipc::renderer::{
    Event, ExportedBlob, HostBlob, Order, Outcome, Reason, Request, StuckContext, Timeline,
    VulkanLink,
};
use virtgpud_ipc::{Receiver, Sender, pair};

use super::connection::{flush_requests, poll_channel};
use super::pipeline::{bytes_of, destroys_context};
use super::progress::reason_of;
use super::{
    Completion, DyingProcess, Fence, Losses, Progress, Purpose, Renderer, Ticket, Watchdog,
};

#[derive(Default)]
pub struct Vulkan {
    /// Whether Vulkan works where the VM renders now.
    pub is_available: bool,
    /// The guest's contexts, as the requests so far leave them.
    contexts: BTreeMap<u32, Context>,
    /// The blobs, in the same way.
    blobs: HashMap<u32, Blob>,
    /// The requests that are not done, oldest first.
    pending: VecDeque<Pending>,
    pub pending_bytes: usize,
    process: Option<Process>,
    pub dying: Option<DyingProcess>,
}

struct Context {
    name: String,
    is_live: bool,
}

struct Blob {
    made_by: Ticket,
    /// `None` until it is made, and for one that no other process can use.
    exported: Option<ExportedBlob>,
}

struct Pending {
    request: Request,
    ticket: Ticket,
    purpose: Purpose,
}

/// All the state that ends with one process.
struct Process {
    requests: Sender<Request>,
    events: Receiver<Event>,
    stuck_contexts: Sender<StuckContext>,
    /// How many of the pending requests have gone into the channel.
    sent: usize,
    watchdog: Watchdog,
    /// The last request for which a context was killed.
    blamed_for: Option<Ticket>,
    /// An error of the channel. It counts once the events that came before it have been read.
    failure: Option<Reason>,
}

impl Process {
    fn open() -> io::Result<(Self, VulkanLink)> {
        let (ours, channel) = pair()?;
        let (our_stuck_contexts, stuck_contexts) = pair()?;
        let link = VulkanLink { channel, stuck_contexts };
        let (requests, events) = ours.split();
        let (stuck_contexts, _) = our_stuck_contexts.split();
        let (sent, watchdog, blamed_for, failure) = Default::default();
        Ok((Self { requests, events, stuck_contexts, sent, watchdog, blamed_for, failure }, link))
    }
}

/// The context that a request waits for, if it is for one.
fn context_of(request: &Request) -> Option<u32> {
    use Request::*;
    match *request {
        DestroyContext { context }
        | AttachResource { context, .. }
        | DetachResource { context, .. }
        | Submit { context, .. }
        | CreateBlob { context, .. }
        | ImportBlob { context, .. }
        | CreateFence { timeline: Timeline::Ring { context, .. }, .. } => Some(context),
        _ => None,
    }
}

impl Vulkan {
    /// Whether a request is for this renderer.
    pub fn takes(&self, request: &Request) -> bool {
        match *request {
            Request::CreateContext { needs, .. } => needs.own_process,
            Request::DestroyResource { resource } => self.blobs.contains_key(&resource),
            Request::Transfer { context, .. } => self.contexts.contains_key(&context),
            _ => context_of(request).is_some_and(|context| self.contexts.contains_key(&context)),
        }
    }

    pub fn is_live(&self, context: u32) -> bool {
        self.contexts.get(&context).is_some_and(|context| context.is_live)
    }

    pub fn live_names(&self) -> impl Iterator<Item = &str> {
        self.contexts.values().filter(|it| it.is_live).map(|it| it.name.as_str())
    }

    pub fn has_blobs(&self) -> bool {
        !self.blobs.is_empty()
    }

    pub fn exported(&self, blob: u32) -> Option<&ExportedBlob> {
        self.blobs.get(&blob)?.exported.as_ref()
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    pub fn is_done(&self, ticket: Ticket) -> bool {
        self.pending.front().is_none_or(|oldest| ticket < oldest.ticket)
    }

    pub fn stalled(&self) -> Duration {
        self.process.as_ref().map_or(Duration::ZERO, |process| process.watchdog.stalled())
    }

    pub fn push(&mut self, request: Request, ticket: Ticket, purpose: Purpose) {
        match request {
            Request::CreateContext { context, ref name, .. } => {
                self.contexts.insert(context, Context { name: name.clone(), is_live: true });
            }
            Request::DestroyContext { context } => drop(self.contexts.remove(&context)),
            Request::CreateBlob { resource, .. } | Request::ImportBlob { resource, .. } => {
                self.blobs.insert(resource, Blob { made_by: ticket, exported: None });
            }
            Request::DestroyResource { resource } => drop(self.blobs.remove(&resource)),
            _ => {}
        }
        self.pending_bytes += bytes_of(&request);
        self.pending.push_back(Pending { request, ticket, purpose });
    }

    /// Sends as many of the queued requests as can be sent without waiting.
    pub fn flush(&mut self) {
        let Some(process) = &mut self.process else { return };
        let queued = self
            .pending
            .range(process.sent..)
            .try_for_each(|it| process.requests.queue(&it.request));
        process.sent = self.pending.len();
        if let Err(error) = queued.and_then(|()| flush_requests(&mut process.requests)) {
            process.failure.get_or_insert(reason_of(&error));
        }
    }

    pub fn receive(&mut self) {
        self.dying.take_if(DyingProcess::is_over);
        if let Some(process) = &mut self.process
            && let Err(error) = process.events.fill()
        {
            process.failure.get_or_insert(reason_of(&error));
        }
    }

    /// Runs the watchdog. Returns whether something is to be handled at once.
    pub fn tick(&mut self, now: Instant) -> bool {
        let Some(process) = &mut self.process else { return !self.pending.is_empty() };
        process.watchdog.tick(!self.pending.is_empty(), now);
        process.failure.is_some()
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let current = self.process.as_ref().map(|it| poll_channel(&it.requests, &it.events));
        current.into_iter().chain(self.dying.as_ref().map(DyingProcess::poll_fd))
    }

    /// Takes `outcome` as the answer to the oldest pending request.
    fn complete(&mut self, mut outcome: Outcome) -> Option<Completion> {
        let Pending { request, ticket, purpose } = self.pending.pop_front()?;
        self.pending_bytes -= bytes_of(&request);
        if let (Request::CreateBlob { resource, blob, .. }, Outcome::Blob(exported)) =
            (request, &outcome)
        {
            if let Some(made) = self.blobs.get_mut(&resource).filter(|it| it.made_by == ticket) {
                made.exported = Some(exported.clone());
            }
            if blob.flags & HostBlob::MAPPABLE == 0 {
                outcome = Outcome::Done;
            }
        }
        Some(Completion { ticket, purpose, outcome, pixels: None })
    }

    /// Gives up the oldest pending request, which no process will do.
    fn drop_oldest(&mut self) -> Option<Progress> {
        let Completion { ticket, purpose, .. } = self.complete(Outcome::Done)?;
        Some(Progress::Dropped(ticket, purpose))
    }
}

impl Renderer {
    /// Orders a Vulkan renderer, if there is none and one can work. Without one, requests are dropped.
    pub(super) fn start_vulkan(&mut self) {
        if self.vulkan.process.is_some() || !self.vulkan.is_available {
            return;
        }
        match Process::open() {
            Ok((process, link)) => {
                self.vulkan.process = Some(process);
                self.order(&Order::StartVulkan(link));
            }
            Err(error) => warn!("cannot order a Vulkan renderer: {error}"),
        }
    }

    /// Gives up the Vulkan renderer, if there is one.
    pub(super) fn end_vulkan(&mut self, reason: Reason) {
        if let Some(process) = self.vulkan.process.take() {
            self.vulkan.dying = Some(DyingProcess::new(process.events));
            self.order(&Order::EndVulkan(reason));
        }
    }

    /// Forgets all of the last driver's Vulkan.
    pub(super) fn reset_vulkan(&mut self) {
        self.end_vulkan(Reason::Fresh);
        let Vulkan { is_available, dying, .. } = std::mem::take(&mut self.vulkan);
        self.vulkan = Vulkan { is_available, dying, ..Vulkan::default() };
    }

    /// As [`Self::next_progress`], for the Vulkan renderer.
    pub(super) fn next_vulkan_progress(&mut self) -> Option<Progress> {
        self.read_vulkan_events().unwrap_or_else(|reason| {
            self.end_vulkan(reason);
            self.vulkan.contexts.values_mut().for_each(|context| context.is_live = false);
            self.fences.abandon(|timeline| timeline != Timeline::Global);
            let gone = self.vulkan.blobs.drain().map(|(id, _)| id).collect();
            Some(Progress::Reset(Losses { gone, ..Losses::default() }))
        })
    }

    /// Handles events up to the next that the device must act on. The error is a reason to end the process.
    fn read_vulkan_events(&mut self) -> Result<Option<Progress>, Reason> {
        let unasked = || Reason::Failed("it has answered what was not asked".into());
        loop {
            let Some(process) = &mut self.vulkan.process else {
                return Ok(self.vulkan.drop_oldest());
            };
            match process.events.buffered().map_err(|error| reason_of(&error))? {
                Some(Event::Done(outcome)) if process.sent > 0 => {
                    process.sent -= 1;
                    process.watchdog.note_progress();
                    let completion = self.vulkan.complete(outcome).ok_or_else(unasked)?;
                    // A fence that could not be made will never be reported.
                    if let (Purpose::Fence(fence), Outcome::Refused(_)) =
                        (completion.purpose, &completion.outcome)
                    {
                        self.fences.pass(fence);
                    }
                    return Ok(Some(Progress::Done(completion)));
                }
                Some(Event::Fence { timeline: timeline @ Timeline::Ring { .. }, id }) => {
                    self.fences.pass(Fence { timeline, id });
                }
                Some(Event::Failed(cause)) => return Err(Reason::Failed(one_line(&cause))),
                Some(_) => return Err(unasked()),
                None => {
                    return match process.failure.take() {
                        Some(reason) => Err(reason),
                        None => self.end_stuck_context().map(|()| None),
                    };
                }
            }
        }
    }

    /// Ends the context that the oldest request has waited too long for. Fails if there is none to blame, or
    /// if its end has not helped.
    fn end_stuck_context(&mut self) -> Result<(), Reason> {
        let Vulkan { process: Some(process), pending, contexts, .. } = &mut self.vulkan else {
            return Ok(());
        };
        if process.watchdog.stalled() < self.timeout {
            return Ok(());
        }
        let hung = || Reason::Hung(self.timeout);
        let oldest = pending.front().ok_or_else(hung)?;
        let id = context_of(&oldest.request).ok_or_else(hung)?;
        if process.blamed_for.replace(oldest.ticket) == Some(oldest.ticket) {
            return Err(hung());
        }
        let _ = process
            .stuck_contexts
            .queue(&StuckContext(id))
            .and_then(|()| process.stuck_contexts.flush());
        process.watchdog.note_progress();
        // Otherwise the id means another context by now, or none.
        let destroys_it = |it: &Pending| destroys_context(&it.request, id);
        if let Some(context) = contexts.get_mut(&id).filter(|_| !pending.iter().any(destroys_it)) {
            warn!("Vulkan context {id} of {:?} has stopped answering, and is lost", context.name);
            context.is_live = false;
            self.fences.abandon_rings_of(id);
        }
        Ok(())
    }
}
