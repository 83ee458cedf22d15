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

use super::child::{Backoff, Child};
use super::shader_cache;
use super::usage::{Meter, Usage};
use crate::limits::{FASTEST_GROWTH, MEMORY_POLL, RENDERER_BACKOFF};

pub struct Renderers<'a> {
    setup: Setup,
    pool: Pool,
    lease: Option<Leases>,
    /// The next one needs a new place.
    has_lost_gpu: bool,
    processes: &'a RefCell<Processes>,
    meter: &'a Meter,
    has_started: bool,
    child: Option<Child>,
    /// Why we have ended it, or could not start it.
    verdict: Option<String>,
    /// For the next one, which starts at `start_at`.
    link: Option<DeviceLink>,
    start_at: Instant,
    backoff: Backoff,
    /// When to look at its memory, while it is active.
    measure_at: Option<Instant>,
}

impl<'a> Renderers<'a> {
    pub fn new(
        setup: Setup,
        pool: Pool,
        lease: Option<Leases>,
        processes: &'a RefCell<Processes>,
        meter: &'a Meter,
    ) -> Self {
        let (start_at, backoff) = (Instant::now(), Backoff::new(Role::Renderer, RENDERER_BACKOFF));
        Self {
            setup,
            pool,
            lease,
            has_lost_gpu: false,
            processes,
            meter,
            has_started: false,
            child: None,
            verdict: None,
            link: None,
            start_at,
            backoff,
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

    /// If it fails, the device sees the link close, and orders another.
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
                self.processes.borrow_mut().renderer.pid = Some(self.child.insert(child).pid())
            }
            Err(cause) => self.verdict = Some(format!("did not start: {cause:#}")),
        }
    }

    /// The pool decides as it did at first. A VM that it sends to software stays there.
    async fn place_if_lost(&mut self) -> anyhow::Result<()> {
        if !self.has_lost_gpu {
            return Ok(());
        }
        self.lease = None;
        let pool = self.pool.clone();
        let (options, lease) = spawn_blocking(move || pool.place()).await??;
        self.setup.target = options.target.context("3D is off")?;
        (self.setup.reason, self.lease, self.has_lost_gpu) = (options.reason, lease, false);
        // A screen without Vulkan is better than none.
        if self.setup.vulkan == VulkanChoice::Needed {
            self.setup.vulkan = VulkanChoice::IfAvailable;
        }
        Ok(())
    }

    /// Some drivers go on without their GPU, and draw nothing.
    async fn check_gpu(&mut self) {
        if let Some(child) = &mut self.child
            && self.lease.take_if(|lease| lease.is_gone()).is_some()
        {
            (self.has_lost_gpu, self.verdict) = (true, Some("has lost its GPU".into()));
            child.end().await;
        }
    }

    async fn replace(&mut self, link: DeviceLink, reason: Reason) {
        let (mut child, verdict) = (self.child.take(), self.verdict.take());
        self.link = Some(link);
        self.meter.follow(None);
        let ending = match &mut child {
            Some(child) => child.end().await,
            None => "did not start".into(),
        };
        // On a file system that copies on write, even reserved room can be missing.
        if child.as_mut().is_some_and(|child| child.has_died_of(libc::SIGBUS)) {
            self.setup.cache = None;
        }
        let status = &mut self.processes.borrow_mut().renderer;
        let cause = match reason {
            Reason::Fresh => return status.pid = None,
            Reason::Gone => verdict.unwrap_or(ending),
            Reason::Hung(time) => format!("made no progress for {time:?}"),
            Reason::Failed(cause) => format!("failed: {cause}"),
        };
        self.has_lost_gpu |=
            self.lease.as_ref().is_some_and(|it| !self.has_started || it.is_gone());
        self.start_at = Instant::now() + self.backoff.after(child.as_ref(), cause, status);
    }

    /// The renderer ends its OpenGL contexts by itself. This is for Vulkan's, which are processes,
    /// and for growth in the middle of one command.
    async fn limit_memory(&mut self) {
        let (soft, hard) = [END_CONTEXT_PERCENT, END_RENDERER_PERCENT]
            .map(|it| self.setup.memory_limit(it))
            .into();
        let usage @ Usage { own, .. } = self.meter.read();
        let largest = usage.contexts.iter().max_by_key(|(_, bytes)| bytes);
        let contexts_hold_most = usage.total() - own > own;
        match (largest, &mut self.child) {
            (Some(&(pid, bytes)), _) if usage.total() > soft && contexts_hold_most => {
                warn!(
                    "ended a Vulkan context, which held {} MiB: the renderer holds too much for --max-memory",
                    bytes >> 20
                );
                let _ = Pid::from_raw(pid.cast_signed()).map(|pid| kill_process(pid, Signal::KILL));
            }
            (_, Some(child)) if usage.total() > hard => {
                self.verdict =
                    Some(format!("held {} MiB, too much for --max-memory", usage.total() >> 20));
                self.meter.follow(None);
                child.end().await;
            }
            _ => {}
        }
        let safe =
            Duration::from_secs_f64(hard.saturating_sub(usage.total()) as f64 / FASTEST_GROWTH);
        self.measure_at =
            Some(Instant::now() + safe.clamp(*MEMORY_POLL.start(), *MEMORY_POLL.end()));
    }
}
