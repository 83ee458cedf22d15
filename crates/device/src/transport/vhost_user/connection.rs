//! Serving one VMM after another on a socket, for any device.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, OnceLock};
use std::{io, thread};

use log::{info, warn};
use vhost::vhost_user::message::{
    FrontendReq, VhostTransferStateDirection, VhostTransferStatePhase, VhostUserProtocolFeatures,
    VhostUserShMemConfig, VhostUserVirtioFeatures,
};
use vhost::vhost_user::{Error as VhostError, GpuBackend, Listener};
use vhost_user_backend::{Error as DaemonError, VhostUserBackend, VhostUserDaemon};
use vm_memory::GuestMemoryMmap;
use vmm_sys_util::epoll::EventSet;
use vmm_sys_util::event::{
    EventConsumer, EventFlag, EventNotifier, new_event_consumer_and_notifier,
};

use super::checks::Checker;
use super::relay::{Message, Relays, relay};
use super::state::StateTransfer;
use super::vring::{MemoryTable, Vring};
use crate::gpu::Gpu;
use crate::limits::MAX_QUEUE_SIZE;
use crate::transport::pause_after_failed_accept;
use crate::virtio::Ring;

/// Where a VMM comes from.
pub enum VmmSource {
    /// Any number of VMMs, one at a time.
    Listener(UnixListener),
    /// One VMM, as libvirt arranges it.
    Connected(UnixStream),
}

/// A virtio device with `N` queues, as vhost-user drives it. Only `drain` may wait.
pub trait Device<const N: usize>: Send + Sync + 'static {
    fn name(&self) -> &'static str;
    fn features(&self) -> u64;
    fn read_config(&self, offset: u32, size: u32) -> Vec<u8>;
    fn write_config(&self, _offset: u32, _bytes: &[u8]) {}

    /// Whether it takes the channel for requests to the VMM, in `on_message`. The crate closes its own copy,
    /// which QEMU reports as an error.
    fn makes_requests(&self) -> bool {
        false
    }
    fn has_shared_memory(&self) -> bool {
        false
    }
    /// Asked for only by a VMM that will provide it.
    fn shared_memory(&self) -> VhostUserShMemConfig {
        VhostUserShMemConfig::default()
    }

    /// The GPU, if its state may be saved.
    fn savable(&self) -> Option<Arc<Gpu>> {
        None
    }

    fn connected(&self) -> io::Result<()> {
        Ok(())
    }
    /// Sees each of the VMM's messages before it takes effect.
    fn on_message(&self, _message: &Message) {}
    /// May keep the descriptor of a queue's kicks, and so spare each kick the way through the
    /// crate's thread. It then leaves another in its place.
    fn divert_kicks(&self, _queue: usize, _eventfd: &mut OwnedFd) -> io::Result<()> {
        Ok(())
    }
    fn set_driver_features(&self, _features: u64) {}
    /// Called once in a connection, when the first ring starts.
    fn attach(&self, rings: [Arc<dyn Ring>; N]);
    /// A ring has been kicked, or the rings or the memory table have changed.
    fn wake(&self);
    /// Finishes the requests that were taken from a ring.
    fn drain(&self, _queue: usize) {}
    fn disconnected(&self);
}

/// Returns when no further VMM can come.
pub fn serve<const N: usize, D: Device<N>>(
    source: VmmSource,
    device: &Arc<D>,
    relays: &Relays,
) -> io::Result<()> {
    match source {
        VmmSource::Connected(stream) => serve_one(&stream, device, relays),
        VmmSource::Listener(listener) => loop {
            match listener.accept() {
                Ok((vmm, _)) => {
                    serve_one(&vmm, device, relays).unwrap_or_else(|error| warn!("{error}"))
                }
                Err(error) => pause_after_failed_accept(&error),
            }
        },
    }
}

fn serve_one<const N: usize, D: Device<N>>(
    vmm: &UnixStream,
    device: &Arc<D>,
    relays: &Relays,
) -> io::Result<()> {
    info!("a VMM has connected to the {}", device.name());
    device.connected()?;
    let backend = Arc::new(Backend {
        device: device.clone(),
        vrings: OnceLock::new(),
        transfer: StateTransfer::default(),
    });
    let outcome = run_daemon(vmm, &backend, relays);
    backend.begin_epoch();
    device.disconnected();
    outcome.map_err(|error| {
        io::Error::other(format!("dropped the VMM from the {}: {error}", device.name()))
    })?;
    info!("the VMM has disconnected from the {}", device.name());
    Ok(())
}

fn run_daemon<const N: usize, D: Device<N>>(
    vmm: &UnixStream,
    backend: &Arc<Backend<N, D>>,
    relays: &Relays,
) -> io::Result<()> {
    let failed = |error: DaemonError| io::Error::other(error.to_string());
    vmm.set_nonblocking(false)?;
    let memory = MemoryTable::new(GuestMemoryMmap::new());
    let mut daemon =
        VhostUserDaemon::new("vhost-user".into(), backend.clone(), memory).map_err(failed)?;
    let (listener, inner) = relays.sockets()?;
    daemon.start(&mut Listener::from(listener)).map_err(failed)?;
    thread::scope(|scope| {
        thread::Builder::new()
            .name("relay".into())
            .spawn_scoped(scope, || relay(&inner, vmm, |_| Ok(())))?;
        let mut checker = Checker::default();
        relay(vmm, &inner, |message| {
            checker.check(message, backend.features())?;
            backend.device.on_message(message);
            match (FrontendReq::try_from(message.request), message.number(), &mut *message.fds) {
                (Ok(FrontendReq::SET_VRING_KICK), Some(queue), [eventfd]) if queue < N as u64 => {
                    backend.device.divert_kicks(queue as usize, eventfd)
                }
                _ => Ok(()),
            }
        })
    })?;
    match daemon.wait() {
        Err(DaemonError::HandleRequest(VhostError::Disconnected | VhostError::PartialMessage)) => {
            Ok(())
        }
        outcome => outcome.map_err(failed),
    }
}

struct Backend<const N: usize, D> {
    device: Arc<D>,
    vrings: OnceLock<[Vring; N]>,
    transfer: StateTransfer,
}

impl<const N: usize, D> Backend<N, D> {
    fn begin_epoch(&self) {
        self.vrings.get().into_iter().flatten().for_each(Vring::begin_epoch);
    }
}

impl<const N: usize, D: Device<N>> VhostUserBackend for Backend<N, D> {
    type Bitmap = ();
    type Vring = Vring;

    fn num_queues(&self) -> usize {
        N
    }

    fn max_queue_size(&self) -> usize {
        MAX_QUEUE_SIZE.into()
    }

    fn features(&self) -> u64 {
        self.device.features() | VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits()
    }

    fn acked_features(&self, features: u64) {
        self.device.set_driver_features(features);
    }

    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        let mut features = VhostUserProtocolFeatures::MQ
            | VhostUserProtocolFeatures::CONFIG
            | VhostUserProtocolFeatures::RESET_DEVICE
            | VhostUserProtocolFeatures::CONFIGURE_MEM_SLOTS;
        features.set(VhostUserProtocolFeatures::BACKEND_REQ, self.device.makes_requests());
        features.set(VhostUserProtocolFeatures::SHMEM, self.device.has_shared_memory());
        features.set(VhostUserProtocolFeatures::DEVICE_STATE, self.device.savable().is_some());
        features
    }

    fn set_device_state_fd(
        &self,
        direction: VhostTransferStateDirection,
        _: VhostTransferStatePhase,
        file: File,
    ) -> io::Result<Option<File>> {
        let gpu = self.device.savable().ok_or(io::ErrorKind::Unsupported)?;
        self.transfer.start(gpu, direction, file).map(|()| None)
    }

    fn check_device_state(&self) -> io::Result<()> {
        self.transfer.finish()
    }

    fn get_shmem_config(&self) -> io::Result<VhostUserShMemConfig> {
        Ok(self.device.shared_memory())
    }

    fn reset_device(&self) {
        self.begin_epoch();
        self.device.set_driver_features(0);
        // The guest may reuse its memory as soon as we answer.
        self.device.drain(0);
    }

    /// The rings have been told already.
    fn set_event_idx(&self, _enabled: bool) {}

    fn get_config(&self, offset: u32, size: u32) -> Vec<u8> {
        self.device.read_config(offset, size)
    }

    fn set_config(&self, offset: u32, bytes: &[u8]) -> io::Result<()> {
        self.device.write_config(offset, bytes);
        Ok(())
    }

    fn update_memory(&self, _memory: MemoryTable) -> io::Result<()> {
        self.device.wake();
        Ok(())
    }

    /// The device has taken its own copy in `on_message`, which, unlike this one, it can shut down.
    fn set_gpu_socket(&self, _socket: GpuBackend) -> io::Result<()> {
        Ok(())
    }

    fn exit_event(&self, _thread: usize) -> Option<(EventConsumer, EventNotifier)> {
        new_event_consumer_and_notifier(EventFlag::NONBLOCK | EventFlag::CLOEXEC).ok()
    }

    fn stop_vring(&self, queue: u32) -> io::Result<()> {
        if let Some(vrings) = self.vrings.get() {
            vrings[queue as usize].drain(|| self.device.drain(queue as usize));
        }
        Ok(())
    }

    fn handle_event(
        &self,
        _queue: u16,
        _events: EventSet,
        vrings: &[Vring],
        _thread: usize,
    ) -> io::Result<()> {
        if self.vrings.get().is_none() {
            let vrings =
                self.vrings.get_or_init(|| std::array::from_fn(|index| vrings[index].clone()));
            self.device.attach(vrings.clone().map(|vring| Arc::new(vring) as _));
        }
        self.device.wake();
        Ok(())
    }
}
