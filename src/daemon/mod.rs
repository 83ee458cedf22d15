//! Serving one VM: bind the sockets, wire the parts together, and supervise them until the end.

mod remote;
mod vmm;

use std::io;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use log::info;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;

pub use self::remote::RemoteSettings;
use self::vmm::Vmm;
pub use self::vmm::VmmSocket;
use crate::control::{self, Machine};
use crate::gpu::{Gpu, GpuOptions};
use crate::host;
use crate::input::{self, Input, Kind, Layout, Port, VirtioInput};
use crate::net::socket_file::{self, SocketFile};
use crate::net::{Address, Listener};
use crate::sync::Supervisor;
use crate::sys::Signals;
use crate::transport::vhost_user::{self, Endpoint, WindowFeed};

pub struct Settings {
    pub name: Option<String>,
    pub vmm: VmmSocket,
    pub gpu: GpuOptions,
    pub renderer: host::Wish,
    pub feed_window: WindowFeed,
    pub control: Option<PathBuf>,
    pub input: InputSettings,
    pub remote: RemoteSettings,
}

pub struct InputSettings {
    /// For the keyboard, the tablet and the mouse.
    pub sockets: [Option<PathBuf>; 3],
    /// Where QEMU connects, to take the input instead.
    pub qmp: Option<PathBuf>,
    pub layout: Layout,
    pub type_delay: Duration,
}

/// All that runs. The end of any thread or task ends the daemon.
struct Services {
    threads: Supervisor,
    tasks: JoinSet<io::Result<()>>,
    /// Removed at the end.
    files: Vec<SocketFile>,
    lease: Option<host::Leases>,
}

/// Serves until a signal, until the only VMM leaves, or until something vital fails.
pub async fn run(settings: Settings) -> Result<()> {
    let mut signals = Signals::new()?;
    // Each memory region and each viewer takes a descriptor. The hard limit is always allowed.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let mut services = Services {
        threads: Supervisor::new(),
        tasks: JoinSet::new(),
        files: Vec::new(),
        lease: None,
    };
    services.start(settings).await?;
    tokio::select! {
        _ = signals.next() => {}
        outcome = services.threads.ended() => outcome?,
        Some(outcome) = services.tasks.join_next() => outcome??,
    }
    Ok(())
}

impl Services {
    async fn start(&mut self, settings: Settings) -> Result<()> {
        // libvirt starts QEMU without waiting for us, so these come before the slow renderer.
        let ports = [Kind::Keyboard, Kind::Tablet, Kind::Mouse].map(Port::new);
        let mut listeners = Vec::new();
        for (port, path) in ports.iter().zip(&settings.input.sockets) {
            if let Some(path) = path {
                listeners.push((port.clone(), socket_file::bind(path, &mut self.files)?));
            }
        }
        let renderer;
        (renderer, self.lease) =
            host::place(&settings.renderer, settings.name.as_deref().unwrap_or_default())?;
        renderer.target.iter().for_each(crate::render::prepare_environment);
        // Only now may there be other threads.
        let devices =
            listeners.into_iter().map(|(port, listener)| self.serve_input(port, listener));
        let devices = devices.collect::<io::Result<Vec<_>>>()?;

        // The features that we advertise are true only once the renderer has started.
        let gpu = Gpu::start(settings.gpu, renderer, &self.threads)?;
        info!("renderer: {}", gpu.renderer);
        if let Some(device) = &gpu.renderer.vulkan.device {
            info!("Vulkan: {device}");
        }
        let vmm = Vmm::new(settings.vmm, &gpu, settings.feed_window);
        let input =
            Input::new(ports, gpu.hub.clone(), settings.input.layout, settings.input.type_delay);
        for device in devices {
            self.tasks.spawn(device.run(input.leds.clone()));
        }

        if let Some(path) = settings.input.qmp {
            let listener = Listener::bind(&Address::Unix(path), &mut self.files).await?;
            self.tasks.spawn(input::qmp::serve(listener, input.clone()));
        }

        let mut machine = Machine {
            name: settings.name,
            gpu,
            transport: vmm.transport(),
            input,
            roster: Arc::default(),
            recordings: Default::default(),
            vnc_addresses: Vec::new(),
            web_url: None,
        };
        self.serve_viewers(settings.remote, &mut machine).await?;
        if let Some(path) = settings.control {
            let listener = Listener::bind(&Address::Unix(path), &mut self.files).await?;
            self.tasks.spawn(control::serve(listener, machine));
        }

        // This one comes last, so that whoever waits for it finds the others there too.
        self.serve_vmm(vmm)?;
        crate::sys::tell_systemd_ready();
        Ok(())
    }

    fn serve_input(&self, port: Arc<Port>, listener: UnixListener) -> io::Result<Arc<VirtioInput>> {
        let (name, device) = (port.kind.name(), VirtioInput::new(port));
        let served = device.clone();
        self.threads
            .spawn(name, move || vhost_user::serve(Endpoint::Listener(listener), &served))?;
        Ok(device)
    }
}
