//! What follows a renderer's failure: the rescue of its contents, and the rebuild in a new process.
//!
//! The renderer is not trusted. Whatever it says here can cost only contexts and pixels, which it could
//! spoil anyway.

use std::time::Instant;

use log::{info, warn};
use virtgpud_ipc::renderer::{
    Culprit, Outcome, Reason, Request, RescueOrder, SavedContents, Stop, Timeline,
};

use super::pipeline::{Losses, Pending};
use super::saved::Saved;
use super::{Progress, Renderer, Ticket, Watchdog};
use crate::limits::{MAX_FRUITLESS_REBUILDS, RESCUE_DEADLINE, RESCUE_STEP_DEADLINE};

/// A rescue that is under way.
pub struct Rescue {
    reason: Reason,
    deadline: Instant,
    pub watchdog: Watchdog,
    /// Whether the renderer has said that it has stopped. No answer counts after that.
    pub has_stopped: bool,
    saved: Option<Saved>,
}

impl Rescue {
    fn new(reason: Reason) -> Self {
        Self {
            reason,
            deadline: Instant::now() + RESCUE_DEADLINE,
            watchdog: Watchdog::default(),
            has_stopped: false,
            saved: None,
        }
    }

    /// Whether nothing more is to be expected of the renderer.
    pub fn is_over(&self) -> bool {
        (self.has_stopped && self.saved.is_none())
            || self.watchdog.stalled() >= RESCUE_STEP_DEADLINE
            || self.deadline <= Instant::now()
    }

    pub fn add(&mut self, contents: SavedContents) {
        if self.saved.as_mut().is_some_and(|saved| saved.add(contents)) {
            self.watchdog.note_progress();
        }
    }
}

/// What the last failures have shown.
#[derive(Default)]
pub struct History {
    /// The failures since a renderer last got anywhere.
    pub fruitless_rebuilds: u32,
    /// The stream that was next when a renderer last went without saying who was to blame.
    suspect: Option<Ticket>,
}

impl Renderer {
    /// Asks a renderer that has failed for this `reason` to stop. Fails if there can be no rescue.
    pub(super) fn begin_rescue(&mut self, reason: Reason) -> Result<(), Reason> {
        let is_possible = self.current.has_started && self.current.rescue.is_none();
        if !is_possible || !self.order_rescue(&RescueOrder::Stop) {
            return Err(reason);
        }
        self.current.rescue = Some(Rescue::new(reason));
        Ok(())
    }

    fn order_rescue(&mut self, order: &RescueOrder) -> bool {
        let connection = self.current.connection.as_mut();
        connection.is_some_and(|connection| connection.order_rescue(order).is_ok())
    }

    /// Gives up the culprit of a renderer that has stopped, and asks for the contents that others need.
    pub(super) fn follow_stop(&mut self, stop: Stop) -> Result<Option<Progress>, Reason> {
        let mut rescue = match (self.current.rescue.take(), stop.signal) {
            (Some(rescue), _) => rescue,
            (None, Some(signal)) => Rescue::new(Reason::Crashed(signal)),
            (None, None) => return Err(Reason::Failed("it has stopped unasked".into())),
        };
        rescue.has_stopped = true;
        rescue.watchdog.note_progress();
        let mut progress = None;
        match (stop.culprit, self.pipeline.pending.front()) {
            (Some(Culprit::Context(context)), _) => self.blame(context),
            // To leave out a stream would spoil its context unnoticed.
            (_, Some(Pending { request: Request::Submit { .. }, .. })) | (None, _) => {}
            (Some(Culprit::Request), _) => {
                let refusal = Outcome::Refused("it has crashed or hung on it".into());
                progress = self.complete(refusal).ok().flatten();
            }
        }
        self.ask_for_contents(&mut rescue);
        self.current.rescue = Some(rescue);
        Ok(progress)
    }

    fn ask_for_contents(&mut self, rescue: &mut Rescue) {
        let (saved, order) = match Saved::prepare(&self.pipeline.done().resources_to_rescue()) {
            Ok(prepared) => prepared,
            Err(error) => return warn!("cannot save the contents of resources: {error}"),
        };
        if self.order_rescue(&RescueOrder::Save(order)) {
            rescue.saved = Some(saved);
        }
    }

    fn blame(&mut self, id: u32) {
        if let Some(context) = self.pipeline.done().contexts.get(&id).filter(|it| it.is_live()) {
            warn!(
                "context {id} of {:?} has crashed or hung the renderer, and is lost",
                context.name
            );
            self.lose_context(id);
            self.history.fruitless_rebuilds = 0;
        }
    }

    /// Anything may kill a renderer, so a stream is blamed only if it was next at two such deaths.
    fn blame_repeat_suspect(&mut self) {
        let mut sent = self.pipeline.pending.iter().take(self.current.sent);
        let suspect = sent.find_map(|pending| match *pending {
            Pending { request: Request::Submit { context, .. }, ticket: Some((ticket, _)) } => {
                Some((ticket, context))
            }
            _ => None,
        });
        if let Some((ticket, context)) = suspect
            && self.history.suspect.replace(ticket) == Some(ticket)
        {
            self.blame(context);
        }
    }

    pub(super) fn lose_context(&mut self, id: u32) {
        let buffers = self.pipeline.lose_context(id);
        self.unanswered_queries.extend(buffers);
    }

    /// Replaces a renderer that has failed, and has all that it held made again.
    pub(super) fn recover(&mut self, reason: Reason) -> Losses {
        self.interrupt_move("the renderer has failed meanwhile");
        let rescue = self.current.rescue.take().unwrap_or_else(|| Rescue::new(reason));
        if self.current.has_started && !rescue.has_stopped {
            self.blame_repeat_suspect();
        }
        self.unanswered_queries.extend(self.pipeline.result_buffers());

        self.history.fruitless_rebuilds += 1;
        let is_hopeless = self.history.fruitless_rebuilds > MAX_FRUITLESS_REBUILDS;
        let losses = if is_hopeless || self.is_too_far_behind() {
            self.give_up_contexts()
        } else {
            self.rebuild(rescue.saved.as_ref())
        };
        self.replace(rescue.reason);
        losses
    }

    fn rebuild(&mut self, saved: Option<&Saved>) -> Losses {
        let losses = self.pipeline.rebuild(saved);
        // The work before these fences has finished or is lost. Later ones are made in the new renderer.
        if let Some(fence) = self.current.global_fence {
            self.fences.pass(fence);
        }
        let ahead = &self.pipeline.ahead;
        if !ahead.contexts.is_empty() {
            info!(
                "{} of {} contexts go on in a new renderer; {} of {} resources have lost their contents",
                ahead.live_contexts().count(),
                ahead.contexts.len(),
                losses.emptied.len(),
                ahead.resources.len()
            );
        }
        losses
    }

    /// Ends every context and every wait, so that the guest does not wait for a renderer that never works.
    fn give_up_contexts(&mut self) -> Losses {
        if self.pipeline.ahead.live_contexts().next().is_some() {
            warn!("no renderer gets anywhere, so all contexts are lost");
        }
        self.last_done = self.last_ticket;
        self.fences.abandon(|timeline| timeline == Timeline::Global);
        self.pipeline.rebuild_without_contexts()
    }
}
