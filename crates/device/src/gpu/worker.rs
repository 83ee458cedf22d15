//! The gpu thread: it serves both queues, follows the renderer and paces captures.
//!
//! It blocks in one place only, where it waits for all of those at once.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use log::{info, trace, warn};
use rustix::event::{PollFd, PollFlags, Timespec};
use virtgpud_base::sync::VitalThreads;
use virtgpud_control::Stats;
use virtgpud_ipc::Endpoint;
use virtgpud_ipc::device::Options;
use virtgpud_ipc::renderer::{Order, RenderOptions};
use virtgpud_memory::Memory;

use super::device::Device;
use super::error::{Error, Result};
use super::handle::{Event, Gpu, Window};
use super::queue::CommandQueue;
use super::renderer::Renderer;
use super::reply::Reply;
use super::request::{Body, Command, CursorCommand, Header};
use crate::limits::{COMMAND_BATCH, MAX_BLOB_MAPPINGS, WINDOW_DEADLINE};
use crate::virtio::{Chain, ReplySlot};

const CONTROL: usize = 0;
const CURSOR: usize = 1;
/// The most batches of commands that run before a cursor's new shape: a full ring of 256.
const BATCHES_BEFORE_SHAPE: usize = 4;

/// Starts the gpu thread, and waits until its first renderer is ready.
pub fn start(
    options: Options,
    target: RenderOptions,
    supervisor: Endpoint<Order, ()>,
    threads: &VitalThreads,
) -> io::Result<Arc<Gpu>> {
    let (started, outcome) = mpsc::channel();
    threads.spawn("gpu", move || match Worker::new(options, target, supervisor) {
        Ok(worker) => {
            let _ = started.send(Ok(worker.gpu.clone()));
            worker.run()
        }
        Err(error) => started.send(Err(error)).map_err(|_| io::ErrorKind::BrokenPipe.into()),
    })?;
    outcome.recv().map_err(|_| io::Error::other("the gpu thread has failed while it started"))?
}

/// A command that is set aside.
struct Parked {
    slot: ReplySlot,
    header: Header,
    need: Need,
}

enum Need {
    /// A question about modes needs the size of the VMM's window.
    WindowSize { command: Command, window: Arc<dyn Window>, until: Instant },
    /// The renderer has yet to make the blob that the command is about.
    Blob { command: Command },
    /// The device has asked the VMM to map a blob.
    Mapping { reply: Reply },
}

struct Worker {
    gpu: Arc<Gpu>,
    device: Device,
    inbox: mpsc::Receiver<Event>,
    /// Control and cursor, or none without a VMM.
    queues: Vec<CommandQueue>,
    /// The run of the driver that the device's state belongs to, if it has any.
    epoch: Option<u64>,
    /// The state was restored, and belongs to whichever run starts next.
    is_restored: bool,
    /// The control queue waits behind it.
    parked: Option<Parked>,
    /// Linux asks to map each blob right after asking to make it. Other commands overtake these, so
    /// that a stuck renderer does not stop the whole queue.
    early_mappings: VecDeque<(ReplySlot, Header, Command)>,
    drain: Option<(usize, mpsc::Sender<()>)>,
    stats: Stats,
}

impl Worker {
    fn new(
        options: Options,
        target: RenderOptions,
        supervisor: Endpoint<Order, ()>,
    ) -> io::Result<Self> {
        let ((renderer, info), (events, inbox)) =
            (Renderer::start(&options, target, supervisor)?, mpsc::channel());
        let gpu = Arc::new(Gpu::new(options, info, renderer.capsets().counts(), events)?);
        Ok(Self {
            device: Device::new(
                renderer,
                gpu.max_memory(),
                gpu.hub().clone(),
                gpu.monitors().clone(),
            ),
            gpu,
            inbox,
            queues: Vec::new(),
            epoch: None,
            is_restored: false,
            parked: None,
            early_mappings: VecDeque::new(),
            drain: None,
            stats: Stats::default(),
        })
    }

    fn run(mut self) -> io::Result<()> {
        loop {
            while let Ok(event) = self.inbox.try_recv() {
                self.handle(event);
            }
            self.follow_renderer();
            let has_more = !self.queues.is_empty() && self.serve();
            // Replies go first, so that the guest carries on while its frame is captured.
            let had_room = self.device.has_room();
            let refresh = self.device.refresh();
            self.publish_stats();
            let again = (has_more || (!had_room && self.device.has_room())).then(Instant::now);
            let unpark = match self.parked {
                Some(Parked { need: Need::WindowSize { until, .. }, .. }) => Some(until),
                _ => None,
            };
            self.wait([again, refresh, unpark].into_iter().flatten().min())?;
        }
    }

    fn wait(&self, deadline: Option<Instant>) -> io::Result<()> {
        let timeout = deadline
            .and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        let mut fds = vec![PollFd::new(self.gpu.wakeup(), PollFlags::IN)];
        fds.extend(self.device.renderer().poll_fds());
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))?;
        if !fds[0].revents().is_empty() {
            self.gpu.wakeup().clear()?;
        }
        Ok(())
    }

    fn follow_renderer(&mut self) {
        self.device.follow_renderer(|ticket, error| {
            if let Some(header) =
                self.queues.iter_mut().find_map(|queue| queue.refuse(ticket, &error))
            {
                note_refusal(&mut self.stats, &header, &error);
            }
        });
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Attach { control, cursor } => {
                self.queues = vec![CommandQueue::new(control), CommandQueue::new(cursor)]
            }
            Event::Aperture(aperture) => self.device.set_aperture(Some(aperture)),
            Event::Detach => {
                self.reset();
                self.device.set_aperture(None);
                self.queues.clear();
                self.device.set_memory(Memory::default());
            }
            // A ring that runs belongs to a driver that has started since.
            Event::MachineReset if self.queues.iter().any(|queue| queue.ring.is_running()) => {}
            Event::MachineReset => self.reset(),
            Event::Save(answer) => drop(answer.send(self.device.save())),
            Event::Restore(state, answer) => {
                self.reset();
                self.is_restored = true;
                let outcome = self.device.restore(state);
                self.publish_stats();
                let _ = answer.send(outcome);
            }
            Event::Drain { queue, done } => {
                self.drain = (queue < self.queues.len()).then_some((queue, done))
            }
        }
    }

    /// Does one round of work on the queues, and returns whether more may be waiting.
    fn serve(&mut self) -> bool {
        self.follow_transport();
        let has_more = self.serve_control() | self.serve_cursor();
        self.device.flush_requests();
        let was_full = self.queues.iter().any(CommandQueue::is_full);
        self.publish_stats();
        for queue in &mut self.queues {
            queue.release(self.device.renderer());
        }
        let is_dying = self.device.renderer().is_dying();
        self.drain.take_if(|(queue, _)| self.queues[*queue].is_settled() && !is_dying);
        has_more || (was_full && !self.queues.iter().any(CommandQueue::is_full))
    }

    /// Notices a reset or a new memory table.
    fn follow_transport(&mut self) {
        let queue = &self.queues[CONTROL].ring;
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
        self.gpu.set_has_cursor_queue(false);
        self.parked = None;
        self.early_mappings.clear();
        self.queues.iter_mut().for_each(CommandQueue::forget_stale);
        self.device.reset();
        virtgpud_base::sys::trim_heap();
        virtgpud_screen::trim_tiles();
    }

    /// Goes on with the commands that were set aside, as far as it can.
    fn unpark(&mut self) {
        if let Some(Parked { slot, header, need }) = self.parked.take() {
            match need {
                Need::WindowSize { command, window, until }
                    if self.drain.is_some() || !window.is_asking() || until <= Instant::now() =>
                {
                    self.execute(slot, header, command)
                }
                Need::Blob { command } => self.execute(slot, header, command),
                Need::Mapping { reply } => match self.device.poll_mapping() {
                    Some(outcome) => self.finish(CONTROL, slot, header, outcome.map(|()| reply)),
                    None => {
                        self.parked = Some(Parked { slot, header, need: Need::Mapping { reply } })
                    }
                },
                need => self.parked = Some(Parked { slot, header, need }),
            }
        }
        while self.parked.is_none()
            && self
                .early_mappings
                .front()
                .is_some_and(|(.., command)| !self.device.lacks_blob(command))
            && let Some((slot, header, command)) = self.early_mappings.pop_front()
        {
            self.execute(slot, header, command);
        }
    }

    fn serve_control(&mut self) -> bool {
        self.unpark();
        for _ in 0..COMMAND_BATCH {
            let may_go_on = self.parked.is_none() && self.device.has_room();
            let Some(chain) = may_go_on.then(|| self.queues[CONTROL].pop()).flatten() else {
                return false;
            };
            self.follow_transport();
            self.epoch = Some(chain.reply.epoch());
            let features = self.gpu.driver_features();
            let (header, command) =
                parse(&chain, |kind, body| Command::parse(kind, body, features));
            let slot = chain.reply;
            match (self.ask_window(&command), command) {
                (_, Err(error)) => self.finish(CONTROL, slot, header, Err(error)),
                (Some(window), Ok(command)) => {
                    let need = Need::WindowSize {
                        command,
                        window,
                        until: Instant::now() + WINDOW_DEADLINE,
                    };
                    self.parked = Some(Parked { slot, header, need });
                }
                (None, Ok(command @ Command::MapBlob { .. }))
                    if self.device.lacks_blob(&command)
                        && !header.is_fenced()
                        && self.early_mappings.len() < MAX_BLOB_MAPPINGS =>
                {
                    self.early_mappings.push_back((slot, header, command))
                }
                (None, Ok(command)) => self.execute(slot, header, command),
            }
        }
        true
    }

    /// Runs a command of the control queue, or parks it.
    fn execute(&mut self, slot: ReplySlot, header: Header, command: Command) {
        if self.device.lacks_blob(&command) {
            return self.parked = Some(Parked { slot, header, need: Need::Blob { command } });
        }
        // The queue counts even once a pause has stopped it.
        if matches!(command, Command::SetScanout { .. }) && self.queues[CURSOR].ring.is_running() {
            self.gpu.set_has_cursor_queue(true);
        }
        match self.device.execute(header.context, command) {
            Ok(reply @ Reply::MapInfo { .. }) => {
                self.parked = Some(Parked { slot, header, need: Need::Mapping { reply } })
            }
            outcome => self.finish(CONTROL, slot, header, outcome),
        }
    }

    /// If the answer to `command` depends on the VMM's window, asks for its size and returns it.
    /// A window that still owes an earlier answer is not waited for again.
    fn ask_window(&self, command: &Result<Command>) -> Option<Arc<dyn Window>> {
        if !self.gpu.monitors().follows_window
            || !matches!(command, Ok(Command::GetDisplayInfo | Command::GetEdid { .. }))
        {
            return None;
        }
        let window = self.gpu.window().filter(|window| !window.is_asking())?;
        window.ask_sizes();
        Some(window)
    }

    fn serve_cursor(&mut self) -> bool {
        let mut control_has_more = false;
        for _ in 0..COMMAND_BATCH {
            let Some(chain) = self.queues[CURSOR].pop() else { return control_has_more };
            let (header, command) = parse(&chain, CursorCommand::parse);
            if command.as_ref().is_ok_and(|command| command.shape.is_some()) {
                // Windows does not wait for the transfer of a shape before it asks to show it.
                control_has_more = (0..BATCHES_BEFORE_SHAPE).all(|_| self.serve_control());
            }
            let outcome = command.and_then(|command| self.device.execute_cursor(command));
            self.finish(CURSOR, chain.reply, header, outcome);
        }
        true
    }

    fn finish(&mut self, queue: usize, slot: ReplySlot, header: Header, outcome: Result<Reply>) {
        self.stats.commands += 1;
        let reply = outcome
            .and_then(|reply| reply.encode(&header, slot.capacity()))
            .unwrap_or_else(|error| {
                note_refusal(&mut self.stats, &header, &error);
                error.encode(&header)
            });
        let wait = self.device.wait_of_reply(header.timeline().filter(|_| queue == CONTROL));
        self.queues[queue].reply(slot, header, reply, wait);
    }

    fn publish_stats(&mut self) {
        self.device.report(&mut self.stats);
        self.gpu.publish(&self.stats, self.device.pictures());
        if let Some(info) = self.device.take_renderer_info() {
            self.gpu.set_renderer(info);
        }
    }
}

fn note_refusal(stats: &mut Stats, header: &Header, error: &Error) {
    stats.errors += 1;
    warn!("refused command {:#x} from the guest: {error}", header.kind);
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
