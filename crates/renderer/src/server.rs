//! Carrying out the device's requests, in order, within the limit on memory.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use anyhow::bail;
use log::warn;
use rustix::event::{PollFd, PollFlags, poll};
use virtgpud_ipc::Receiver;
use virtgpud_ipc::limits::{END_CONTEXT_PERCENT, NEW_CONTEXT_PERCENT, memory_limit};
use virtgpud_ipc::renderer::{BlobContents, Event, MirrorRead, Outcome, Request};
use virtgpud_memory::{Mapping, Memory, release_blocks, with_region, without_regions};
use virtgpud_screen::Rect;
use virtgpud_virgl::{CutShort, packets};

use crate::backend::{Backend, HOST_CONTEXT};
use crate::contents_file;
use crate::error::RenderError;
use crate::events::Events;
use crate::ledger::Ledger;
use crate::limits::{ANSWER_DELAY, STREAM_PIECE_WORDS};
use crate::mapped_file::MappedFile;
use crate::rescue::Rescuer;

/// The command that makes a sub-context, which takes megabytes of memory for two words of stream.
const VIRGL_CCMD_CREATE_SUB_CTX: u8 = 29;
const OVER_LIMIT: &str = "the renderer holds too much for --max-memory";

/// Serves one device.
pub struct Server {
    backend: Box<dyn Backend>,
    events: Arc<Events>,
    rescuer: Rescuer,
    /// The OpenGL context that has run last, and whose work may not have finished.
    running: u32,
    /// The regions of guest memory that the device has sent.
    memory: Memory,
    readback: MappedFile,
    ledger: Ledger,
    /// Once the process has grown by more bytes than this, new contexts are refused.
    refuse_at: u64,
    /// Once the process has grown by more bytes than this, contexts are ended.
    end_at: u64,
}

impl Server {
    pub fn new(
        backend: Box<dyn Backend>,
        max_memory: u64,
        readback: File,
        events: Arc<Events>,
        rescuer: Rescuer,
    ) -> io::Result<Self> {
        let refuse_at = memory_limit(max_memory, NEW_CONTEXT_PERCENT);
        Ok(Self {
            backend,
            events,
            rescuer,
            running: HOST_CONTEXT,
            memory: Memory::default(),
            readback: MappedFile::new(readback.into())?,
            ledger: Ledger::new(refuse_at)?,
            refuse_at,
            end_at: memory_limit(max_memory, END_CONTEXT_PERCENT),
        })
    }

    /// Answers each request with one [`Event::Done`], until the device goes or memory runs out.
    pub fn serve(mut self, mut requests: Receiver<Request>) -> anyhow::Result<Infallible> {
        loop {
            self.wait(&requests)?;
            self.heed_alarm();
            requests.fill()?;
            let mut flushed = Instant::now();
            while let Some(request) = requests.buffered()? {
                let is_urgent =
                    matches!(request, Request::ReadPixels { .. } | Request::ReadExactTiles { .. });
                self.enter(context_of(&request).unwrap_or(self.running))?;
                self.heed_alarm();
                let outcome = self
                    .execute(request)
                    .unwrap_or_else(|cause| Outcome::Refused(cause.to_string()));
                self.events.queue(&Event::Done(outcome))?;
                if !self.enforce_limit() {
                    bail!("it holds too much for --max-memory, even without any context");
                }
                if is_urgent || flushed.elapsed() > ANSWER_DELAY {
                    self.events.flush()?;
                    flushed = Instant::now();
                }
            }
            self.events.flush()?;
        }
    }

    /// Sleeps until requests have come, fences have passed or the alarm is raised. Reports those fences.
    fn wait(&mut self, requests: &Receiver<Request>) -> io::Result<()> {
        let mut fds = vec![
            PollFd::new(requests, PollFlags::IN),
            PollFd::new(self.rescuer.alarm, PollFlags::IN),
        ];
        fds.extend(self.backend.poll_fd().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
        if fds.get(2).is_some_and(|fd| !fd.revents().is_empty()) {
            self.backend.poll();
        }
        Ok(())
    }

    /// Stops for good if the alarm is raised. Call it only between requests.
    fn heed_alarm(&mut self) {
        if self.rescuer.alarm.is_raised() {
            self.backend.finish();
            self.rescuer.rest();
        }
    }

    /// Gets ready for a request that runs in `context`. The last context stays the suspect until its work has
    /// finished.
    fn enter(&mut self, context: u32) -> io::Result<()> {
        if context != self.running {
            // If the process is killed, the device goes by the oldest request that it has no answer to.
            self.events.flush()?;
            if self.backend.runs_one_context_at_a_time() {
                self.backend.finish();
            }
            self.running = context;
            self.rescuer.suspect(context);
        }
        Ok(())
    }

    fn execute(&mut self, request: Request) -> Result<Outcome, RenderError> {
        let unmappable =
            |cause: io::Error| RenderError::Failed(format!("cannot map guest memory: {cause}"));
        match request {
            Request::CreateContext { context, name, .. } => {
                if self.ledger.exceeds(self.refuse_at) {
                    return Ok(Outcome::OutOfMemory(OVER_LIMIT.into()));
                }
                self.backend.create_context(context, &name)?;
                self.ledger.open(context);
            }
            Request::DestroyContext { context } => self.destroy_context(context),
            Request::EndContext { context } => {
                self.destroy_context(context);
                self.ledger.trim();
            }
            Request::AttachResource { context, resource } => {
                self.backend.attach_resource(context, resource);
                self.ledger.attached(context, resource);
            }
            Request::DetachResource { context, resource } => {
                self.backend.detach_resource(context, resource)
            }
            Request::Submit { context, mut stream } => return self.submit(context, &mut stream.0),

            Request::CreateResource { resource, texture, cost } => {
                if !self.make_room(cost, Ledger::hoarder) {
                    return Ok(Outcome::OutOfMemory(OVER_LIMIT.into()));
                }
                self.backend.create_resource(resource, &texture)?;
                self.ledger.created(resource, cost);
            }
            Request::AdoptBlob { resource, blob } => self.backend.adopt_blob(resource, blob)?,
            Request::ImportBlob {
                context,
                resource,
                memory,
                contents: BlobContents::Buffer(buffer),
            } => {
                self.backend.import_buffer(context, resource, &memory, &buffer)?;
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
            Request::SaveContents(order) => {
                let save = |resource, room: &mut [u8]| self.backend.save_contents(resource, room);
                contents_file::write(order, &self.events, save).map_err(RenderError::failed)?
            }
            Request::LoadContents { file, contents } => {
                contents_file::read(file, contents, |resource, contents| {
                    let outcome = self.backend.load_contents(resource, contents);
                    self.ledger.filled(resource);
                    outcome
                })?
            }
            Request::ReadExactTiles { mirror, offset } => {
                return Ok(self.read_tiles(mirror, None, offset).unwrap_or(Outcome::Done));
            }
            Request::ReadPixels { resource, layout, area, offset, mirror } => {
                match (mirror, layout) {
                    (Some(mirror), Some(_)) => self.backend.forget_mirror(mirror.head),
                    (Some(mirror), None) => {
                        if let Some(tiles) = self.read_tiles(mirror, Some((resource, area)), offset)
                        {
                            return Ok(tiles);
                        }
                    }
                    (None, _) => {}
                }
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
            Request::CreateFence { id, .. } => self.backend.create_fence(id)?,
            Request::CreateBlob { .. } | Request::ImportBlob { .. } => {
                return Err(RenderError::failed("only a Vulkan context can do that"));
            }
        }
        Ok(Outcome::Done)
    }

    /// Returns `None` if the head has no mirror.
    fn read_tiles(
        &mut self,
        read: MirrorRead,
        source: Option<(u32, Rect)>,
        offset: u64,
    ) -> Option<Outcome> {
        let room = self.readback.bytes(offset..offset + read.room()).unwrap_or_default();
        self.backend.read_tiles(read, source, room).map(Outcome::Tiles)
    }

    fn destroy_context(&mut self, context: u32) {
        self.backend.destroy_context(context);
        self.ledger.forget(context);
    }

    /// Destroys a context that the guest still has, and tells the device.
    fn end_context(&mut self, context: u32) {
        self.destroy_context(context);
        // If the device has gone, sending the request's answer fails too.
        let _ = self.events.queue(&Event::Ended(context));
    }

    /// Runs a command stream in pieces, so that a single stream cannot take all of
    /// the host's memory before its context is ended.
    fn submit(&mut self, context: u32, mut stream: &mut [u32]) -> Result<Outcome, RenderError> {
        if !self.ledger.has(context) {
            return Err(RenderError::Failed(format!("context {context} is lost")));
        }
        for length in piece_lengths(stream).map_err(RenderError::failed)? {
            let piece;
            (piece, stream) = stream.split_at_mut(length);
            if let Err(cause) = self.backend.submit(context, piece) {
                // virglrenderer never draws for such a context again, and does not say where it has stopped.
                self.end_context(context);
                return Err(RenderError::Failed(format!("context {context} has failed: {cause}")));
            }
            self.ledger.charge(context);
            self.enforce_limit();
            if !self.ledger.has(context) {
                return Ok(Outcome::OutOfMemory(format!(
                    "context {context} was ended for its memory"
                )));
            }
        }
        Ok(Outcome::Done)
    }

    /// Ends contexts until the process is within its limit. Returns whether it is.
    fn enforce_limit(&mut self) -> bool {
        self.make_room(0, |ledger| ledger.hoarder().or_else(|| ledger.grower()))
    }

    /// Ends the contexts that `choose` gives, until there is room for `bytes` more. Returns whether there is.
    fn make_room(&mut self, bytes: u64, choose: impl Fn(&Ledger) -> Option<u32>) -> bool {
        while self.ledger.exceeds(self.end_at.saturating_sub(bytes)) {
            let Some(context) = choose(&self.ledger) else { return false };
            warn!(
                "ended context {context}, which held {} MiB beside its resources: {OVER_LIMIT}",
                self.ledger.overhead(context) >> 20
            );
            self.end_context(context);
            self.ledger.trim();
        }
        true
    }
}

/// The context in which a request runs, and which is to blame if it crashes or hangs. `None` for one that runs
/// in whichever context has run last.
fn context_of(request: &Request) -> Option<u32> {
    use Request::*;
    match *request {
        Submit { context, .. } | Transfer { context, .. } => Some(context),
        AttachResource { .. }
        | DetachResource { .. }
        | DestroyResource { .. }
        | MapRegion { .. }
        | UnmapRegion { .. }
        | SetBacking { .. }
        | CreateFence { .. } => None,
        _ => Some(HOST_CONTEXT),
    }
}

/// Cuts a virgl stream into pieces of whole commands, after each of which the memory is measured. Returns
/// their lengths in words.
fn piece_lengths(stream: &[u32]) -> Result<Vec<usize>, CutShort> {
    let mut lengths = Vec::new();
    let mut start = 0;
    for packet in packets(stream)? {
        let end = packet.position + 1 + packet.body.len();
        let is_full = end - start >= STREAM_PIECE_WORDS;
        if is_full || packet.opcode == VIRGL_CCMD_CREATE_SUB_CTX || end == stream.len() {
            lengths.push(end - start);
            start = end;
        }
    }
    Ok(lengths)
}
