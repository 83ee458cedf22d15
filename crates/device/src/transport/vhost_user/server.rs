//! Serving a device to one VMM after another on a vhost-user socket.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use log::{info, warn};
use rustix::event::{EventfdFlags, eventfd};
use vhost::vhost_user::message::FrontendReq;
use vhost::vhost_user::{Error as VhostError, Listener};
use vhost_user_backend::{
    Error as DaemonError, VhostUserBackend, VhostUserDaemon, VhostUserHandlerError,
};
use vm_memory::GuestMemoryMmap;

use super::backend::Backend;
use super::checks::Checker;
use super::gpu::VhostUserGpu;
use super::message::Message;
use super::relay::{RelaySupply, relay};
use super::vring::MemoryTable;
use crate::transport::accept::pause_after_failed_accept;
use crate::virtio::{KickGuard, UNSHARED_MEMORY, VirtioDevice};

/// Where VMMs come from.
pub enum VmmSource {
    /// Any number of VMMs, one at a time.
    Listener(UnixListener),
    /// One VMM, as libvirt arranges it.
    Connected(UnixStream),
}

/// Serves one device over vhost-user.
pub struct Server {
    device: Arc<dyn VirtioDevice>,
    /// The protocol's extensions for the GPU, if `device` is the GPU.
    gpu: Option<Arc<VhostUserGpu>>,
    relays: RelaySupply,
}

impl Server {
    pub fn new(device: Arc<dyn VirtioDevice>, relays: RelaySupply) -> Self {
        Self { device, gpu: None, relays }
    }

    /// A server that also offers the GPU's extensions.
    pub fn for_gpu(gpu: Arc<VhostUserGpu>, relays: RelaySupply) -> Self {
        Self { device: gpu.device(), gpu: Some(gpu), relays }
    }

    /// Serves VMMs until no further one can come.
    pub fn serve(&self, source: VmmSource) -> io::Result<()> {
        let listener = match source {
            VmmSource::Connected(vmm) => return self.serve_one(&vmm),
            VmmSource::Listener(listener) => listener,
        };
        loop {
            match listener.accept() {
                Ok((vmm, _)) => self.serve_one(&vmm).unwrap_or_else(|error| warn!("{error}")),
                Err(error) => pause_after_failed_accept(&error),
            }
        }
    }

    fn serve_one(&self, vmm: &UnixStream) -> io::Result<()> {
        let name = self.device.name();
        info!("a VMM has connected to the {name}");
        let backend = Backend::connect(self.device.clone(), self.gpu.clone())?;
        let outcome = self.run_daemon(vmm, &backend);
        backend.disconnect();
        outcome.map_err(|error| {
            io::Error::other(format!("dropped the VMM from the {name}: {error}"))
        })?;
        info!("the VMM has disconnected from the {name}");
        Ok(())
    }

    /// Runs a daemon for `vmm`. When this returns, the daemon's threads have ended, so nothing
    /// calls `backend` any more.
    fn run_daemon(&self, vmm: &UnixStream, backend: &Arc<Backend>) -> io::Result<()> {
        vmm.set_nonblocking(false)?;
        let memory = MemoryTable::new(GuestMemoryMmap::new());
        let mut daemon =
            VhostUserDaemon::new("vhost-user".into(), backend.clone(), memory).map_err(explain)?;
        let (listener, to_daemon) = self.relays.sockets()?;
        daemon.start(&mut Listener::from(listener)).map_err(explain)?;

        let mut checker = Checker::new(backend.features());
        let mut kick_guards: Vec<_> = (0..self.device.num_queues()).map(|_| None).collect();
        let relayed = relay(vmm, &to_daemon, |message| {
            checker.check(message)?;
            if let Some(gpu) = &self.gpu {
                gpu.inspect(message);
            }
            self.divert_kicks(message, &mut kick_guards)
        });
        let served = match daemon.wait() {
            Err(DaemonError::HandleRequest(
                VhostError::Disconnected | VhostError::PartialMessage,
            )) => Ok(()),
            outcome => outcome.map_err(explain),
        };
        relayed.and(served)
    }

    /// If `message` brings a queue's kick eventfd, offers that to the device. If the device takes
    /// it, the daemon gets an idle eventfd in its place: it starts no ring without one.
    fn divert_kicks(
        &self,
        message: &mut Message,
        guards: &mut [Option<KickGuard>],
    ) -> io::Result<()> {
        if message.request() == Some(FrontendReq::SET_VRING_KICK)
            && let Some(queue) = message.payload_as_u64()
            && let Some(guard) = guards.get_mut(queue as usize)
            && let [kicks] = &mut message.fds[..]
        {
            *guard = self.device.watch_kicks(kicks.as_fd())?;
            if guard.is_some() {
                *kicks = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
            }
        }
        Ok(())
    }
}

/// Words an error of the daemon for the user.
fn explain(error: DaemonError) -> io::Error {
    if let DaemonError::HandleRequest(VhostError::ReqHandlerError(cause)) = &error
        && let Some(cause) = cause.get_ref()
        && let Some(VhostUserHandlerError::MissingMemoryMapping) = cause.downcast_ref()
    {
        return io::Error::other(UNSHARED_MEMORY);
    }
    io::Error::other(error.to_string())
}
