//! Following the renderer: its answers, its fences, and its silence.

use std::io;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use virtgpud_base::logging::one_line;
use virtgpud_ipc::is_hangup;
use virtgpud_ipc::renderer::{Event, Order, Outcome, Reason, Timeline};

use super::{Connection, Fence, PendingRequest, Purpose, ReadbackPixels, Renderer, Ticket};
use crate::limits::{MAX_RENDERER_BACKLOG_BYTES, QUIET_AFTER, RENDERER_START_DEADLINE, STALL_TICK};

/// Something that has happened in the renderer, and that the device must act on.
pub enum Progress {
    Done(Completion),
    /// The renderer has been given up, which is a GPU reset. These requests will never be done.
    Lost(Vec<(Ticket, Purpose)>),
}

/// A request that the renderer has answered.
pub struct Completion {
    pub ticket: Ticket,
    pub purpose: Purpose,
    pub outcome: Outcome,
    /// For [`Purpose::Readback`], the place where the renderer was to put the pixels.
    pub pixels: Option<ReadbackPixels>,
}

impl Renderer {
    fn last_done(&self) -> Ticket {
        Ticket(self.last_ticket.0 - self.current.pending.len() as u64)
    }

    /// Whether a request is over, so that no renderer will touch guest memory for it any more.
    pub fn is_done(&self, ticket: Ticket) -> bool {
        ticket <= self.last_done() && !self.is_dying()
    }

    pub fn has_passed(&self, fence: Fence) -> bool {
        self.fences.has_passed(fence)
    }

    /// How long the renderer has had work and made no progress.
    pub fn stalled(&self) -> Duration {
        self.current.request_watchdog.stalled().max(self.current.fence_watchdog.stalled())
    }

    /// Reads what the renderer has sent, for [`Self::next_progress`]. It also goes on with the
    /// replacement of one that was given up.
    pub fn receive(&mut self) {
        self.continue_replacement();
        if let Some(connection) = &mut self.current.connection
            && let Err(error) = connection.events.fill()
        {
            self.current.failure.get_or_insert(reason_of(&error));
        }
    }

    /// The next thing to act on, among what [`Self::receive`] has read. A renderer that has failed
    /// in any way is replaced here.
    pub fn next_progress(&mut self) -> Option<Progress> {
        match self.next_completion() {
            Ok(completion) => completion.map(Progress::Done),
            Err(reason) => {
                let tickets = (self.last_done().next().0..).map(Ticket);
                let purposes = self.current.pending.iter().map(|request| request.purpose);
                let lost = tickets.zip(purposes).collect();
                self.replace(reason);
                Some(Progress::Lost(lost))
            }
        }
    }

    /// Handles events up to the next answer. The error is a reason to give the renderer up.
    fn next_completion(&mut self) -> Result<Option<Completion>, Reason> {
        loop {
            let Some(connection) = &mut self.current.connection else { return Ok(None) };
            let Some(event) = connection.events.buffered().map_err(|error| reason_of(&error))?
            else {
                break;
            };
            match event {
                Event::Started(_) if self.current.has_started => {
                    return Err(Reason::Failed("it has started twice".into()));
                }
                Event::Started(capabilities) => self.adopt_replacement(capabilities),
                Event::Fence { timeline, id } => self.pass(Fence { timeline, id }),
                Event::Done(outcome) => return self.complete(outcome).map(Some),
                Event::Failed(cause) => return Err(Reason::Failed(one_line(&cause))),
            }
        }
        if let Some(reason) = self.current.failure.take() {
            return Err(reason);
        }
        self.check_health()?;
        Ok(None)
    }

    /// Fails if the renderer has hung, or has let too much pile up.
    fn check_health(&self) -> Result<(), Reason> {
        let timeout = if self.current.has_started { self.timeout } else { RENDERER_START_DEADLINE };
        if self.stalled() >= timeout {
            return Err(Reason::Hung(timeout));
        }
        // Only changes of the memory table can add requests past the point where commands wait.
        let max_bytes = self.max_memory.saturating_add(4 * MAX_RENDERER_BACKLOG_BYTES as u64);
        if self.current.pending_bytes as u64 > max_bytes {
            return Err(Reason::Failed("it has fallen too far behind".into()));
        }
        Ok(())
    }

    fn pass(&mut self, fence: Fence) {
        let is_new = self.fences.pass(fence);
        if is_new && fence.timeline == Timeline::Global {
            self.current.fence_watchdog.note_progress();
        }
    }

    /// Takes `outcome` as the answer to the oldest pending request.
    fn complete(&mut self, outcome: Outcome) -> Result<Completion, Reason> {
        let current = &mut self.current;
        // The renderer cannot answer a request that it has not been sent.
        let was_sent = current.pending.len() > current.unsent.len();
        let oldest = if was_sent { current.pending.pop_front() } else { None };
        let Some(PendingRequest { purpose, bytes }) = oldest else {
            return Err(Reason::Failed("it has answered what was not asked".into()));
        };
        current.pending_bytes -= bytes;
        current.request_watchdog.note_progress();
        let mut pixels = None;
        match (purpose, &outcome) {
            (Purpose::Readback, _) => {
                pixels = current.connection.as_mut().and_then(Connection::finish_readback);
            }
            (Purpose::Fence(fence), Outcome::Done) if fence.timeline == Timeline::Global => {
                current.global_fence = Some(fence);
            }
            (Purpose::Fence(_), Outcome::Done) => {}
            // A fence that could not be made will never be reported.
            (Purpose::Fence(fence), _) => self.pass(fence),
            _ => {}
        }
        Ok(Completion { ticket: self.last_done(), purpose, outcome, pixels })
    }

    /// Call it before each wait. It sends what is queued, runs the watchdogs, and returns when to
    /// call [`Self::receive`] again at the latest. `has_processes` says that there are contexts
    /// which work without requests.
    pub fn before_wait(&mut self, has_processes: bool) -> Option<Instant> {
        self.flush();
        let now = Instant::now();
        let current = &mut self.current;
        let owes_request = !current.pending.is_empty();
        let owes_fence = current.global_fence.is_some_and(|fence| !self.fences.has_passed(fence));
        current.request_watchdog.tick(owes_request, now);
        current.fence_watchdog.tick(owes_fence, now);
        if current.failure.is_some() || self.check_health().is_err() {
            return Some(now);
        }
        self.report_activity(owes_request || owes_fence || has_processes, now);

        let is_being_replaced = self.is_dying() || self.current.order_reason.is_some();
        if owes_request || owes_fence || is_being_replaced {
            Some(now + STALL_TICK)
        } else if has_processes {
            None
        } else {
            self.active_at.map(|active_at| active_at + QUIET_AFTER)
        }
    }

    /// Has the supervisor watch the renderer's memory while it is busy, and for [`QUIET_AFTER`] more.
    fn report_activity(&mut self, is_busy: bool, now: Instant) {
        let was_active = self.active_at.is_some();
        if is_busy {
            self.active_at = Some(now);
        } else {
            self.active_at.take_if(|active_at| *active_at + QUIET_AFTER <= now);
        }
        let is_active = self.active_at.is_some();
        if is_active != was_active {
            self.order(&Order::SetActive(is_active));
        }
    }

    /// The channels that the gpu thread must wait on.
    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let current = self.current.connection.as_ref().map(Connection::poll_fd);
        let dying = self.dying.as_ref().map(|dying| PollFd::new(&dying.events, PollFlags::IN));
        current.into_iter().chain(dying)
    }
}

/// What an error of the channel says about the renderer.
fn reason_of(error: &io::Error) -> Reason {
    if is_hangup(error) { Reason::Gone } else { Reason::Failed(error.to_string()) }
}
