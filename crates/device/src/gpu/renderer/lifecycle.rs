//! Starting the first renderer, which decides whether the guest gets 3D, and replacing any that fails.

use std::io;
use std::time::Instant;

use log::warn;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use virtgpud_base::limits::KILL_DEADLINE;
use virtgpud_control::{RendererInfo, VulkanInfo, VulkanProblem};
use virtgpud_ipc::device::Options;
use virtgpud_ipc::renderer::{Capabilities, Event, Order, Reason, RenderOptions};
use virtgpud_ipc::{Receiver, Sender};

use super::{Connection, DyingProcess, History, Pipeline, Renderer};
use crate::gpu::capsets::{CapsetError, Capsets};
use crate::limits::RENDERER_START_DEADLINE;

/// Why the first renderer has not started.
#[derive(Debug, thiserror::Error)]
enum StartError {
    #[error("its driver has hung; see the kernel's log")]
    Hung,
    #[error("the renderer has ended while it started; reinstall or update the driver")]
    Ended,
    /// The renderer's own words.
    #[error("{0}")]
    Failed(String),
    #[error("the renderer's table of capsets is faulty: {0}")]
    Capsets(#[from] CapsetError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Renderer {
    /// Orders the first renderer, if `render_options` ask for one, and waits until it works. This is
    /// the only time that the device waits for a renderer.
    pub fn start(
        options: &Options,
        render_options: RenderOptions,
        orders: Sender<Order>,
    ) -> io::Result<(Self, RendererInfo)> {
        if render_options.target.is_none() {
            return Ok(Self::none(render_options.reason));
        }
        let mut renderer = Self {
            supervisor: Some(orders),
            timeout: options.renderer_timeout,
            max_memory: options.max_memory,
            ..Self::default()
        };
        match renderer.start_first() {
            Ok(info) => Ok((renderer, info)),
            Err(cause) if render_options.is_optional => {
                Ok(Self::none(format!("as 3D is unavailable: {cause}")))
            }
            Err(cause) => Err(io::Error::other(format!("cannot render 3D: {cause}"))),
        }
    }

    /// What a 2D device has for a renderer, and what `status` says of that.
    fn none(reason: String) -> (Self, RendererInfo) {
        let vulkan = VulkanInfo {
            device: None,
            problem: Some("3D is off".into()),
            code: Some(VulkanProblem::Off),
        };
        let info = RendererInfo {
            kind: "2d".into(),
            name: None,
            gpu: None,
            reason,
            vulkan,
            buffer_storage_problem: Some("3D is off".into()),
        };
        (Self::default(), info)
    }

    fn start_first(&mut self) -> Result<RendererInfo, StartError> {
        self.connect(Reason::Fresh)?;
        self.send_orders();
        let connection = self.current.connection.as_mut().ok_or(StartError::Ended)?;
        let Capabilities { info, capsets } = wait_for_start(connection)?;
        self.vulkan.is_available = info.vulkan.device.is_some();
        self.capsets = Capsets::new(capsets)?;
        self.note_start();
        Ok(info)
    }

    /// Replaces a used renderer, for the guest's next driver. Only a new process is sure to hold
    /// nothing of the last driver, and to have given all of its memory back.
    pub fn reset(&mut self) {
        self.capsets.forget_driver();
        self.reset_vulkan();
        self.fences.abandon(|_| true);
        if self.pipeline.is_used {
            self.interrupt_move("the guest has reset its GPU meanwhile");
            self.replace(Reason::Fresh);
            self.pipeline = Pipeline::default();
            self.regions.clear();
            self.history = History::default();
            self.last_done = self.last_ticket;
        }
    }

    /// Gives the current process up, and orders another.
    pub(super) fn replace(&mut self, reason: Reason) {
        let old = std::mem::take(&mut self.current);
        if self.pipeline.is_used
            && let Some(connection) = old.connection
        {
            self.dying = Some(DyingProcess::new(connection.events));
        }
        self.current.order_reason = Some(old.order_reason.unwrap_or(reason));
        self.receive();
    }

    /// Notices the end of the old renderer, and orders the new one if that is still to be done.
    pub(super) fn continue_replacement(&mut self) {
        self.dying.take_if(DyingProcess::is_over);
        if let Some(reason) = self.current.order_reason.take()
            && let Err(error) = self.connect(reason)
        {
            warn!("cannot order a new renderer yet: {error}");
            self.current.order_reason = Some(Reason::Gone);
        }
    }

    /// Whether a renderer that was given up may still touch guest memory.
    pub fn is_dying(&self) -> bool {
        self.dying.is_some() || self.vulkan.dying.is_some()
    }

    /// Opens a connection, and orders a renderer for its other end.
    fn connect(&mut self, reason: Reason) -> io::Result<()> {
        let (connection, link) = Connection::open()?;
        self.order(&Order::Start { link, reason });
        self.current.connection = Some(connection);
        Ok(())
    }

    /// Takes what a replacement says of itself. It may be on another GPU than the last.
    pub(super) fn adopt(&mut self, capabilities: Capabilities) {
        self.vulkan.is_available = capabilities.info.vulkan.device.is_some();
        self.capsets.follow_renderer(capabilities.capsets);
        self.new_info = Some(capabilities.info);
    }

    /// What the latest replacement has said of itself. It is returned only once.
    pub fn take_info(&mut self) -> Option<RendererInfo> {
        self.new_info.take()
    }

    pub(super) fn note_start(&mut self) {
        self.current.has_started = true;
        self.current.request_watchdog.note_progress();
        self.order(&Order::Started);
    }

    /// Queues an order for the supervisor.
    pub(super) fn order(&mut self, order: &Order) {
        if let Some(supervisor) = &mut self.supervisor {
            // If the supervisor is gone, this process is ending.
            let _ = supervisor.queue(order);
        }
    }

    /// Sends the queued orders. Those are too few and too small to fill the socket, so this does not block.
    pub fn send_orders(&mut self) {
        if let Some(supervisor) = &mut self.supervisor {
            let _ = supervisor.flush_blocking();
        }
    }
}

impl DyingProcess {
    pub(super) fn new(events: Receiver<Event>) -> Self {
        Self { events, deadline: Instant::now() + KILL_DEADLINE }
    }

    pub(super) fn poll_fd(&self) -> PollFd<'_> {
        PollFd::new(&self.events, PollFlags::IN)
    }

    /// Whether the process has ended, or has been waited for long enough. What it has sent is dropped.
    pub(super) fn is_over(&mut self) -> bool {
        if self.deadline <= Instant::now() {
            return true;
        }
        while let Ok(Some(_)) = self.events.buffered() {}
        self.events.fill().is_err()
    }
}

fn wait_for_start(connection: &mut Connection) -> Result<Capabilities, StartError> {
    let timeout = Timespec::try_from(RENDERER_START_DEADLINE).ok();
    loop {
        let ready = retry_on_intr(|| poll(&mut [connection.poll_fd()], timeout.as_ref()))
            .map_err(io::Error::from)?;
        if ready == 0 {
            return Err(StartError::Hung);
        }
        match connection.events.receive() {
            Ok(Some(Event::Started(capabilities))) => return Ok(capabilities),
            Ok(Some(Event::Failed(cause))) => return Err(StartError::Failed(cause)),
            Ok(_) => {}
            Err(_) => return Err(StartError::Ended),
        }
    }
}
