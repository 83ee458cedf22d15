//! The GPU as a vhost-user device.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use log::warn;
use serde::{Deserialize, Serialize};
use vhost::vhost_user::message::FrontendReq;

use super::connection::{self, Device, Endpoint};
use super::relay::Message;
use super::window::QemuWindow;
use crate::gpu::{FEATURE_EDID, FEATURE_VIRGL, Gpu};
use crate::sync::lock;
use crate::virtio::{Ring, Virtqueue};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VmmStatus {
    pub connected: bool,
    /// A guest driver has started the device, and the VM is not paused.
    pub running: bool,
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
}

impl GpuTransport {
    pub fn new(gpu: Arc<Gpu>, feed_window: bool) -> Arc<Self> {
        Arc::new(Self { gpu, feed_window, link: Mutex::default() })
    }

    pub fn serve(self: &Arc<Self>, endpoint: Endpoint) -> io::Result<()> {
        connection::serve(endpoint, self)
    }

    pub fn status(&self) -> VmmStatus {
        let link = lock(&self.link);
        let accepted = [(FEATURE_VIRGL, "virgl"), (FEATURE_EDID, "edid")]
            .into_iter()
            .filter(|(bit, _)| self.gpu.driver_features() & bit != 0);
        VmmStatus {
            connected: link.connected,
            running: link.control_queue.as_ref().is_some_and(Virtqueue::is_running),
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

    fn write_config(&self, _offset: u32, _bytes: &[u8]) {}

    fn connected(&self) {
        lock(&self.link).connected = true;
    }

    fn tap(&self, message: &Message) {
        if let (Ok(FrontendReq::GPU_SET_SOCKET), [fd]) =
            (FrontendReq::try_from(message.request), &*message.fds)
        {
            self.open_window(fd.try_clone().map(UnixStream::from));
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
