//! The callbacks of `vhost-user-backend`'s daemon, turned into calls of a [`VirtioDevice`].

use std::fs::File;
use std::io;
use std::sync::{Arc, OnceLock};

use vhost::vhost_user::GpuBackend;
use vhost::vhost_user::message::{
    VhostTransferStateDirection, VhostTransferStatePhase, VhostUserProtocolFeatures,
    VhostUserShMemConfig, VhostUserVirtioFeatures,
};
use vhost_user_backend::VhostUserBackend;
use vmm_sys_util::epoll::EventSet;
use vmm_sys_util::event::{
    EventConsumer, EventFlag, EventNotifier, new_event_consumer_and_notifier,
};

use super::gpu::VhostUserGpu;
use super::vring::{MemoryTable, Vring};
use crate::limits::MAX_QUEUE_SIZE;
use crate::virtio::{Ring, VirtioDevice};

/// A device's side of one VMM's connection.
pub struct Backend {
    device: Arc<dyn VirtioDevice>,
    /// The protocol's extensions for the GPU, if `device` is the GPU.
    gpu: Option<Arc<VhostUserGpu>>,
    /// The daemon shows us its rings only when the first of them starts.
    vrings: OnceLock<Vec<Vring>>,
}

impl Backend {
    /// Tells the device of a new VMM. [`Self::disconnect`] must follow.
    pub fn connect(
        device: Arc<dyn VirtioDevice>,
        gpu: Option<Arc<VhostUserGpu>>,
    ) -> io::Result<Arc<Self>> {
        if let Some(gpu) = &gpu {
            gpu.connect()?;
        }
        device.vmm_connected();
        Ok(Arc::new(Self { device, gpu, vrings: OnceLock::new() }))
    }

    /// Tells the device that the VMM has gone. No reply reaches its rings after this.
    pub fn disconnect(&self) {
        self.begin_epoch();
        self.device.vmm_disconnected();
        if let Some(gpu) = &self.gpu {
            gpu.disconnect();
        }
    }

    fn begin_epoch(&self) {
        for vring in self.vrings.get().into_iter().flatten() {
            vring.begin_epoch();
        }
    }

    fn activate(&self, vrings: &[Vring]) {
        let vrings = self.vrings.get_or_init(|| vrings.to_vec());
        let rings: Vec<_> =
            vrings.iter().map(|vring| Arc::new(vring.clone()) as Arc<dyn Ring>).collect();
        if let Some(gpu) = &self.gpu {
            gpu.activate(&vrings[0]);
        }
        self.device.activate(&rings);
    }

    fn wake(&self) {
        self.device.wake();
        if let Some(gpu) = &self.gpu {
            gpu.wake();
        }
    }

    /// The GPU's extensions, for a request that needs them.
    fn require_gpu(&self) -> io::Result<&VhostUserGpu> {
        self.gpu.as_deref().ok_or(io::ErrorKind::Unsupported.into())
    }
}

impl VhostUserBackend for Backend {
    type Bitmap = ();
    type Vring = Vring;

    fn num_queues(&self) -> usize {
        self.device.num_queues()
    }

    fn max_queue_size(&self) -> usize {
        MAX_QUEUE_SIZE.into()
    }

    fn features(&self) -> u64 {
        self.device.features() | VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits()
    }

    fn acked_features(&self, features: u64) {
        self.device.ack_features(features);
        if let Some(gpu) = &self.gpu {
            gpu.warn_of_masked_features(features);
        }
    }

    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        let mut features = VhostUserProtocolFeatures::MQ
            | VhostUserProtocolFeatures::CONFIG
            | VhostUserProtocolFeatures::RESET_DEVICE
            | VhostUserProtocolFeatures::CONFIGURE_MEM_SLOTS;
        if let Some(gpu) = &self.gpu {
            features |= gpu.protocol_features();
        }
        features
    }

    fn set_device_state_fd(
        &self,
        direction: VhostTransferStateDirection,
        _: VhostTransferStatePhase,
        file: File,
    ) -> io::Result<Option<File>> {
        self.require_gpu()?.start_state_transfer(direction, file)?;
        Ok(None)
    }

    fn check_device_state(&self) -> io::Result<()> {
        self.require_gpu()?.finish_state_transfer()
    }

    fn get_shmem_config(&self) -> io::Result<VhostUserShMemConfig> {
        Ok(self.gpu.as_deref().map(VhostUserGpu::offer_shared_memory).unwrap_or_default())
    }

    fn reset_device(&self) {
        self.begin_epoch();
        self.device.ack_features(0);
        // The guest may reuse its memory as soon as we answer.
        self.device.drain(0);
    }

    /// Does nothing, since the daemon has already told the rings.
    fn set_event_idx(&self, _enabled: bool) {}

    fn get_config(&self, offset: u32, size: u32) -> Vec<u8> {
        self.device.read_config(offset, size)
    }

    fn set_config(&self, offset: u32, bytes: &[u8]) -> io::Result<()> {
        let needs_interrupt = self.device.write_config(offset, bytes);
        // A config interrupt is a request to the VMM, for which only the GPU has a socket.
        if needs_interrupt && let Some(gpu) = &self.gpu {
            gpu.announce_config_change();
        }
        Ok(())
    }

    fn update_memory(&self, _memory: MemoryTable) -> io::Result<()> {
        self.wake();
        Ok(())
    }

    /// Drops the daemon's copy of the socket; [`VhostUserGpu::inspect`] has taken another.
    fn set_gpu_socket(&self, _socket: GpuBackend) -> io::Result<()> {
        Ok(())
    }

    fn exit_event(&self, _thread: usize) -> Option<(EventConsumer, EventNotifier)> {
        new_event_consumer_and_notifier(EventFlag::NONBLOCK | EventFlag::CLOEXEC).ok()
    }

    fn stop_vring(&self, queue: u32) -> io::Result<()> {
        let queue = queue as usize;
        if let Some(vrings) = self.vrings.get() {
            vrings[queue].drain(|| self.device.drain(queue));
        }
        Ok(())
    }

    /// The daemon calls this when a ring starts, and at each kick that the device does not wait for
    /// itself.
    fn handle_event(
        &self,
        _queue: u16,
        _events: EventSet,
        vrings: &[Vring],
        _thread: usize,
    ) -> io::Result<()> {
        if self.vrings.get().is_none() {
            self.activate(vrings);
        }
        self.wake();
        Ok(())
    }
}
