//! Starting renderers as the device orders them, and ending those that outgrow their memory or
//! lose their GPU.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use anyhow::Context;
use log::warn;
use rustix::process::{Pid, Signal, kill_process};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use virtgpud_control::Processes;
use virtgpud_host::{Leases, Pool};
use virtgpud_ipc::limits::{END_CONTEXT_PERCENT, END_RENDERER_PERCENT};
use virtgpud_ipc::renderer::{DeviceLink, Order, Reason, Setup, VulkanChoice};
use virtgpud_ipc::{Endpoint, Role};

use super::child::Child;
use super::restart::Backoff;
use super::shader_cache;
use super::usage::MemoryMeter;
use crate::limits::{FASTEST_GROWTH, MEMORY_POLL, RENDERER_BACKOFF};

/// Starts one renderer after another, as the device asks for them.
pub struct Renderers<'a> {
    setup: Setup,
    pool: Pool,
    lease: Option<Leases>,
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
}

impl<'a> Renderers<'a> {
    pub fn new(
        setup: Setup,
        pool: Pool,
        lease: Option<Leases>,
        processes: &'a RefCell<Processes>,
        meter: &'a MemoryMeter,
    ) -> Self {
        Self {
            setup,
            pool,
            lease,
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
        }
    }

    /// Returns when the device wants no renderer any more.
    pub async fn run(mut self, device: Endpoint<(), Order>) -> io::Result<()> {
        let (_, mut orders) = device.split_async()?;
        loop {
            if let Some(link) = self.link.take_if(|_| self.start_at <= Instant::now()) {
                self.start(link).await;
            }
            tokio::select! {
                order = orders.receive() => match order {
                    Ok(Order::Start { link, reason }) => self.replace(link, reason).await,
                    Ok(Order::Started) => {
                        self.has_started = true;
                        self.meter.follow(self.child.as_ref().map(Child::pid));
                    }
                    Ok(Order::SetActive(is_active)) => self.measure_at = is_active.then(Instant::now),
                    Err(_) => break,
                },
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

    /// Starts a renderer. If that fails, the device sees the link close, and orders another.
    async fn start(&mut self, link: DeviceLink) {
        self.has_started = false;
        let placed = self.place_if_lost().await;
        let mut setup = self.setup.clone();
        if let Some(cache) = &setup.cache
            && let Err(cause) = shader_cache::reserve_index(cache.as_ref())
        {
            warn!(
                "compiled shaders are not kept, as {} cannot be written: {cause}",
                cache.display()
            );
            setup.cache = None;
        }
        match placed.and_then(|()| Child::start(Role::Renderer, (setup, link))) {
            Ok(child) => {
                self.processes.borrow_mut().renderer.pid = Some(child.pid());
                self.child = Some(child);
            }
            Err(cause) => self.end_cause = Some(format!("did not start: {cause:#}")),
        }
    }

    /// Leases another GPU after the loss of one. The pool decides as it did at first. A VM that it sends
    /// to software stays there.
    async fn place_if_lost(&mut self) -> anyhow::Result<()> {
        if !self.has_lost_gpu {
            return Ok(());
        }
        self.lease = None;
        let pool = self.pool.clone();
        let (options, lease) = spawn_blocking(move || pool.place()).await??;
        self.setup.target = options.target.context("3D is off")?;
        self.setup.reason = options.reason;
        self.lease = lease;
        self.has_lost_gpu = false;
        // A screen without Vulkan is better than none.
        if self.setup.apis.vulkan == VulkanChoice::Needed {
            self.setup.apis.vulkan = VulkanChoice::IfAvailable;
        }
        Ok(())
    }

    /// Ends a renderer whose GPU has gone. Some drivers go on without their GPU, and draw nothing.
    async fn check_gpu(&mut self) {
        if let Some(child) = &mut self.child
            && self.lease.take_if(|lease| lease.is_gone()).is_some()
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
            self.setup.cache = None;
        }
        let status = &mut self.processes.borrow_mut().renderer;
        let cause = match reason {
            Reason::Fresh => {
                status.pid = None;
                return;
            }
            Reason::Gone => end_cause.unwrap_or(ending),
            Reason::Crashed(signal) => format!("crashed with signal {signal}"),
            Reason::Hung(time) => format!("made no progress for {time:?}"),
            Reason::Failed(cause) => format!("failed: {cause}"),
        };
        // A GPU on which a renderer cannot even start counts as lost too.
        if let Some(lease) = &self.lease
            && (!self.has_started || lease.is_gone())
        {
            self.has_lost_gpu = true;
        }
        self.start_at = Instant::now() + self.backoff.record_failure(child.as_ref(), cause, status);
    }

    /// Ends the largest Vulkan context or the whole renderer if it holds too much, and schedules the
    /// next measurement.
    ///
    /// The renderer ends its OpenGL contexts by itself. This is for Vulkan's, which are processes,
    /// and for growth in the middle of one command.
    async fn limit_memory(&mut self) {
        let context_limit = self.setup.memory_limit(END_CONTEXT_PERCENT);
        let renderer_limit = self.setup.memory_limit(END_RENDERER_PERCENT);
        let usage = self.meter.read();
        let total = usage.total_bytes();
        let contexts_hold_most = usage.context_bytes() > usage.own_bytes;
        if total > context_limit
            && contexts_hold_most
            && let Some(largest) = usage.contexts.iter().max_by_key(|context| context.bytes)
        {
            warn!(
                "ended a Vulkan context, which held {} MiB: the renderer holds too much for --max-memory",
                largest.bytes >> 20
            );
            if let Some(pid) = Pid::from_raw(largest.pid.cast_signed()) {
                let _ = kill_process(pid, Signal::KILL);
            }
        } else if total > renderer_limit
            && let Some(child) = &mut self.child
        {
            self.end_cause = Some(format!("held {} MiB, too much for --max-memory", total >> 20));
            self.meter.follow(None);
            child.end().await;
        }
        let headroom = renderer_limit.saturating_sub(total);
        let time_to_limit = Duration::from_secs_f64(headroom as f64 / FASTEST_GROWTH);
        let pause = time_to_limit.clamp(*MEMORY_POLL.start(), *MEMORY_POLL.end());
        self.measure_at = Some(Instant::now() + pause);
    }
}
