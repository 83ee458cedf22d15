//! Serving one VM: bind the sockets, wire the parts together, and supervise them until the end.

mod remote;
mod vmm;

use std::io;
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
use crate::input::{self, Input, Kind, Layout, Port, VirtioInput};
use crate::net::socket_file::{self, SocketFile};
use crate::net::{Address, Listener};
use crate::sync::Supervisor;
use crate::sys::Signals;
use crate::transport::vhost_user::{self, Endpoint};

pub struct Settings {
    pub name: Option<String>,
    pub vmm: VmmSocket,
    pub gpu: GpuOptions,
    pub feed_window: bool,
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
}

/// Serves until a signal, until the only VMM leaves, or until something vital fails.
pub async fn run(settings: Settings) -> Result<()> {
    let mut signals = Signals::new()?;
    // Each memory region and each viewer takes a descriptor. The hard limit is always allowed.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let mut services =
        Services { threads: Supervisor::new(), tasks: JoinSet::new(), files: Vec::new() };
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
        let devices = self.serve_input(&ports, &settings.input.sockets)?;

        // The features that we advertise are true only once the renderer has started.
        let gpu = Gpu::start(settings.gpu, &self.threads)?;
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

    fn serve_input(
        &mut self,
        ports: &[Arc<Port>],
        sockets: &[Option<PathBuf>],
    ) -> Result<Vec<Arc<VirtioInput>>> {
        let mut devices = Vec::new();
        for (port, path) in ports.iter().zip(sockets) {
            let Some(path) = path else { continue };
            let endpoint = Endpoint::Listener(socket_file::bind(path, &mut self.files)?);
            let device = VirtioInput::new(port.clone());
            devices.push(device.clone());
            self.threads.spawn(port.kind.name(), move || vhost_user::serve(endpoint, &device))?;
        }
        Ok(devices)
    }
}
