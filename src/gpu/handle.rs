//! The device as other threads see it. Nothing here waits for the gpu thread without a deadline.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Instant;

use log::warn;
use serde::{Deserialize, Serialize};

use super::aperture::Aperture;
use super::device::Device;
use super::events::{DISPLAY_EVENT, DisplayEvent};
use super::fences::Fences;
use super::state::{State, StateError};
use super::worker::{Bell, Event, Worker};
use super::{FEATURE_BLOB, FEATURE_CONTEXT_INIT, FEATURE_EDID, FEATURE_VIRGL};
use crate::display::{Hub, Monitors, ResizeError, Size};
use crate::limits::{CAPTURE_DEADLINE, DRAIN_DEADLINE, MAX_HEADS};
use crate::render::{self, RenderOptions, RendererInfo};
use crate::sync::{Supervisor, lock};
use crate::virtio::{RING_FEATURES, Ring, config_range};

pub struct GpuOptions {
    pub max_memory: u64,
    pub monitors: Monitors,
    /// The VMM may save and restore the device.
    pub snapshots: bool,
}

/// The VMM's own window, where it has one.
pub trait Window: Send + Sync {
    /// Has its sizes put into the [`Monitors`], and then the device woken.
    fn ask_sizes(&self);
    fn is_asking(&self) -> bool;
}

/// The first three are current amounts. The integers after them count from the start of the process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    pub resources: usize,
    pub contexts: usize,
    pub memory_bytes: u64,
    pub commands: u64,
    pub errors: u64,
    pub flushes: u64,
    pub captures: u64,
    pub transfer_bytes: u64,
    pub resets: u64,
    /// How long the renderer has had work and made no progress.
    pub stalled_seconds: f64,
    /// The size of what each head shows, captured or not.
    #[serde(skip)]
    pub pictures: [Option<Size>; MAX_HEADS],
}

pub struct Gpu {
    pub hub: Arc<Hub>,
    pub monitors: Arc<Monitors>,
    pub renderer: RendererInfo,
    pub max_memory: u64,
    pub snapshots: bool,
    pub(super) bell: Arc<Bell>,
    pub(super) fences: Arc<Fences>,
    pub(super) window: Mutex<Option<Arc<dyn Window>>>,
    pub(super) stats: Mutex<Stats>,
    /// When the gpu thread began its current round.
    pub(super) busy_since: Mutex<Option<Instant>>,
    events: mpsc::Sender<Event>,
    display_event: Mutex<DisplayEvent>,
    capsets: u32,
    has_aperture: AtomicBool,
    driver_features: AtomicU64,
}

impl Gpu {
    /// Starts the gpu thread, and waits until its renderer is ready.
    pub fn start(
        options: GpuOptions,
        renderer: RenderOptions,
        supervisor: &Supervisor,
    ) -> io::Result<Arc<Self>> {
        let (started, outcome) = mpsc::channel();
        supervisor.spawn("gpu", move || match Self::build(options, &renderer) {
            Ok((gpu, worker)) => {
                let _ = started.send(Ok(gpu));
                worker.run()
            }
            Err(error) => started.send(Err(error)).map_err(|_| io::ErrorKind::BrokenPipe.into()),
        })?;
        outcome.recv().map_err(|_| io::Error::other("the renderer failed while starting"))?
    }

    fn build(options: GpuOptions, renderer: &RenderOptions) -> io::Result<(Arc<Self>, Worker)> {
        let bell = Arc::new(Bell::new()?);
        let fences = Arc::new(Fences::default());
        let on_fence = {
            let (bell, fences) = (bell.clone(), fences.clone());
            move |timeline, id| {
                fences.pass(timeline, id);
                bell.ring();
            }
        };
        let (renderer, info) = render::start(renderer, Box::new(on_fence))
            .map_err(|cause| io::Error::other(format!("cannot render 3D: {cause}")))?;
        let hub_bell = bell.clone();
        let (events, inbox) = mpsc::channel();
        let gpu = Arc::new(Self {
            hub: Hub::new(move || hub_bell.ring()),
            monitors: Arc::new(options.monitors),
            renderer: info,
            max_memory: options.max_memory,
            bell,
            fences,
            has_aperture: AtomicBool::new(false),
            window: Mutex::default(),
            stats: Mutex::default(),
            busy_since: Mutex::default(),
            snapshots: options.snapshots,
            events,
            display_event: Mutex::default(),
            capsets: renderer.as_ref().map_or(0, |renderer| renderer.capsets().len() as u32),
            driver_features: AtomicU64::new(0),
        });
        let device = Device::new(
            renderer,
            gpu.max_memory,
            gpu.hub.clone(),
            gpu.monitors.clone(),
            gpu.fences.clone(),
        );
        Ok((gpu.clone(), Worker::new(gpu, device, inbox)))
    }

    pub fn stats(&self) -> Stats {
        let since = [*lock(&self.busy_since), *lock(&self.bell.rung), self.fences.waiting_since()]
            .into_iter()
            .flatten()
            .min();
        Stats {
            stalled_seconds: since.map_or(0.0, |since| since.elapsed().as_secs_f64()),
            ..lock(&self.stats).clone()
        }
    }

    pub fn offered_features(&self) -> u64 {
        let three_d = if self.capsets > 0 { FEATURE_VIRGL | FEATURE_CONTEXT_INIT } else { 0 };
        RING_FEATURES | FEATURE_EDID | FEATURE_BLOB | three_d
    }

    pub fn driver_features(&self) -> u64 {
        self.driver_features.load(SeqCst)
    }

    pub fn set_driver_features(&self, features: u64) {
        self.driver_features.store(features, SeqCst);
    }

    pub fn read_config(&self, offset: u32, size: u32) -> Vec<u8> {
        let hides_venus = self.renderer.vulkan.device.is_some() && !self.offers_vulkan();
        let capsets = self.capsets - u32::from(hides_venus);
        let config = [lock(&self.display_event).bits(), 0, self.monitors.count() as u32, capsets];
        config_range(bytemuck::cast_slice(&config), offset, size)
    }

    /// Returns whether the transport must now raise a config interrupt.
    #[must_use]
    pub fn write_config(&self, offset: u32, bytes: &[u8]) -> bool {
        const EVENTS_CLEAR: u32 = 4;
        let cleared = EVENTS_CLEAR.checked_sub(offset).and_then(|index| bytes.get(index as usize));
        cleared.is_some_and(|&bits| u32::from(bits) & DISPLAY_EVENT != 0)
            && lock(&self.display_event).acknowledge()
    }

    /// Changes the preferred mode of a head. Returns whether the transport must now raise a config
    /// interrupt.
    pub fn set_mode(&self, head: usize, size: Size) -> Result<bool, ResizeError> {
        if !size.is_mode() {
            return Err(ResizeError::Size);
        }
        let is_change = self.monitors.set_mode(head, size);
        if is_change {
            lock(&self.display_event).raise();
        }
        Ok(is_change)
    }

    pub fn set_window(&self, window: Option<Arc<dyn Window>>) {
        *lock(&self.window) = window;
    }

    /// Venus needs host-visible memory, so a guest hears of it only after this.
    pub fn set_aperture(&self, aperture: Arc<dyn Aperture>) {
        self.has_aperture.store(true, SeqCst);
        self.send(Event::Aperture(aperture));
    }

    pub fn offers_vulkan(&self) -> bool {
        self.renderer.vulkan.device.is_some() && self.has_aperture.load(SeqCst)
    }

    pub fn attach(&self, control: Arc<dyn Ring>, cursor: Arc<dyn Ring>) {
        self.send(Event::Attach { control, cursor });
    }

    /// Resets the device and lets go of the rings and the guest's memory.
    pub fn detach(&self) {
        self.set_driver_features(0);
        self.has_aperture.store(false, SeqCst);
        self.send(Event::Detach);
    }

    /// Has the device look at its rings, their epochs and the memory table.
    pub fn wake(&self) {
        self.bell.ring();
    }

    /// Waits until a queue (0 for control, 1 for cursor) owes no reply.
    pub fn drain(&self, queue: usize) {
        let (done, settled) = mpsc::channel();
        self.send(Event::Drain { queue, done });
        if settled.recv_timeout(DRAIN_DEADLINE) == Err(mpsc::RecvTimeoutError::Timeout) {
            warn!(
                "the renderer is still busy after {DRAIN_DEADLINE:?}; its replies will follow when the VM resumes"
            );
        }
    }

    /// The rings must be stopped.
    pub fn save(&self) -> Result<Vec<u8>, StateError> {
        self.ask(Event::Save).map(|state| state.encode())
    }

    /// Replaces all of the device's state, or on failure leaves it empty. The rings must be stopped.
    pub fn restore(&self, bytes: &[u8]) -> Result<(), StateError> {
        let state = State::decode(bytes)?;
        self.ask(|answer| Event::Restore(state, answer))
    }

    fn ask<T>(
        &self,
        event: impl FnOnce(mpsc::Sender<Result<T, StateError>>) -> Event,
    ) -> Result<T, StateError> {
        let (answer, answered) = mpsc::channel();
        self.send(event(answer));
        answered.recv_timeout(CAPTURE_DEADLINE).unwrap_or(Err(StateError::Busy))
    }

    fn send(&self, event: Event) {
        // If the gpu thread is gone, the supervisor is already ending the process.
        let _ = self.events.send(event);
        self.bell.ring();
    }
}
