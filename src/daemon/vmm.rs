//! Starting the transport through which the VMM reaches the GPU.

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use log::info;

use super::Services;
use crate::gpu::Gpu;
use crate::net::socket_file;
use crate::transport::Transport;
use crate::transport::vfio_user::{self, Function};
use crate::transport::vhost_user::{self, Endpoint, GpuTransport, WindowFeed};

pub enum VmmSocket {
    Path(PathBuf),
    Connected(UnixStream),
    VfioUser(PathBuf),
}

/// A transport that is not being served yet.
pub(super) enum Vmm {
    Listening(PathBuf, Arc<GpuTransport>),
    Connected(UnixStream, Arc<GpuTransport>),
    VfioUser(PathBuf, Arc<Function>),
}

impl Vmm {
    pub fn new(socket: VmmSocket, gpu: &Arc<Gpu>, feed_window: WindowFeed) -> Self {
        let vhost_user = || GpuTransport::new(gpu.clone(), feed_window);
        match socket {
            VmmSocket::Path(path) => Self::Listening(path, vhost_user()),
            VmmSocket::Connected(stream) => Self::Connected(stream, vhost_user()),
            VmmSocket::VfioUser(path) => Self::VfioUser(path, Function::new(gpu.clone())),
        }
    }

    pub fn transport(&self) -> Arc<dyn Transport> {
        match self {
            Self::Listening(_, transport) | Self::Connected(_, transport) => transport.clone(),
            Self::VfioUser(_, function) => function.clone(),
        }
    }
}

impl Services {
    pub(super) fn serve_vmm(&mut self, vmm: Vmm) -> Result<()> {
        let (endpoint, transport) = match vmm {
            Vmm::Listening(path, transport) => (Endpoint::Listener(self.listen(&path)?), transport),
            Vmm::Connected(stream, transport) => (Endpoint::Connected(stream), transport),
            Vmm::VfioUser(path, function) => {
                let listener = self.listen(&path)?;
                return Ok(self
                    .threads
                    .spawn("vmm", move || vfio_user::serve(listener, &function))?);
            }
        };
        Ok(self.threads.spawn("vmm", move || vhost_user::serve(endpoint, &transport))?)
    }

    fn listen(&mut self, path: &Path) -> Result<UnixListener> {
        let listener = socket_file::bind(path, &mut self.files)?;
        info!("waiting for a VMM on {}", path.display());
        Ok(listener)
    }
}
