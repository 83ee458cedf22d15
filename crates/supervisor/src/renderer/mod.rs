//! Starting renderers as the device orders them, and ending those that outgrow their memory or
//! lose their GPU. `placement` decides when a VM moves and where to, and `moving` runs the processes for that.

mod memory;
mod moving;
mod placement;
mod vulkan;

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;

use anyhow::Context;
use log::warn;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};
use virtgpud_control::Processes;
use virtgpud_host::Place;
use virtgpud_ipc::renderer::{DeviceLink, MoveRequest, Order, Reason, Setup};
use virtgpud_ipc::{Endpoint, Role};
use virtgpud_sandbox::SandboxStatus;

use self::moving::{Move, Successor};
use self::placement::Mover;
pub use self::placement::{Binding, RebindCall};
use super::child::Child;
use super::restart::Backoff;
use super::shader_cache;
use super::usage::MemoryMeter;
use crate::limits::RENDERER_BACKOFF;

/// What each renderer gets, wherever it runs.
pub struct RendererSettings {
    /// The folder for compiled shaders.
    pub cache: Option<PathBuf>,
    pub max_memory: u64,
    pub sandbox: SandboxStatus,
}

/// Starts one renderer after another, as the device asks for them.
pub struct Renderers<'a> {
    settings: RendererSettings,
    binding: &'a RefCell<Binding>,
    /// Notified at each change of `binding`.
    moved: &'a Notify,
    /// The pool must choose a GPU again for the next renderer.
    has_lost_gpu: bool,
    processes: &'a RefCell<Processes>,
    meter: &'a MemoryMeter,
    /// The device has reported that the current renderer works.
    has_started: bool,
    child: Option<Child>,
    /// Why we have ended the current renderer, or could not start it.
    end_cause: Option<String>,
    /// The next renderer's channel to the device. That renderer starts at `start_at`.
    link: Option<DeviceLink>,
    start_at: Instant,
    backoff: Backoff,
    /// When to measure the renderer's memory. `None` while it is idle.
    measure_at: Option<Instant>,
    successor: Option<Successor>,
    vulkan: Option<Child>,
}

impl<'a> Renderers<'a> {
    pub fn new(
        settings: RendererSettings,
        binding: &'a RefCell<Binding>,
        moved: &'a Notify,
        processes: &'a RefCell<Processes>,
        meter: &'a MemoryMeter,
    ) -> Self {
        Self {
            settings,
            binding,
            moved,
            has_lost_gpu: false,
            processes,
            meter,
            has_started: false,
            child: None,
            end_cause: None,
            link: None,
            start_at: Instant::now(),
            backoff: Backoff::new(Role::Renderer, RENDERER_BACKOFF),
            measure_at: None,
            successor: None,
            vulkan: None,
        }
    }

    /// Returns when the device wants no renderer any more.
    pub async fn run(
        self,
        device: Endpoint<MoveRequest, Order>,
        rebinds: mpsc::Receiver<RebindCall>,
    ) -> io::Result<()> {
        let (to_self, moves) = mpsc::channel(1);
        let mover = Mover::new(self.binding, to_self);
        tokio::select! {
            outcome = self.serve(device, moves) => outcome,
            never = mover.run(rebinds) => match never {},
        }
    }

    async fn serve(
        mut self,
        device: Endpoint<MoveRequest, Order>,
        mut moves: mpsc::Receiver<Move>,
    ) -> io::Result<()> {
        let (requests, mut orders) = device.split_async()?;
        loop {
            if let Some(link) = self.link.take_if(|_| self.start_at <= Instant::now()) {
                self.start(link).await;
            }
            tokio::select! {
                order = orders.receive() => match order {
                    Ok(order) => self.obey(order).await,
                    Err(_) => break,
                },
                Some(next) = moves.recv() => requests.post(&self.begin_move(next)),
                () = sleep_until(self.start_at), if self.link.is_some() => {}
                () = sleep_until(self.measure_at.unwrap_or(self.start_at)), if self.measure_at.is_some() => {
                    self.check_gpu().await;
                    self.limit_memory().await;
                }
            }
        }
        self.processes.borrow_mut().renderer.pid = None;
        Ok(())
    }

    async fn obey(&mut self, order: Order) {
        match order {
            Order::Start { link, reason } => self.replace(link, reason).await,
            Order::Started => {
                self.has_started = true;
                self.meter.follow(self.child.as_ref().map(MemoryMeter::baseline));
            }
            Order::SetActive(is_active) => self.measure_at = is_active.then(Instant::now),
            Order::StartVulkan(link) => self.start_vulkan(link),
            Order::EndVulkan(reason) => self.end_vulkan(reason).await,
            Order::StartSuccessor(link) => self.start_successor(link),
            Order::SuccessorStarted => self.successor.iter_mut().for_each(Successor::note_start),
            Order::MoveEnded(outcome) => self.end_move(outcome).await,
        }
    }

    /// Starts a renderer. If that fails, the device sees the link close, and orders another.
    async fn start(&mut self, link: DeviceLink) {
        self.has_started = false;
        let placed = self.place_if_lost().await;
        match placed.and_then(|()| self.spawn(&self.binding.borrow().place, link)) {
            Ok(child) => {
                self.processes.borrow_mut().renderer.pid = Some(child.pid());
                self.child = Some(child);
            }
            Err(cause) => self.end_cause = Some(format!("did not start: {cause:#}")),
        }
    }

    fn spawn(&self, place: &Place, link: DeviceLink) -> anyhow::Result<Child> {
        Child::start(Role::Renderer, (self.setup_for(place)?, link))
    }

    fn setup_for(&self, place: &Place) -> anyhow::Result<Setup> {
        let mut cache = self.settings.cache.clone();
        if let Some(folder) = &cache
            && let Err(cause) = shader_cache::reserve_index(folder)
        {
            warn!(
                "compiled shaders are not kept, as {} cannot be written: {cause}",
                folder.display()
            );
            cache = None;
        }
        let options = place.options.clone();
        Ok(Setup {
            target: options.target.context("3D is off")?,
            reason: options.reason,
            apis: options.apis,
            cache: cache.map(PathBuf::into_os_string),
            max_memory: self.settings.max_memory,
            sandbox: self.settings.sandbox.clone(),
        })
    }

    async fn place_if_lost(&mut self) -> anyhow::Result<()> {
        if self.has_lost_gpu {
            // The device hears of this by the end of its link.
            if let Some(vulkan) = &mut self.vulkan {
                vulkan.end().await;
            }
            placement::replace_lost_gpu(self.binding).await?;
            self.moved.notify_one();
            self.has_lost_gpu = false;
        }
        Ok(())
    }

    /// Ends a renderer whose GPU has gone. Some drivers go on without their GPU, and draw nothing.
    async fn check_gpu(&mut self) {
        if let Some(child) = &mut self.child
            && !self.has_lost_gpu
            && self.binding.borrow().place.is_gone()
        {
            self.has_lost_gpu = true;
            self.end_cause = Some("has lost its GPU".into());
            child.end().await;
        }
    }

    /// Ends the current renderer, and schedules the next.
    async fn replace(&mut self, link: DeviceLink, reason: Reason) {
        let mut child = self.child.take();
        let end_cause = self.end_cause.take();
        self.link = Some(link);
        self.meter.follow(None);
        let ending = match &mut child {
            Some(child) => child.end().await,
            None => "did not start".into(),
        };
        // SIGBUS suggests a full disk under the shader cache. On a file system that copies on write,
        // even reserved room can be missing.
        if matches!(reason, Reason::Crashed(libc::SIGBUS))
            || child.as_mut().is_some_and(|child| child.has_died_of(libc::SIGBUS))
        {
            self.settings.cache = None;
        }
        let status = &mut self.processes.borrow_mut().renderer;
        let Some(cause) = describe_failure(reason, end_cause.unwrap_or(ending)) else {
            status.pid = None;
            return;
        };
        // A GPU on which a renderer cannot even start counts as lost too.
        let place = &self.binding.borrow().place;
        if place.lease.is_some() && (!self.has_started || place.is_gone()) {
            self.has_lost_gpu = true;
        }
        self.start_at = Instant::now() + self.backoff.record_failure(child.as_ref(), cause, status);
    }
}

/// A renderer's failure, in words that follow its name. `ending` describes its exit. `None` if it has not failed.
fn describe_failure(reason: Reason, ending: String) -> Option<String> {
    Some(match reason {
        Reason::Fresh => return None,
        Reason::Gone => ending,
        Reason::Crashed(signal) => format!("crashed with signal {signal}"),
        Reason::Hung(time) => format!("made no progress for {time:?}"),
        Reason::Failed(cause) => format!("failed: {cause}"),
    })
}
