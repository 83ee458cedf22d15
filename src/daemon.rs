//! Serving one VM: bind the sockets, wire the parts together, and supervise them until the end.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::Result;
use log::info;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use crate::control::{self, Machine};
use crate::gpu::{Gpu, GpuOptions};
use crate::socket::{self, SocketFile};
use crate::sync::Supervisor;
use crate::transport::vhost_user::{Endpoint, GpuTransport};

pub enum VmmSocket {
    Path(PathBuf),
    Connected(UnixStream),
}

pub struct Settings {
    pub vmm: VmmSocket,
    pub gpu: GpuOptions,
    pub feed_window: bool,
    pub control: Option<PathBuf>,
}

/// Serves until a signal, until the only VMM leaves, or until something vital fails.
pub async fn run(settings: Settings) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Each memory region and each viewer takes a descriptor. The hard limit is always allowed.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let mut files = SocketFiles::default();
    let mut supervisor = Supervisor::new();
    let mut servers = JoinSet::new();

    // The features that we advertise are true only once the renderer has started.
    let gpu = Gpu::start(settings.gpu, &supervisor)?;
    info!("renderer: {}", gpu.renderer);
    let transport = GpuTransport::new(gpu.clone(), settings.feed_window);

    if let Some(path) = &settings.control {
        let machine = Machine { gpu, transport: transport.clone() };
        servers.spawn(control::serve(files.bind_async(path)?, machine));
    }
    // This one comes last, so that whoever waits for it finds the others there too.
    let endpoint = match settings.vmm {
        VmmSocket::Connected(stream) => Endpoint::Connected(stream),
        VmmSocket::Path(path) => {
            let listener = files.bind(&path)?;
            info!("waiting for a VMM on {}", path.display());
            Endpoint::Listener(listener)
        }
    };
    supervisor.spawn("vmm", move || transport.serve(endpoint))?;

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        outcome = supervisor.ended() => outcome?,
        Some(outcome) = servers.join_next() => outcome??,
    }
    Ok(())
}

/// The socket files to remove at the end.
#[derive(Default)]
struct SocketFiles(Vec<SocketFile>);

impl SocketFiles {
    fn bind(&mut self, path: &Path) -> Result<std::os::unix::net::UnixListener> {
        let (listener, file) = socket::bind(path)?;
        self.0.push(file);
        Ok(listener)
    }

    fn bind_async(&mut self, path: &Path) -> Result<tokio::net::UnixListener> {
        let listener = self.bind(path)?;
        listener.set_nonblocking(true)?;
        Ok(tokio::net::UnixListener::from_std(listener)?)
    }
}
