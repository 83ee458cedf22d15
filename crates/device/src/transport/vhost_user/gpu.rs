//! The GPU as a vhost-user device.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use log::warn;
use vhost::vhost_user::message::{FrontendReq, VhostUserProtocolFeatures, VhostUserShMemConfig};
use virtgpud_base::sync::lock;
use virtgpud_control::VmmStatus;
use virtgpud_ipc::device::WindowFeed;
use virtgpud_screen::{ResizeError, Size};

use super::connection::Device;
use super::relay::Message;
use super::requests::{HOST_VISIBLE, Requests};
use super::window::QemuWindow;
use crate::gpu::{Aperture, FEATURE_EDID, FEATURE_VIRGL, Gpu, Kicks, new_eventfd};
use crate::transport::Transport;
use crate::virtio::{Ring, Virtqueue};

pub struct GpuTransport {
    gpu: Arc<Gpu>,
    feed_window: WindowFeed,
    link: Mutex<Link>,
}

/// What we know of the current connection.
#[derive(Default)]
struct Link {
    /// `None` without a connection.
    requests: Option<Arc<Requests>>,
    window: Option<QemuWindow>,
    kicks: [Option<Kicks>; 2],
    /// Only QEMU's vhost-user-gpu sends a GPU socket, and it refuses config changes.
    has_gpu_socket: bool,
    /// The VMM lacks RESET_DEVICE, so it may be cloud-hypervisor. Warning the user clears this.
    may_mask_features: bool,
    /// A ring has started before, or state has been restored.
    has_history: bool,
}

impl Link {
    fn check_resizable(&self) -> Result<&Requests, ResizeError> {
        let requests = self
            .requests
            .as_deref()
            .filter(|requests| requests.is_running())
            .ok_or(ResizeError::NotRunning)?;
        if self.has_gpu_socket || !requests.has_socket() {
            return Err(ResizeError::Unsupported);
        }
        Ok(requests)
    }
}

impl Transport for GpuTransport {
    fn resize(&self, head: usize, size: Option<Size>) -> Result<(), ResizeError> {
        let link = lock(&self.link);
        let requests = link.check_resizable()?;
        if self.gpu.set_mode(head, size)? {
            requests.announce_config_change();
        }
        Ok(())
    }

    fn status(&self) -> VmmStatus {
        let link = lock(&self.link);
        VmmStatus {
            connected: link.requests.is_some(),
            running: link.requests.as_deref().is_some_and(Requests::is_running),
            resizable: link.check_resizable().is_ok(),
            window: self.feed_window != WindowFeed::Nothing
                && link.window.as_ref().is_some_and(QemuWindow::is_open),
            ..crate::transport::vmm_status("vhost-user", &self.gpu)
        }
    }
}

impl GpuTransport {
    pub fn new(gpu: Arc<Gpu>, feed_window: WindowFeed) -> Arc<Self> {
        Arc::new(Self { gpu, feed_window, link: Mutex::default() })
    }

    fn requests(&self) -> Option<Arc<Requests>> {
        lock(&self.link).requests.clone()
    }

    fn open_window(&self, socket: io::Result<UnixStream>) {
        let window =
            socket.and_then(|socket| QemuWindow::open(socket, self.gpu.clone(), self.feed_window));
        lock(&self.link).window =
            window.inspect_err(|error| warn!("cannot use the VMM's window: {error}")).ok();
    }
}

impl Device<2> for GpuTransport {
    fn name(&self) -> &'static str {
        "GPU"
    }

    fn features(&self) -> u64 {
        self.gpu.offered_features()
    }

    fn makes_requests(&self) -> bool {
        true
    }

    fn has_shared_memory(&self) -> bool {
        self.gpu.has_venus()
    }

    fn shared_memory(&self) -> VhostUserShMemConfig {
        let mut sizes = [0; 1 + HOST_VISIBLE as usize];
        if let Some(requests) = self.requests() {
            sizes[usize::from(HOST_VISIBLE)] = requests.size();
            self.gpu.set_aperture(requests);
        }
        VhostUserShMemConfig::new(1, &sizes)
    }

    fn savable(&self) -> Option<Arc<Gpu>> {
        self.gpu.snapshots().then(|| self.gpu.clone())
    }

    fn read_config(&self, offset: u32, size: u32) -> Vec<u8> {
        self.gpu.read_config(offset, size)
    }

    fn write_config(&self, offset: u32, bytes: &[u8]) {
        if self.gpu.write_config(offset, bytes)
            && let Ok(requests) = lock(&self.link).check_resizable()
        {
            requests.announce_config_change();
        }
    }

    fn connected(&self) -> io::Result<()> {
        lock(&self.link).requests = Some(Requests::start(self.gpu.clone())?);
        self.gpu.hub().set_has_vmm(true);
        Ok(())
    }

    fn on_message(&self, message: &Message) {
        match (FrontendReq::try_from(message.request), &*message.fds) {
            (Ok(FrontendReq::GPU_SET_SOCKET), [fd]) => {
                lock(&self.link).has_gpu_socket = true;
                self.open_window(fd.try_clone().map(UnixStream::from));
            }
            (Ok(FrontendReq::SET_BACKEND_REQ_FD), [fd]) => {
                if let (Some(requests), Ok(fd)) = (self.requests(), fd.try_clone()) {
                    requests.set_socket(fd.into());
                }
            }
            (Ok(FrontendReq::SET_PROTOCOL_FEATURES), _) => {
                let reset = VhostUserProtocolFeatures::RESET_DEVICE.bits();
                lock(&self.link).may_mask_features =
                    message.number().is_some_and(|bits| bits & reset == 0);
            }
            (Ok(FrontendReq::SET_DEVICE_STATE_FD), _) => lock(&self.link).has_history = true,
            (Ok(FrontendReq::SET_VRING_BASE), _) => {
                let is_first = !std::mem::replace(&mut lock(&self.link).has_history, true);
                if is_first
                    && message.number().is_some_and(|ring_and_base| ring_and_base >> 32 != 0)
                {
                    warn!(
                        "the guest goes on from a state that this process does not have, so it shows nothing until it \
                         reboots; to restore a snapshot, take it and restore it with --snapshots"
                    );
                }
            }
            _ => {}
        }
    }

    /// The crate then sees no kick, but it calls `handle_event` when a ring starts. `attach` needs that.
    fn divert_kicks(&self, queue: usize, eventfd: &mut OwnedFd) -> io::Result<()> {
        let kicks = std::mem::replace(eventfd, new_eventfd()?);
        lock(&self.link).kicks[queue] = Some(self.gpu.watch_kicks(kicks)?);
        Ok(())
    }

    fn set_driver_features(&self, features: u64) {
        self.gpu.set_driver_features(features);
        let is_bare = features != 0 && features & (FEATURE_VIRGL | FEATURE_EDID) == 0;
        if is_bare
            && self.features() & FEATURE_VIRGL != 0
            && std::mem::take(&mut lock(&self.link).may_mask_features)
        {
            warn!(
                "the guest is 2D only: cloud-hypervisor hides every GPU feature over vhost-user; \
                 for 3D, start virtgpud with --vfio-user PATH and the VM with --user-device socket=PATH"
            );
        }
    }

    fn attach(&self, [control, cursor]: [Arc<dyn Ring>; 2]) {
        self.requests()
            .inspect(|requests| requests.set_control_queue(Virtqueue::new(control.clone())));
        self.gpu.attach(control, cursor);
    }

    fn wake(&self) {
        self.gpu.wake();
        self.requests().inspect(|requests| requests.wake());
    }

    fn drain(&self, queue: usize) {
        self.gpu.drain(queue);
    }

    fn disconnected(&self) {
        self.gpu.set_window(None);
        self.gpu.hub().set_has_vmm(false);
        self.gpu.detach();
        std::mem::take(&mut *lock(&self.link)).requests.inspect(|requests| requests.close());
    }
}
