//! Starting the transport through which the VMM reaches the GPU.

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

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

pub(super) enum OpenSocket {
    VhostUser(Endpoint),
    VfioUser(UnixListener),
}

pub(super) struct VmmListener {
    pub socket: OpenSocket,
    pub path: Option<PathBuf>,
}

impl Services {
    pub(super) fn listen_for_vmm(&mut self, socket: VmmSocket) -> Result<VmmListener> {
        let mut bind = |path: &PathBuf| socket_file::bind(path, &mut self.files);
        let (socket, path) = match socket {
            VmmSocket::Path(path) => {
                (OpenSocket::VhostUser(Endpoint::Listener(bind(&path)?)), Some(path))
            }
            VmmSocket::Connected(stream) => {
                (OpenSocket::VhostUser(Endpoint::Connected(stream)), None)
            }
            VmmSocket::VfioUser(path) => (OpenSocket::VfioUser(bind(&path)?), Some(path)),
        };
        Ok(VmmListener { socket, path })
    }

    pub(super) fn serve_vmm(
        &self,
        socket: OpenSocket,
        gpu: &Arc<Gpu>,
        feed: WindowFeed,
    ) -> Result<Arc<dyn Transport>> {
        Ok(match socket {
            OpenSocket::VhostUser(endpoint) => {
                let transport = GpuTransport::new(gpu.clone(), feed);
                let served = transport.clone();
                self.threads.spawn("vmm", move || vhost_user::serve(endpoint, &served))?;
                transport
            }
            OpenSocket::VfioUser(listener) => {
                let function = Function::new(gpu.clone());
                let served = function.clone();
                self.threads.spawn("vmm", move || vfio_user::serve(listener, &served))?;
                function
            }
        })
    }
}
