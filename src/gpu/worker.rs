//! The gpu thread: it serves both queues, retires fences and paces captures.
//!
//! It lives as long as the process, because the renderer starts only once and is tied to it. It
//! waits for nothing but its own events and the renderer.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Instant;

use log::{info, trace, warn};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use super::aperture::Aperture;
use super::device::Device;
use super::handle::{Gpu, Stats, Window};
use super::lane::{Lane, Wait};
use super::reply::{Error, Reply, Result};
use super::request::{Body, Command, CursorCommand, Header};
use super::state::{State, StateError};
use crate::limits::{COMMAND_BATCH, WINDOW_DEADLINE};
use crate::sync::lock;
use crate::virtio::{Chain, Memory, ReplySlot, Ring};

const CONTROL: usize = 0;
const CURSOR: usize = 1;

pub enum Event {
    Attach {
        control: Arc<dyn Ring>,
        cursor: Arc<dyn Ring>,
    },
    Aperture(Arc<dyn Aperture>),
    Detach,
    Save(mpsc::Sender<Result<State, StateError>>),
    Restore(State, mpsc::Sender<Result<(), StateError>>),
    /// `done` is dropped once the queue owes nothing.
    Drain {
        queue: usize,
        done: mpsc::Sender<()>,
    },
}

/// Wakes the gpu thread, from any thread and without blocking.
pub struct Bell {
    event: OwnedFd,
    /// The first ring that has not been heard.
    pub rung: Mutex<Option<Instant>>,
}

impl Bell {
    pub fn new() -> io::Result<Self> {
        let event = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { event, rung: Mutex::default() })
    }

    pub fn ring(&self) {
        lock(&self.rung).get_or_insert_with(Instant::now);
        let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
    }
}

/// A command that is set aside until the VMM has answered. The control queue waits behind it.
struct Parked {
    slot: ReplySlot,
    header: Header,
    need: Need,
}

enum Need {
    /// A question about modes needs the size of the VMM's window.
    WindowSize { command: Command, window: Arc<dyn Window>, until: Instant },
    /// The device has asked for a blob to be mapped.
    Mapping { reply: Reply },
}

pub struct Worker {
    gpu: Arc<Gpu>,
    device: Device,
    inbox: mpsc::Receiver<Event>,
    /// Control and cursor, or none without a VMM.
    lanes: Vec<Lane>,
    /// The run of the driver that the device's state belongs to, if it has any.
    epoch: Option<u64>,
    /// The state was restored, and belongs to whichever run starts next.
    is_restored: bool,
    parked: Option<Parked>,
    drain: Option<(usize, mpsc::Sender<()>)>,
    stats: Stats,
}

impl Worker {
    pub fn new(gpu: Arc<Gpu>, device: Device, inbox: mpsc::Receiver<Event>) -> Self {
        let (lanes, stats) = (Vec::new(), Stats::default());
        Self {
            gpu,
            device,
            inbox,
            lanes,
            epoch: None,
            is_restored: false,
            parked: None,
            drain: None,
            stats,
        }
    }

    pub fn run(mut self) -> io::Result<()> {
        loop {
            *lock(&self.gpu.busy_since) = Some(Instant::now());
            *lock(&self.gpu.bell.rung) = None;
            while let Ok(event) = self.inbox.try_recv() {
                self.handle(event);
            }
            let has_more = !self.lanes.is_empty() && self.serve();
            // Replies go first, so that the guest carries on while its frame is captured.
            let refresh = self.device.refresh();
            self.publish_stats();
            let unpark = match self.parked {
                Some(Parked { need: Need::WindowSize { until, .. }, .. }) => Some(until),
                _ => None,
            };
            self.wait([has_more.then(Instant::now), refresh, unpark].into_iter().flatten().min())?;
        }
    }

    fn wait(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        let timeout = deadline
            .and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        let mut renderer = self.device.renderer();
        let mut fds = vec![PollFd::new(&self.gpu.bell.event, PollFlags::IN)];
        let renderer_fd = renderer.as_ref().and_then(|renderer| renderer.poll_fd());
        fds.extend(renderer_fd.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        *lock(&self.gpu.busy_since) = None;
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))?;
        if !fds[0].revents().is_empty() {
            rustix::io::read(&self.gpu.bell.event, &mut [0; 8])?;
        }
        if fds.get(1).is_some_and(|fd| !fd.revents().is_empty())
            && let Some(renderer) = &mut renderer
        {
            renderer.poll();
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Attach { control, cursor } => {
                self.lanes = vec![Lane::new(control), Lane::new(cursor)]
            }
            Event::Aperture(aperture) => self.device.set_aperture(Some(aperture)),
            Event::Detach => {
                self.reset();
                self.device.set_aperture(None);
                self.lanes.clear();
                self.device.set_memory(Memory::default());
            }
            Event::Save(answer) => drop(answer.send(self.device.save())),
            Event::Restore(state, answer) => {
                self.reset();
                self.is_restored = true;
                let outcome = self.device.restore(state);
                self.publish_stats();
                let _ = answer.send(outcome);
            }
            Event::Drain { queue, done } => {
                self.drain = (queue < self.lanes.len()).then_some((queue, done))
            }
        }
    }

    /// Does one round of work on the queues, and returns whether more may be waiting.
    fn serve(&mut self) -> bool {
        self.follow_transport();
        let has_more = self.serve_control() | self.serve_cursor();
        let was_full = self.lanes.iter().any(Lane::is_full);
        self.publish_stats();
        for lane in &mut self.lanes {
            lane.release(&self.gpu.fences);
        }
        self.drain.take_if(|(queue, _)| self.lanes[*queue].is_settled());
        has_more || (was_full && !self.lanes.iter().any(Lane::is_full))
    }

    /// Notices a reset or a new memory table.
    fn follow_transport(&mut self) {
        let queue = &self.lanes[CONTROL].queue;
        let memory = queue.memory();
        if self.is_restored && queue.is_running() {
            (self.epoch, self.is_restored) = (Some(queue.epoch()), false);
        }
        if self.epoch.is_some_and(|epoch| epoch != queue.epoch()) {
            info!("the guest has reset the device");
            self.reset();
        }
        self.device.set_memory(memory.unwrap_or_default());
    }

    fn reset(&mut self) {
        self.stats.resets += u64::from(self.epoch.take().is_some());
        self.parked = None;
        self.lanes.iter_mut().for_each(Lane::forget_stale);
        self.device.reset();
        crate::sys::trim_heap();
    }

    /// Finishes the parked command if it can.
    fn unpark(&mut self) {
        let Some(Parked { slot, header, need }) = self.parked.take() else { return };
        let outcome = match need {
            Need::WindowSize { command, window, until }
                if self.drain.is_some() || !window.is_asking() || until <= Instant::now() =>
            {
                self.device.execute(header.context, command)
            }
            Need::Mapping { reply } => match self.device.poll_mapping() {
                Some(outcome) => outcome.map(|()| reply),
                None => {
                    return self.parked =
                        Some(Parked { slot, header, need: Need::Mapping { reply } });
                }
            },
            need => return self.parked = Some(Parked { slot, header, need }),
        };
        self.finish(CONTROL, slot, &header, outcome);
    }

    fn serve_control(&mut self) -> bool {
        self.unpark();
        for _ in 0..COMMAND_BATCH {
            let must_wait = self.parked.is_some() || !self.gpu.hub.taps_have_room();
            let chain = if must_wait { None } else { self.lanes[CONTROL].pop() };
            let Some(chain) = chain else { return false };
            self.follow_transport();
            self.epoch = Some(chain.reply.epoch());
            let features = self.gpu.driver_features();
            let (header, command) =
                parse(&chain, |kind, body| Command::parse(kind, body, features));
            let slot = chain.reply;
            let need = match (self.ask_window(&command), command) {
                (Some(window), Ok(command)) => {
                    Need::WindowSize { command, window, until: Instant::now() + WINDOW_DEADLINE }
                }
                (_, command) => {
                    match command.and_then(|command| self.device.execute(header.context, command)) {
                        Ok(reply @ Reply::MapInfo { .. }) => Need::Mapping { reply },
                        outcome => {
                            self.finish(CONTROL, slot, &header, outcome);
                            continue;
                        }
                    }
                }
            };
            self.parked = Some(Parked { slot, header, need });
        }
        true
    }

    /// If the answer to `command` depends on the VMM's window, asks for its size and returns it.
    /// A window that still owes an earlier answer is not waited for again.
    fn ask_window(&self, command: &Result<Command>) -> Option<Arc<dyn Window>> {
        if !self.gpu.monitors.follows_window
            || !matches!(command, Ok(Command::GetDisplayInfo | Command::GetEdid { .. }))
        {
            return None;
        }
        let window = lock(&self.gpu.window).clone().filter(|window| !window.is_asking())?;
        window.ask_sizes();
        Some(window)
    }

    fn serve_cursor(&mut self) -> bool {
        let mut control_has_more = false;
        for _ in 0..COMMAND_BATCH {
            let Some(chain) = self.lanes[CURSOR].pop() else { return control_has_more };
            let (header, command) = parse(&chain, CursorCommand::parse);
            if command.as_ref().is_ok_and(|command| command.shape.is_some()) {
                // Windows does not wait for the transfer of a shape before it asks to show it.
                control_has_more = (0..4).all(|_| self.serve_control());
            }
            let outcome = command.and_then(|command| self.device.execute_cursor(command));
            self.finish(CURSOR, chain.reply, &header, outcome);
        }
        true
    }

    fn finish(&mut self, queue: usize, slot: ReplySlot, header: &Header, outcome: Result<Reply>) {
        self.stats.commands += 1;
        let reply = outcome.and_then(|reply| reply.encode(header, slot.capacity())).unwrap_or_else(
            |error| {
                self.stats.errors += 1;
                warn!("refused command {:#x} from the guest: {error}", header.kind);
                error.encode(header)
            },
        );
        let turn = header.timeline().filter(|_| queue == CONTROL);
        let fence = turn.and_then(|timeline| self.device.fence(timeline));
        self.lanes[queue].reply(slot, reply, Wait { turn, fence });
    }

    fn publish_stats(&mut self) {
        self.device.report(&mut self.stats);
        lock(&self.gpu.stats).clone_from(&self.stats);
    }
}

/// The header comes back even with an error, since the reply echoes its fence.
fn parse<T>(chain: &Chain, command: impl FnOnce(u32, Body) -> Result<T>) -> (Header, Result<T>) {
    let parsed = Header::parse(&chain.bytes);
    let header = parsed.as_ref().map(|(header, _)| *header).unwrap_or_default();
    trace!("{header:x?}");
    if !chain.intact {
        return (header, Err(Error::Unspecified("it is too long, or outside guest memory")));
    }
    (header, parsed.and_then(|(_, body)| command(header.kind, body)))
}
