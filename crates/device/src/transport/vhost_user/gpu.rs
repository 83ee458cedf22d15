//! The parts of vhost-user that only the GPU uses: requests to the VMM, host-visible memory, QEMU's
//! window, and saved state.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use log::warn;
use vhost::vhost_user::message::{
    FrontendReq, VhostTransferStateDirection, VhostUserProtocolFeatures, VhostUserShMemConfig,
};
use vhost_user_backend::VringT;
use virtgpud_base::sync::lock;
use virtgpud_control::VmmStatus;
use virtgpud_ipc::device::WindowFeed;
use virtgpud_screen::{ResizeError, Size};

use super::message::Message;
use super::requests::Requests;
use super::state::StateTransfer;
use super::vring::Vring;
use super::window::QemuWindow;
use crate::gpu::{Aperture, FEATURE_EDID, FEATURE_VIRGL, Gpu, SHM_ID_HOST_VISIBLE};
use crate::transport::gpu_transport::{GpuTransport, base_status};
use crate::virtio::{VirtioDevice, Virtqueue};

/// The GPU's extensions of vhost-user. They outlive the connections of VMMs.
pub struct VhostUserGpu {
    gpu: Arc<Gpu>,
    window_feed: WindowFeed,
    connection: Mutex<Connection>,
}

/// What we have and know of the current VMM.
#[derive(Default)]
struct Connection {
    /// `None` while there is no VMM.
    requests: Option<Arc<Requests>>,
    window: Option<QemuWindow>,
    /// The last transfer of saved state, until the VMM asks how it went.
    state_transfer: Option<StateTransfer>,
    /// Only QEMU's vhost-user-gpu sends a GPU socket, and that device refuses config changes.
    has_gpu_socket: bool,
    /// The VMM lacks RESET_DEVICE, so it may be cloud-hypervisor. Warning the user clears this.
    may_mask_features: bool,
    /// The VMM has asked to save or restore the device's state.
    has_transferred_state: bool,
}

impl Connection {
    /// Returns the means of announcing a config change, or the reason why the guest cannot get one.
    fn config_channel(&self) -> Result<&Requests, ResizeError> {
        match &self.requests {
            Some(requests) if requests.is_running() => {
                if self.has_gpu_socket || !requests.has_socket() {
                    return Err(ResizeError::Unsupported);
                }
                Ok(requests)
            }
            _ => Err(ResizeError::NotRunning),
        }
    }
}

impl GpuTransport for VhostUserGpu {
    fn resize(&self, head: usize, size: Option<Size>) -> Result<(), ResizeError> {
        let connection = lock(&self.connection);
        let requests = connection.config_channel()?;
        if self.gpu.set_mode(head, size)? {
            requests.announce_config_change();
        }
        Ok(())
    }

    fn status(&self) -> VmmStatus {
        let connection = lock(&self.connection);
        VmmStatus {
            connected: connection.requests.is_some(),
            running: connection.requests.as_deref().is_some_and(Requests::is_running),
            resizable: connection.config_channel().is_ok(),
            window: self.window_feed != WindowFeed::Nothing
                && connection.window.as_ref().is_some_and(QemuWindow::is_open),
            ..base_status("vhost-user", &self.gpu)
        }
    }
}

impl VhostUserGpu {
    /// `window_feed` says what QEMU's window is sent, if the VMM has one.
    pub fn new(gpu: Arc<Gpu>, window_feed: WindowFeed) -> Arc<Self> {
        Arc::new(Self { gpu, window_feed, connection: Mutex::default() })
    }

    pub(super) fn device(&self) -> Arc<dyn VirtioDevice> {
        self.gpu.clone()
    }

    fn requests(&self) -> Option<Arc<Requests>> {
        lock(&self.connection).requests.clone()
    }

    /// Starts the thread for requests to a new VMM.
    pub(super) fn connect(&self) -> io::Result<()> {
        lock(&self.connection).requests = Some(Requests::start(self.gpu.clone())?);
        Ok(())
    }

    /// Ends the threads for requests and for the window.
    pub(super) fn disconnect(&self) {
        self.gpu.set_window(None);
        let connection = std::mem::take(&mut *lock(&self.connection));
        if let Some(requests) = connection.requests {
            requests.close();
        }
    }

    /// The protocol features that the GPU has beyond those of every device.
    ///
    /// No other device offers BACKEND_REQ. Nothing would keep its socket open, and QEMU reports a
    /// closed one as an error.
    pub(super) fn protocol_features(&self) -> VhostUserProtocolFeatures {
        let mut features = VhostUserProtocolFeatures::BACKEND_REQ;
        features.set(VhostUserProtocolFeatures::SHMEM, self.gpu.wants_aperture());
        features.set(VhostUserProtocolFeatures::DEVICE_STATE, self.gpu.snapshots());
        features
    }

    /// Takes from a message, before the daemon gets it, what the daemon would not pass on.
    pub(super) fn inspect(&self, message: &Message) {
        match (message.request(), &message.fds[..]) {
            (Some(FrontendReq::GPU_SET_SOCKET), [socket]) => self.open_window(socket),
            (Some(FrontendReq::SET_BACKEND_REQ_FD), [socket]) => {
                if let Some(requests) = self.requests()
                    && let Ok(socket) = socket.try_clone()
                {
                    requests.set_socket(socket.into());
                }
            }
            (Some(FrontendReq::SET_PROTOCOL_FEATURES), _) => {
                let reset_device = VhostUserProtocolFeatures::RESET_DEVICE.bits();
                lock(&self.connection).may_mask_features =
                    message.payload_as_u64().is_some_and(|accepted| accepted & reset_device == 0);
            }
            _ => {}
        }
    }

    fn open_window(&self, socket: &OwnedFd) {
        lock(&self.connection).has_gpu_socket = true;
        let window = socket
            .try_clone()
            .and_then(|socket| QemuWindow::open(socket.into(), self.gpu.clone(), self.window_feed));
        if let Err(error) = &window {
            warn!("cannot use the VMM's window: {error}");
        }
        lock(&self.connection).window = window.ok();
    }

    /// Warns, once for each VMM, if the `accepted` features suggest that the VMM hides ours.
    pub(super) fn warn_of_masked_features(&self, accepted: u64) {
        let has_no_gpu_feature = accepted != 0 && accepted & (FEATURE_VIRGL | FEATURE_EDID) == 0;
        let offers_3d = self.gpu.features() & FEATURE_VIRGL != 0;
        if has_no_gpu_feature
            && offers_3d
            && std::mem::take(&mut lock(&self.connection).may_mask_features)
        {
            warn!(
                "the guest is 2D only: cloud-hypervisor hides every GPU feature over vhost-user; \
                 for 3D, start virtgpud with --vfio-user PATH and the VM with --user-device socket=PATH"
            );
        }
    }

    /// Notes that the VMM's first ring has started. The GPU must not have taken a request yet.
    pub(super) fn activate(&self, control: &Vring) {
        let is_guest_resuming = control.queue_next_avail() != 0;
        if is_guest_resuming && !lock(&self.connection).has_transferred_state {
            warn!(
                "the guest goes on from a state that this process does not have, so it shows nothing until it \
                 reboots; to restore a snapshot, take it and restore it with --snapshots"
            );
        }
        if let Some(requests) = self.requests() {
            requests.set_control_queue(Virtqueue::new(Arc::new(control.clone())));
        }
    }

    /// Sends the requests that were held back, if the rings have started since.
    pub(super) fn wake(&self) {
        if let Some(requests) = self.requests() {
            requests.wake();
        }
    }

    /// Raises a config interrupt, if this VMM can pass one on.
    pub(super) fn announce_config_change(&self) {
        if let Ok(requests) = lock(&self.connection).config_channel() {
            requests.announce_config_change();
        }
    }

    /// Describes the host-visible memory, and lets the GPU map blobs into it: only a VMM that will
    /// provide that memory asks for its description.
    pub(super) fn offer_shared_memory(&self) -> VhostUserShMemConfig {
        let mut sizes_by_id = [0; 1 + SHM_ID_HOST_VISIBLE as usize];
        if let Some(requests) = self.requests() {
            sizes_by_id[usize::from(SHM_ID_HOST_VISIBLE)] = requests.size();
            self.gpu.set_aperture(requests);
        }
        VhostUserShMemConfig::new(1, &sizes_by_id)
    }

    /// Begins to save the GPU's state to `file`, or to restore it from there.
    pub(super) fn start_state_transfer(
        &self,
        direction: VhostTransferStateDirection,
        file: File,
    ) -> io::Result<()> {
        let mut connection = lock(&self.connection);
        connection.has_transferred_state = true;
        if !self.gpu.snapshots() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        if connection.state_transfer.as_ref().is_some_and(StateTransfer::is_running) {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        connection.state_transfer = Some(StateTransfer::start(self.gpu.clone(), direction, file)?);
        Ok(())
    }

    /// Waits for the end of the last transfer of state, and returns how it went.
    pub(super) fn finish_state_transfer(&self) -> io::Result<()> {
        let transfer = lock(&self.connection).state_transfer.take();
        transfer.ok_or(io::ErrorKind::NotFound)?.finish()
    }
}
