//! Carrying out the device's requests, in order, within the limit on memory.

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
use virtgpud_memory::{Mapping, Memory, release_blocks, with_region, without_regions};

use crate::api::Api;
use crate::backend::Backend;
use crate::error::RenderError;
use crate::events::Events;
use crate::ledger::Ledger;
use crate::limits::{ANSWER_DELAY, OFFENDER_DIVISOR, STREAM_PIECE_WORDS};
use crate::readback::Readback;

/// The command that makes a sub-context, which takes megabytes of memory for two words of stream.
const VIRGL_CCMD_CREATE_SUB_CTX: u32 = 29;
const OVER_LIMIT: &str = "the renderer holds too much for --max-memory";

/// Serves one device.
pub struct Server {
    backend: Box<dyn Backend>,
    /// The regions of guest memory that the device has sent.
    memory: Memory,
    readback: Readback,
    /// The contexts that run in the render server, whose memory is not this process's.
    vulkan_contexts: HashSet<u32>,
    ledger: Ledger,
    /// Once the process has grown by more bytes than this, new contexts are refused.
    refuse_at: u64,
    /// Once the process has grown by more bytes than this, contexts are ended.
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

    /// Answers each request with one [`Event::Done`], until the device goes or memory runs out.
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
                    .unwrap_or_else(|cause| Outcome::Refused(cause.to_string()));
                events.queue(&Event::Done(outcome))?;
                if !self.enforce_limit() {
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

    /// Sleeps until requests have come or fences have passed, and reports those fences.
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
            |cause: io::Error| RenderError::Failed(format!("cannot map guest memory: {cause}"));
        match request {
            Request::CreateContext { context, capset, name } => {
                if self.ledger.exceeds(self.refuse_at) {
                    return Ok(Outcome::OutOfMemory(OVER_LIMIT.into()));
                }
                let api = Api::of_capset(capset);
                self.backend.create_context(context, api, &name)?;
                if api == Api::Vulkan {
                    self.vulkan_contexts.insert(context);
                }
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
                if !self.make_room(cost, self.end_at / OFFENDER_DIVISOR) {
                    return Ok(Outcome::OutOfMemory(OVER_LIMIT.into()));
                }
                self.backend.create_resource(resource, &texture)?;
                self.ledger.created(resource, cost);
            }
            Request::CreateBlob { context, resource, blob } => {
                if let Some(memory) = self.backend.create_blob(context, resource, blob)? {
                    return Ok(Outcome::Blob(memory));
                }
            }
            Request::ImportBlob { context, resource, memory, contents } => {
                self.backend.import_blob(context, resource, &memory, contents)?;
                // The blob's memory is shared, so none of its cost shows in this process.
                self.ledger.created(resource, 0);
                self.ledger.attached(context, resource);
            }
            Request::DestroyResource { resource } => {
                self.backend.destroy_resource(resource);
                self.ledger.destroyed(resource);
            }

            Request::MapRegion { address, length, file, offset } => {
                let file = file.try_clone().map_err(unmappable)?;
                self.memory =
                    with_region(&self.memory, address, length, file, offset).map_err(unmappable)?;
            }
            Request::UnmapRegion { address } => {
                self.memory =
                    without_regions(&self.memory, address..=address).map_err(unmappable)?;
                release_blocks();
            }
            Request::SetBacking { resource, extents } => {
                // The device has already limited the number of pieces.
                let mapping = if extents.is_empty() {
                    None
                } else {
                    Mapping::new(&self.memory, &extents, usize::MAX).ok()
                };
                self.backend.set_backing(resource, mapping);
                // This may have been the last use of a region that is already unmapped.
                release_blocks();
            }
            Request::Transfer { context, resource, direction, transfer } => {
                self.backend.transfer(context, resource, direction, transfer)?
            }

            Request::WritePixels { resource, area, mut pixels } => {
                self.backend.write_pixels(resource, area, &mut pixels.0)?
            }
            Request::ReadPixels { resource, layout, area, offset } => {
                let room = self.readback.pixels(offset, area.area());
                let room = room.ok_or_else(|| RenderError::failed("it is too large"))?;
                match layout {
                    Some(layout) => self.backend.read_blob(resource, layout, area, room)?,
                    None => self.backend.read_pixels(resource, area, room)?,
                }
            }
            Request::Export { resource } => {
                if let Some(buffer) = self.backend.export(resource) {
                    return Ok(Outcome::DmaBuf(buffer));
                }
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

    /// Runs a command stream. One of OpenGL runs in pieces, so that a single stream cannot take all of
    /// the host's memory before its context is ended.
    fn submit(&mut self, context: u32, mut stream: &mut [u32]) -> Result<Outcome, RenderError> {
        if self.vulkan_contexts.contains(&context) {
            return self.backend.submit(context, stream).map(|()| Outcome::Done);
        }
        while self.ledger.has(context) {
            let piece;
            (piece, stream) = stream.split_at_mut(piece_length(stream));
            let outcome = self.backend.submit(context, piece);
            self.ledger.charge(context);
            self.enforce_limit();
            outcome?;
            if stream.is_empty() && self.ledger.has(context) {
                return Ok(Outcome::Done);
            }
        }
        Ok(Outcome::OutOfMemory(format!("context {context} was ended for its memory")))
    }

    /// Ends contexts until the process is within its limit. Returns whether it is.
    fn enforce_limit(&mut self) -> bool {
        self.make_room(0, 0)
    }

    /// Ends contexts, largest overhead first, until there is room for `bytes` more. A context whose
    /// overhead is below `min_overhead` is spared. Returns whether there is room.
    fn make_room(&mut self, bytes: u64, min_overhead: u64) -> bool {
        while self.ledger.exceeds(self.end_at.saturating_sub(bytes)) {
            let Some((context, overhead)) = self.ledger.largest() else { return false };
            if overhead < min_overhead {
                return false;
            }
            warn!(
                "ended context {context}, which held {} MiB beside its resources: {OVER_LIMIT}",
                overhead >> 20
            );
            self.destroy_context(context);
            self.ledger.trim();
        }
        true
    }
}

/// How many words of a virgl stream to run before the memory is measured again. A piece is made of
/// whole commands.
fn piece_length(stream: &[u32]) -> usize {
    let mut length = 0;
    while let Some(header) = stream.get(length) {
        let command = header & 0xff;
        let argument_words = (header >> 16) as usize;
        length += 1 + argument_words;
        if command == VIRGL_CCMD_CREATE_SUB_CTX || length >= STREAM_PIECE_WORDS {
            break;
        }
    }
    length.min(stream.len())
}
