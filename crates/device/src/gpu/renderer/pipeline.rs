//! The requests that are not done, between two models of the renderer. All of this outlives a process.
//!
//! `done` is the renderer as its answers have left it, and `ahead` is what it will be after the pending
//! requests. Streams are checked against `ahead`. A new process is made from `done`, and then gets the
//! pending requests as if nothing had happened.

use std::collections::{HashSet, VecDeque};

use virtgpud_ipc::renderer::{Request, Words};

use super::model::Model;
use super::saved::Saved;
use super::{Purpose, Ticket};

#[derive(Default)]
pub struct Pipeline {
    done: Model,
    /// The streams that are done, and not yet in `done`. The guest gets their replies first.
    answered_streams: Vec<Request>,
    /// The requests between the two models, oldest first.
    pub pending: VecDeque<Pending>,
    pub ahead: Model,
    /// The size of the pending requests' streams, pixels and extents.
    pending_bytes: usize,
    /// Whether there has been any request.
    pub is_used: bool,
}

pub struct Pending {
    pub request: Request,
    /// `None` for a request of a rebuild, which nobody waits for.
    pub ticket: Option<(Ticket, Purpose)>,
}

/// What a rebuild could not keep.
#[derive(Default)]
pub struct Losses {
    /// The resources that have lost their contents, and have what their backing holds or nothing.
    pub emptied: Vec<u32>,
    /// The resources that the new renderer does not have.
    pub gone: Vec<u32>,
    /// The requests that will never be done, if no context has been kept.
    pub dropped: Option<Vec<(Ticket, Purpose)>>,
}

impl Pipeline {
    pub fn pending_bytes(&self) -> usize {
        self.pending_bytes
    }

    /// The renderer as its answers have left it.
    pub fn done(&mut self) -> &mut Model {
        self.catch_up();
        &mut self.done
    }

    /// Brings `done` up to date.
    pub fn catch_up(&mut self) {
        for request in self.answered_streams.drain(..) {
            self.done.apply(&request);
        }
    }

    /// Adds a request. A virgl stream is replaced by its checked form.
    pub fn push(&mut self, mut pending: Pending) {
        match &mut pending.request {
            Request::Submit { context, stream } => {
                stream.0 =
                    self.ahead.check(*context, &stream.0, usize::MAX).unwrap_or_default().stream
            }
            request => self.ahead.apply(request),
        }
        self.push_applied(pending);
    }

    /// Adds a request whose effect `ahead` has already.
    pub fn push_applied(&mut self, pending: Pending) {
        self.pending_bytes += bytes_of(&pending.request);
        self.pending.push_back(pending);
        self.is_used = true;
    }

    /// Takes out the oldest request, which the renderer has answered.
    pub fn pop(&mut self, has_failed: bool) -> Option<Pending> {
        use Request::*;
        let mut pending = self.pending.pop_front()?;
        self.pending_bytes -= bytes_of(&pending.request);
        let is_creation = matches!(
            pending.request,
            CreateContext { .. } | CreateResource { .. } | ImportBlob { .. }
        );
        match &mut pending.request {
            Submit { context, stream } => {
                let stream = Words(std::mem::take(&mut stream.0));
                self.answered_streams.push(Submit { context: *context, stream });
            }
            CreateFence { .. } | ReadPixels { .. } | ReadExactTiles { .. } => {}
            // The guest is told if its own creation fails. What a rebuild fails to make, the guest still has.
            _ if has_failed && is_creation && pending.ticket.is_some() => {}
            request => self.done().apply(request),
        }
        Some(pending)
    }

    /// Notes that the renderer has lost a context. Returns the buffers of its queries.
    pub fn lose_context(&mut self, id: u32) -> Vec<u32> {
        self.done().lose(id);
        let destroys_it = |pending: &Pending| destroys_context(&pending.request, id);
        // Otherwise the id means another context by now, or none.
        match self.ahead.contexts.get_mut(&id) {
            Some(context) if !self.pending.iter().any(destroys_it) => {
                let buffers = context.result_buffers().collect();
                context.shadow.lose();
                buffers
            }
            _ => Vec::new(),
        }
    }

    /// The ids in `done` that the guest has freed since.
    pub fn resources_being_destroyed(&self) -> HashSet<u32> {
        let destroyed = |pending: &Pending| match pending.request {
            Request::DestroyResource { resource } => Some(resource),
            _ => None,
        };
        self.pending.iter().filter_map(destroyed).collect()
    }

    /// The buffers of all queries that have ended.
    pub fn result_buffers(&mut self) -> impl Iterator<Item = u32> {
        self.catch_up();
        let contexts = self.done.contexts.values().chain(self.ahead.contexts.values());
        contexts.flat_map(|context| context.result_buffers())
    }

    /// Starts over with an empty renderer, which is to get all that the last one had.
    pub fn rebuild(&mut self, saved: Option<&Saved>) -> Losses {
        let successor = self.successor(saved);
        self.hand_over(successor, saved)
    }

    /// The pipeline of an empty renderer, whose pending requests make all that this one has done.
    pub fn successor(&mut self, saved: Option<&Saved>) -> Self {
        let is_used = self.is_used;
        Self::rebuilding(self.done(), saved, is_used)
    }

    /// Has a [`Self::successor`] take this one's place, and its pending requests. Nothing may have been done
    /// here since that was made.
    pub fn hand_over(&mut self, successor: Self, saved: Option<&Saved>) -> Losses {
        let destroyed = self.resources_being_destroyed();
        let old = std::mem::replace(self, successor);
        old.pending.into_iter().for_each(|pending| self.push(pending));
        let unsaved = old.done.unsaved(saved).map(|(id, _)| id);
        let emptied = unsaved.filter(|id| !destroyed.contains(id)).collect();
        Losses { emptied, gone: self.succeed(old.ahead), dropped: None }
    }

    /// Starts over with an empty renderer, which is to get only the resources. The pending requests count
    /// as done.
    pub fn rebuild_without_contexts(&mut self) -> Losses {
        let mut old = std::mem::take(self);
        old.ahead.contexts.values_mut().for_each(|context| context.shadow.lose());
        *self = Self::rebuilding(&old.ahead, None, old.is_used);
        let emptied = old.ahead.unsaved(None).map(|(id, _)| id).collect();
        let dropped = old.pending.into_iter().filter_map(|pending| pending.ticket).collect();
        Losses { emptied, gone: self.succeed(old.ahead), dropped: Some(dropped) }
    }

    fn rebuilding(model: &Model, saved: Option<&Saved>, is_used: bool) -> Self {
        let (done, ahead) = (model.lost_contexts_only(), model.lost_contexts_only());
        let mut pipeline = Self { done, ahead, is_used, ..Self::default() };
        for request in model.requests_to_rebuild(saved) {
            pipeline.push(Pending { request, ticket: None });
        }
        pipeline
    }

    /// Has `ahead` take the place of `original`. Returns the resources that only that had.
    fn succeed(&mut self, original: Model) -> Vec<u32> {
        let ids = original.resources.keys().copied();
        let gone = ids.filter(|id| !self.ahead.resources.contains_key(id)).collect();
        self.ahead.inherit(original);
        gone
    }
}

pub fn destroys_context(request: &Request, id: u32) -> bool {
    matches!(*request, Request::DestroyContext { context } if context == id)
}

pub fn bytes_of(request: &Request) -> usize {
    match request {
        Request::Submit { stream: words, .. } | Request::WritePixels { pixels: words, .. } => {
            size_of_val(&words.0[..])
        }
        Request::SetBacking { extents, .. } => size_of_val(&extents[..]),
        _ => 0,
    }
}
