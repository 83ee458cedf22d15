//! The device's state. `commands` and `blobs` say what the guest does to it, and `outcomes` what the renderer does.

mod blobs;
mod commands;
mod outcomes;
mod saving;

use std::sync::Arc;
use std::time::Instant;

use virtgpud_control::{RendererInfo, Stats};
use virtgpud_ipc::renderer::MoveRequest;
use virtgpud_memory::Memory;
use virtgpud_screen::Size;
use virtgpud_screen::limits::MAX_HEADS;

use self::blobs::PendingMap;
use super::aperture::{Aperture, Mappings};
use super::blob_file::BlobFile;
use super::contexts::Contexts;
use super::head::Sources;
use super::renderer::Renderer;
use super::resources::Resources;
use super::scanouts::Scanouts;
use crate::display::{Hub, Monitors};
use crate::limits::{MAX_OWED_FLUSHES, STALE_AFTER};

/// All that the guest has made in the device. Only the gpu thread touches it.
pub struct Device {
    renderer: Renderer,
    resources: Resources,
    contexts: Contexts,
    scanouts: Scanouts,
    hub: Arc<Hub>,
    monitors: Arc<Monitors>,
    mappings: Mappings,
    pending_map: Option<PendingMap>,
    blob_file: BlobFile,
    flushes: u64,
    transfer_bytes: u64,
    gpu_resets: u64,
}

impl Device {
    pub fn new(
        renderer: Renderer,
        max_memory: u64,
        blob_file: BlobFile,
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
            blob_file,
            flushes: 0,
            transfer_bytes: 0,
            gpu_resets: 0,
        }
    }

    /// Runs `action` on the scanouts, together with the places that they get their pixels from.
    fn with_scanouts<T>(&mut self, action: impl FnOnce(&mut Scanouts, &mut Sources) -> T) -> T {
        let mut sources = Sources { resources: &mut self.resources, renderer: &mut self.renderer };
        action(&mut self.scanouts, &mut sources)
    }

    pub fn renderer(&self) -> &Renderer {
        &self.renderer
    }

    /// What a replacement of the renderer has said of itself. It is returned only once.
    pub fn take_renderer_info(&mut self) -> Option<RendererInfo> {
        self.renderer.take_info()
    }

    /// Begins to move the guest's 3D to another renderer.
    pub fn begin_move(&mut self, request: MoveRequest) {
        self.renderer.begin_move(request, self.mappings.aperture.is_some());
    }

    /// Sends the supervisor what has come up since the last call.
    pub fn send_orders(&mut self) {
        self.renderer.send_orders();
    }

    /// Follows the VMM's memory table.
    pub fn set_memory(&mut self, memory: Memory) {
        self.resources.set_memory(memory, &mut self.renderer);
        // No command has made those requests, so the next reply must not wait for them.
        self.renderer.take_awaited();
    }

    pub fn set_aperture(&mut self, aperture: Option<Arc<dyn Aperture>>) {
        self.mappings.aperture = aperture;
    }

    /// Whether the device can take another command. Until it can, commands must wait in their ring.
    pub fn has_room(&self) -> bool {
        // Commands wait while a tap is owed a flush. Only behind a stuck renderer may such flushes
        // pile up, so that 2D goes on.
        let max_owed = if self.renderer.stalled() < STALE_AFTER { 1 } else { MAX_OWED_FLUSHES };
        self.hub.taps().have_room()
            && self.scanouts.flushes_owed_to_taps() < max_owed
            && !self.renderer.is_full()
    }

    /// Drops all that the guest has made. The last frames stay until their heads go dark.
    pub fn reset(&mut self) {
        self.pending_map = None;
        self.mappings.clear();
        self.with_scanouts(|scanouts, sources| scanouts.reset(sources));
        self.contexts = Contexts::default();
        self.resources.clear();
        self.renderer.reset();
        self.blob_file.release_all(&self.renderer);
        self.with_scanouts(|scanouts, sources| scanouts.lose_renderer(sources));
    }

    /// Sends the renderer what the commands so far have asked of it.
    pub fn flush_requests(&mut self) {
        self.renderer.flush();
    }

    /// Captures what is due and checks on the renderer. Returns when to call again at the latest.
    pub fn refresh(&mut self) -> Option<Instant> {
        let now = Instant::now();
        let next_capture = self.with_scanouts(|scanouts, sources| scanouts.refresh(now, sources));
        let has_processes = self.contexts.has_running_process(&self.renderer);
        let next_check = self.renderer.before_wait(has_processes);
        [next_capture, next_check].into_iter().flatten().min()
    }

    /// The size of what each head shows, captured or not.
    pub fn pictures(&self) -> [Option<Size>; MAX_HEADS] {
        self.scanouts.pictures()
    }

    /// Fills in the device's part of the statistics.
    pub fn report(&self, stats: &mut Stats) {
        stats.resources = self.resources.count();
        stats.memory_bytes = self.resources.bytes();
        stats.shadow_bytes = self.renderer.shadow_bytes() as u64;
        stats.contexts = self.contexts.count();
        stats.flushes = self.flushes;
        stats.captures = self.scanouts.captures();
        stats.readback_bytes = self.scanouts.readback_bytes();
        stats.transfer_bytes = self.transfer_bytes;
        stats.gpu_resets = self.gpu_resets;
        stats.stalled_seconds = self.renderer.longest_stall().as_secs_f64();
    }
}
