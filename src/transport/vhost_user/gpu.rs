//! The GPU as a vhost-user device.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use log::warn;
use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};
use vhost::vhost_user::message::{BackendReq, FrontendReq};

use super::connection::Device;
use super::relay::Message;
use super::window::QemuWindow;
use crate::display::{Resize, ResizeError, Size};
use crate::gpu::{FEATURE_EDID, FEATURE_VIRGL, Gpu};
use crate::sync::lock;
use crate::virtio::{Ring, Virtqueue};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VmmStatus {
    pub connected: bool,
    /// A guest driver has started the device, and the VM is not paused.
    pub running: bool,
    /// The guest can be told of a new size.
    pub resizable: bool,
    /// Frames are being sent to the VMM's own window.
    pub window: bool,
    /// The GPU features that the guest's driver accepted.
    pub features: Vec<String>,
}

pub struct GpuTransport {
    gpu: Arc<Gpu>,
    feed_window: bool,
    link: Mutex<Link>,
}

/// What we know of the current connection.
#[derive(Default)]
struct Link {
    connected: bool,
    control_queue: Option<Virtqueue>,
    window: Option<QemuWindow>,
    /// Only QEMU's vhost-user-gpu sends a GPU socket, and it refuses config changes.
    has_gpu_socket: bool,
    /// The channel for our requests to the VMM.
    requests: Option<OwnedFd>,
}

impl Link {
    fn check_resizable(&self) -> Result<&OwnedFd, ResizeError> {
        // QEMU's generic device crashes at a request that comes while it is stopped.
        if !self.is_running() {
            return Err(ResizeError::NotRunning);
        }
        self.requests.as_ref().filter(|_| !self.has_gpu_socket).ok_or(ResizeError::Unsupported)
    }

    fn is_running(&self) -> bool {
        self.control_queue.as_ref().is_some_and(Virtqueue::is_running)
    }
}

/// Asks for no answer and never waits. If the socket is full, the VMM has such messages to read.
fn announce_config_change(requests: &OwnedFd) {
    let header = [BackendReq::CONFIG_CHANGE_MSG as u32, 1, 0];
    let _ = rustix::net::send(
        requests,
        bytemuck::cast_slice(&header),
        SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
    );
}

impl Resize for GpuTransport {
    fn resize(&self, head: usize, size: Size) -> Result<(), ResizeError> {
        let link = lock(&self.link);
        let requests = link.check_resizable()?;
        if !size.is_mode() {
            return Err(ResizeError::Size);
        }
        if self.gpu.set_mode(head, size) {
            announce_config_change(requests);
        }
        Ok(())
    }
}

impl GpuTransport {
    pub fn new(gpu: Arc<Gpu>, feed_window: bool) -> Arc<Self> {
        Arc::new(Self { gpu, feed_window, link: Mutex::default() })
    }

    pub fn status(&self) -> VmmStatus {
        let link = lock(&self.link);
        let accepted = [(FEATURE_VIRGL, "virgl"), (FEATURE_EDID, "edid")]
            .into_iter()
            .filter(|(bit, _)| self.gpu.driver_features() & bit != 0);
        VmmStatus {
            connected: link.connected,
            running: link.is_running(),
            resizable: link.check_resizable().is_ok(),
            window: self.feed_window && link.window.as_ref().is_some_and(QemuWindow::is_open),
            features: accepted.map(|(_, name)| name.to_owned()).collect(),
        }
    }

    fn open_window(&self, socket: io::Result<UnixStream>) {
        let window =
            socket.and_then(|socket| QemuWindow::open(socket, self.gpu.clone(), self.feed_window));
        lock(&self.link).window =
            window.inspect_err(|error| warn!("cannot use the VMM's window: {error}")).ok();
    }
}

impl Device for GpuTransport {
    fn name(&self) -> &'static str {
        "GPU"
    }

    fn features(&self) -> u64 {
        self.gpu.offered_features()
    }

    fn read_config(&self, offset: u32, size: u32) -> Vec<u8> {
        self.gpu.read_config(offset, size)
    }

    fn write_config(&self, offset: u32, bytes: &[u8]) {
        if self.gpu.write_config(offset, bytes)
            && let Ok(requests) = lock(&self.link).check_resizable()
        {
            announce_config_change(requests);
        }
    }

    fn connected(&self) {
        lock(&self.link).connected = true;
    }

    fn tap(&self, message: &Message) {
        match (FrontendReq::try_from(message.request), &*message.fds) {
            (Ok(FrontendReq::GPU_SET_SOCKET), [fd]) => {
                lock(&self.link).has_gpu_socket = true;
                self.open_window(fd.try_clone().map(UnixStream::from));
            }
            (Ok(FrontendReq::SET_BACKEND_REQ_FD), [fd]) => {
                lock(&self.link).requests = fd.try_clone().ok()
            }
            _ => {}
        }
    }

    fn set_driver_features(&self, features: u64) {
        self.gpu.set_driver_features(features);
    }

    fn attach(&self, [control, cursor]: [Arc<dyn Ring>; 2]) {
        lock(&self.link).control_queue = Some(Virtqueue::new(control.clone()));
        self.gpu.attach(control, cursor);
    }

    fn wake(&self) {
        self.gpu.wake();
    }

    fn drain(&self, queue: usize) {
        self.gpu.drain(queue);
    }

    fn disconnected(&self) {
        self.gpu.set_window(None);
        self.gpu.detach();
        *lock(&self.link) = Link::default();
    }
}
