//! Doing the device's requests, in order, within the limit on memory.

use std::collections::HashSet;
use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::time::Instant;

use anyhow::bail;
use log::warn;
use rustix::event::{PollFd, PollFlags, poll};
use virtgpud_ipc::Receiver;
use virtgpud_ipc::limits::{END_CONTEXT_PERCENT, NEW_CONTEXT_PERCENT};
use virtgpud_ipc::renderer::{Event, Outcome, Request, Setup};
use virtgpud_memory::{Mapping, Memory};

use super::backend::{Backend, RenderError};
use super::events::Events;
use super::ledger::Ledger;
use super::readback::Readback;
use crate::api::Api;
use crate::limits::{ANSWER_DELAY, STREAM_PIECE_WORDS};

/// `VIRGL_CCMD_CREATE_SUB_CTX`, which takes megabytes for two words.
const CREATE_SUB_CONTEXT: u32 = 29;
const TOO_MUCH: &str = "the renderer holds too much for --max-memory";

pub struct Server {
    backend: Box<dyn Backend>,
    memory: Memory,
    readback: Readback,
    vulkan_contexts: HashSet<u32>,
    ledger: Ledger,
    /// The growth past which contexts are refused, and past which they are ended.
    refuse_at: u64,
    end_at: u64,
}

impl Server {
    pub fn new(backend: Box<dyn Backend>, setup: &Setup, readback: File) -> io::Result<Self> {
        Ok(Self {
            backend,
            memory: Memory::default(),
            readback: Readback::new(readback)?,
            vulkan_contexts: HashSet::new(),
            ledger: Ledger::new()?,
            refuse_at: setup.memory_limit(NEW_CONTEXT_PERCENT),
            end_at: setup.memory_limit(END_CONTEXT_PERCENT),
        })
    }

    pub fn serve(
        mut self,
        mut requests: Receiver<Request>,
        events: &Events,
    ) -> anyhow::Result<Infallible> {
        loop {
            self.wait(&requests)?;
            requests.fill()?;
            let mut flushed = Instant::now();
            while let Some(request) = requests.buffered()? {
                let is_urgent = matches!(request, Request::ReadPixels { .. });
                let outcome = self
                    .execute(request)
                    .unwrap_or_else(|RenderError(cause)| Outcome::Refused(cause));
                events.queue(&Event::Done(outcome))?;
                if !self.make_room(0, 0) {
                    bail!("it holds too much for --max-memory, even without any context");
                }
                if is_urgent || flushed.elapsed() > ANSWER_DELAY {
                    events.flush()?;
                    flushed = Instant::now();
                }
            }
            events.flush()?;
        }
    }

    fn wait(&mut self, requests: &Receiver<Request>) -> io::Result<()> {
        let mut fds = vec![PollFd::new(requests, PollFlags::IN)];
        fds.extend(self.backend.poll_fd().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
        if fds.get(1).is_some_and(|fd| !fd.revents().is_empty()) {
            self.backend.poll();
        }
        Ok(())
    }

    fn execute(&mut self, request: Request) -> Result<Outcome, RenderError> {
        let unmappable =
            |cause: io::Error| RenderError(format!("cannot map guest memory: {cause}"));
        match request {
            Request::CreateContext { context, capset, name } => {
                if self.ledger.growth() > self.refuse_at
                    && self.ledger.trimmed_growth() > self.refuse_at
                {
                    return Ok(Outcome::OutOfMemory(TOO_MUCH.into()));
                }
                let api = Api::of_capset(capset);
                self.backend.create_context(context, api, &name)?;
                self.vulkan_contexts.extend((api == Api::Vulkan).then_some(context));
                self.ledger.charge(context);
            }
            Request::DestroyContext { context } => self.destroy_context(context),
            Request::AttachResource { context, resource } => {
                self.backend.attach_resource(context, resource);
                self.ledger.attached(context, resource);
            }
            Request::DetachResource { context, resource } => {
                self.backend.detach_resource(context, resource)
            }
            Request::Submit { context, mut stream } => return self.submit(context, &mut stream.0),

            Request::CreateResource { resource, texture, cost } => {
                // A new resource is no reason to end a context that holds no more than any other.
                if !self.make_room(cost, self.end_at / 16) {
                    return Ok(Outcome::OutOfMemory(TOO_MUCH.into()));
                }
                self.backend.create_resource(resource, &texture)?;
                self.ledger.created(resource, cost);
            }
            Request::CreateBlob { context, resource, blob } => {
                return Ok(self
                    .backend
                    .create_blob(context, resource, blob)?
                    .map_or(Outcome::Done, Outcome::Blob));
            }
            Request::DestroyResource { resource } => {
                self.backend.destroy_resource(resource);
                self.ledger.destroyed(resource);
            }

            Request::MapRegion { address, length, file, offset } => {
                let file = file.try_clone().map_err(unmappable)?;
                self.memory =
                    virtgpud_memory::with_region(&self.memory, address, length, file, offset)
                        .map_err(unmappable)?;
            }
            Request::UnmapRegion { address } => {
                self.memory = virtgpud_memory::without_regions(&self.memory, address..=address)
                    .map_err(unmappable)?;
                virtgpud_memory::release_blocks();
            }
            Request::SetBacking { resource, extents } => {
                let mapping = Mapping::new(&self.memory, &extents, usize::MAX).ok();
                self.backend.set_backing(resource, mapping.filter(|_| !extents.is_empty()));
                // This may have been the last use of a region that is already unmapped.
                virtgpud_memory::release_blocks();
            }
            Request::Transfer { context, resource, direction, transfer } => {
                self.backend.transfer(context, resource, direction, transfer)?
            }

            Request::WritePixels { resource, area, mut pixels } => {
                self.backend.write_pixels(resource, area, &mut pixels.0)?
            }
            Request::ReadPixels { resource, layout, area, offset } => {
                let room = self.readback.pixels(offset, area.area());
                let room = room.ok_or(RenderError("it is too large".into()))?;
                match layout {
                    Some(layout) => self.backend.read_blob(resource, layout, area, room)?,
                    None => self.backend.read_pixels(resource, area, room)?,
                }
            }
            Request::Export { resource } => {
                return Ok(self.backend.export(resource).map_or(Outcome::Done, Outcome::DmaBuf));
            }
            Request::CreateFence { timeline, id } => self.backend.create_fence(timeline, id)?,
        }
        Ok(Outcome::Done)
    }

    fn destroy_context(&mut self, context: u32) {
        self.backend.destroy_context(context);
        self.vulkan_contexts.remove(&context);
        self.ledger.forget(context);
    }

    fn submit(&mut self, context: u32, mut stream: &mut [u32]) -> Result<Outcome, RenderError> {
        if self.vulkan_contexts.contains(&context) {
            return self.backend.submit(context, stream).map(|()| Outcome::Done);
        }
        while self.ledger.has(context) {
            let piece;
            (piece, stream) = stream.split_at_mut(piece_length(stream));
            let outcome = self.backend.submit(context, piece);
            self.ledger.charge(context);
            self.make_room(0, 0);
            outcome?;
            if stream.is_empty() && self.ledger.has(context) {
                return Ok(Outcome::Done);
            }
        }
        Ok(Outcome::OutOfMemory(format!("context {context} was ended for its memory")))
    }

    /// Ends the contexts with the most overhead, if that is at least `least`, until there is room
    /// for `bytes` more. Returns whether there is.
    fn make_room(&mut self, bytes: u64, least: u64) -> bool {
        let most = self.end_at.saturating_sub(bytes);
        while self.ledger.growth() > most && self.ledger.trimmed_growth() > most {
            let Some((context, overhead)) = self.ledger.largest().filter(|&(_, it)| it >= least)
            else {
                return false;
            };
            warn!(
                "ended context {context}, which held {} MiB beside its resources: {TOO_MUCH}",
                overhead >> 20
            );
            self.destroy_context(context);
            self.ledger.trimmed_growth();
        }
        true
    }
}

/// How many words of a virgl stream to run before the next look at the memory.
fn piece_length(stream: &[u32]) -> usize {
    let mut length = 0;
    while let Some(header) = stream.get(length) {
        length += 1 + (header >> 16) as usize;
        if header & 0xff == CREATE_SUB_CONTEXT || length >= STREAM_PIECE_WORDS {
            break;
        }
    }
    length.min(stream.len())
}
