//! The device's state. `commands` says what the guest does to it, and `news` what the renderer does.

mod commands;
mod news;

use std::sync::Arc;
use std::sync::mpsc::TryRecvError;
use std::time::Instant;

use virtgpud_control::{RendererInfo, Stats};
use virtgpud_memory::Memory;
use virtgpud_screen::Size;
use virtgpud_screen::limits::MAX_HEADS;

use super::aperture::{Answer, Aperture, Mappings};
use super::contexts::Contexts;
use super::error::{Error, Result};
use super::head::Sources;
use super::renderer::Renderer;
use super::resources::Resources;
use super::scanouts::Scanouts;
use super::state::{SavedState, StateError};
use crate::display::{Hub, Monitors};
use crate::limits::{MAX_OWED_FLUSHES, STALE_AFTER};

pub struct Device {
    renderer: Renderer,
    resources: Resources,
    contexts: Contexts,
    scanouts: Scanouts,
    hub: Arc<Hub>,
    monitors: Arc<Monitors>,
    mappings: Mappings,
    /// The blob that the VMM has been asked to map.
    pending_map: Option<(u32, Answer)>,
    flushes: u64,
    transfer_bytes: u64,
    gpu_resets: u64,
}

impl Device {
    pub fn new(
        renderer: Renderer,
        max_memory: u64,
        hub: Arc<Hub>,
        monitors: Arc<Monitors>,
    ) -> Self {
        Self {
            renderer,
            resources: Resources::new(max_memory),
            contexts: Contexts::default(),
            scanouts: Scanouts::new(hub.clone(), monitors.refresh_rate),
            hub,
            monitors,
            mappings: Mappings::default(),
            pending_map: None,
            flushes: 0,
            transfer_bytes: 0,
            gpu_resets: 0,
        }
    }

    fn split(&mut self) -> (&mut Scanouts, Sources<'_>) {
        (
            &mut self.scanouts,
            Sources { resources: &mut self.resources, renderer: &mut self.renderer },
        )
    }

    pub fn renderer(&self) -> &Renderer {
        &self.renderer
    }

    pub fn take_renderer_info(&mut self) -> Option<RendererInfo> {
        self.renderer.take_info()
    }

    pub fn set_memory(&mut self, memory: Memory) {
        self.resources.set_memory(memory, &mut self.renderer);
        // No command has made those requests, so the next reply must not wait for them.
        self.renderer.take_awaited();
    }

    pub fn set_aperture(&mut self, aperture: Option<Arc<dyn Aperture>>) {
        self.mappings.aperture = aperture;
    }

    /// While this is false, commands must wait in their ring.
    pub fn has_room(&self) -> bool {
        // A tap's flush is waited for. While the renderer is stuck, some may pile up, so that 2D goes on.
        let most_owed = if self.renderer.stalled() < STALE_AFTER { 1 } else { MAX_OWED_FLUSHES };
        self.hub.taps().have_room()
            && self.scanouts.flushes_owed_to_taps() < most_owed
            && !self.renderer.is_full()
    }

    /// How the last MAP_BLOB has ended, once the VMM has said so.
    pub fn poll_mapping(&mut self) -> Option<Result<()>> {
        let is_mapped = match self.pending_map.as_ref()?.1.try_recv() {
            Err(TryRecvError::Empty) => return None,
            answer => answer == Ok(true),
        };
        let (resource, _) = self.pending_map.take()?;
        if !is_mapped {
            self.mappings.forget(resource);
            return Some(Err(Error::Unspecified("the VMM did not map the blob")));
        }
        Some(Ok(()))
    }

    pub fn reset(&mut self) {
        self.pending_map = None;
        self.mappings.clear();
        let (scanouts, mut from) = self.split();
        scanouts.reset(&mut from);
        self.contexts = Contexts::default();
        self.resources.clear();
        self.renderer.reset();
        let (scanouts, mut from) = self.split();
        scanouts.lose_renderer(&mut from);
    }

    pub fn save(&self) -> Result<SavedState, StateError> {
        let resources = self
            .resources
            .save()
            .filter(|_| self.contexts.count() == 0)
            .ok_or(StateError::Not2d)?;
        let heads = self
            .monitors
            .modes()
            .into_iter()
            .enumerate()
            .map(|(head, mode)| self.scanouts.save(head, mode));
        Ok(SavedState { resources, heads: heads.collect() })
    }

    /// The device must be empty, and is so again after a failure.
    pub fn restore(
        &mut self,
        SavedState { resources, heads }: SavedState,
    ) -> Result<(), StateError> {
        if heads.len() != self.monitors.count() {
            return Err(StateError::Heads(heads.len()));
        }
        let modes: Vec<_> = heads
            .iter()
            .map(|head| head.mode.map(|[width, height]| Size::new(width, height)))
            .collect();
        if modes.iter().flatten().any(|mode| !mode.is_mode()) {
            return Err(StateError::Damaged);
        }
        let outcome = resources
            .into_iter()
            .try_for_each(|resource| self.resources.restore(resource))
            .and_then(|()| {
                (0..).zip(heads).try_for_each(|(head, saved)| {
                    let (scanouts, mut from) = self.split();
                    scanouts.restore(head, saved, &mut from)
                })
            });
        if let Err(error) = outcome {
            self.reset();
            self.scanouts.blank();
            return Err(error.into());
        }
        for (head, mode) in modes.into_iter().enumerate() {
            mode.map(|mode| self.monitors.set_mode(head, Some(mode)));
        }
        Ok(())
    }

    /// Sends the renderer what the commands so far have asked of it.
    pub fn flush_requests(&mut self) {
        self.renderer.flush();
    }

    /// Captures what is due, and returns when to call again.
    pub fn refresh(&mut self) -> Option<Instant> {
        let (scanouts, mut from) = self.split();
        let capture = scanouts.refresh(&mut from);
        capture
            .into_iter()
            .chain(self.renderer.before_wait(self.contexts.has_running_process()))
            .min()
    }

    pub fn pictures(&self) -> [Option<Size>; MAX_HEADS] {
        self.scanouts.pictures()
    }

    pub fn report(&self, stats: &mut Stats) {
        stats.resources = self.resources.count();
        stats.memory_bytes = self.resources.bytes();
        stats.contexts = self.contexts.count();
        stats.flushes = self.flushes;
        stats.captures = self.scanouts.captures();
        stats.transfer_bytes = self.transfer_bytes;
        stats.gpu_resets = self.gpu_resets;
        stats.stalled_seconds = self.renderer.stalled().as_secs_f64();
    }
}
