//! The device process: the GPU, the input devices, the sound card and the agent's port, as the VMM sees them.
//!
//! It holds the VMM's connections and the guest's memory. No VMM reconnects, so if it ends the VM
//! has lost its screen. For that reason it calls no C library, opens no file, and never waits for
//! the renderer or the console.
//!
//! Each device (`gpu`, `input`, `sound`, `agent_port`) implements the trait in `virtio`, through which
//! a `transport` serves it to the VMM. The GPU publishes its pictures in `display`, and `console`
//! passes them on to the console process.

mod agent_port;
mod console;
mod display;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gpu;
mod input;
mod limits;
mod saving;
mod sound;
#[cfg(any(test, fuzzing))]
mod testing;
mod transport;
mod virtio;

use std::io;
use std::sync::Arc;

use anyhow::Result;
use log::warn;
use tokio::task::JoinSet;
use virtgpud_base::descriptor::Fd;
use virtgpud_base::sync::{VitalThreads, block_on, end_process_at_panic_of};
use virtgpud_ipc::device::{DeviceSocket, NewConsole, Notice, Protocol, Setup};
use virtgpud_ipc::evdev::Kind;
use virtgpud_ipc::input::Inbox;
use virtgpud_ipc::{AsyncReceiver, Endpoint, Role, is_hangup, join_supervisor};
use virtgpud_sandbox::{Calls, Profile};
use virtgpud_screen::{share_tiles, trim_tiles};

use self::agent_port::AgentPort;
use self::gpu::Gpu;
use self::input::VirtioInput;
use self::saving::{Saver, serve_state_device, serve_supervisor};
use self::sound::VirtioSound;
use self::transport::GpuTransport;
use self::transport::vhost_user::{self, RelaySupply};
use self::virtio::VirtioDevice;

/// The parts of the devices that each new console is connected to.
struct Devices {
    gpu: Arc<Gpu>,
    transport: Arc<dyn GpuTransport>,
    input: Arc<Inbox>,
    sound: Arc<VirtioSound>,
    agent_port: Arc<AgentPort>,
}

/// Runs the device process, until the supervisor or the only VMM has left, or something vital has failed.
pub fn main() -> Result<()> {
    let (setup, channel) = join_supervisor::<(Setup, _)>(Role::Device)?;
    end_process_at_panic_of(vhost_user::THREADS);
    block_on(async {
        let (supervisor, consoles) = Endpoint::split_async(channel)?;
        let mut threads = VitalThreads::default();
        let mut tasks = JoinSet::new();
        let devices = match Devices::start(setup, &threads, &mut tasks) {
            Ok(devices) => devices,
            Err(cause) => {
                supervisor.post(&Notice::Started(Err(cause.to_string())));
                return Ok(supervisor.flushed().await?);
            }
        };
        supervisor.post(&Notice::Started(Ok(devices.gpu.renderer())));
        tokio::select! {
            outcome = threads.ended() => Ok(outcome?),
            outcome = devices.serve_consoles(consoles) => Ok(outcome?),
            Some(outcome) = tasks.join_next() => Ok(outcome?),
        }
    })
}

impl Devices {
    /// Enters the sandbox, and starts each device that has a socket in `setup`.
    fn start(setup: Setup, threads: &VitalThreads, tasks: &mut JoinSet<()>) -> io::Result<Self> {
        let profile = Profile { calls: vec![Calls::Accepting, Calls::Sharing], files: Vec::new() };
        profile.enter_like(&setup.sandbox)?;
        share_tiles(setup.tiles.0.into());

        let gpu =
            gpu::start(setup.options.clone(), setup.renderer, setup.renderer_orders, threads)?;
        let relays = RelaySupply::new(setup.relays);
        let mut functions = Vec::new();
        let mut serve = |thread_name, socket: DeviceSocket<Fd>, device: Arc<dyn VirtioDevice>| {
            functions.extend(transport::serve(thread_name, socket, device, &relays, threads)?);
            io::Result::Ok(())
        };

        let input = Arc::<Inbox>::default();
        for (kind, socket) in Kind::ALL.into_iter().zip(setup.inputs) {
            let Some(socket) = socket else { continue };
            let device = VirtioInput::new(input.device(kind));
            tasks.spawn(device.clone().run());
            serve(kind.name(), socket, device)?;
        }
        let sound = Arc::<VirtioSound>::default();
        if let Some(socket) = setup.sound {
            tasks.spawn(sound.clone().run());
            serve("sound", socket, sound.clone())?;
        }
        let agent_port = Arc::<AgentPort>::default();
        if let Some(listener) = setup.agent_port {
            tasks.spawn(agent_port.clone().run());
            let socket = DeviceSocket { protocol: Protocol::VfioUser, listener };
            serve("agent", socket, agent_port.clone())?;
        }
        let transport = transport::serve_gpu(setup.vmm, &gpu, &setup.options, relays, threads)?;
        functions.extend(transport.pci_function());
        let saver = Saver { gpu: gpu.clone(), functions };
        if let Some(Fd(listener)) = setup.state_device {
            serve_state_device(saver.clone(), listener.into(), threads)?;
        }
        threads.spawn("saving", move || serve_supervisor(saver, setup.saving))?;
        Ok(Self { gpu, transport, input, sound, agent_port })
    }

    /// Serves one console after another. When we hang up on one, the supervisor replaces it.
    async fn serve_consoles(&self, mut consoles: AsyncReceiver<NewConsole>) -> io::Result<()> {
        loop {
            let NewConsole { screens, input, sound, agent_port } = match consoles.receive().await {
                // The supervisor is ending.
                Err(error) if is_hangup(&error) => return Ok(()),
                received => received?,
            };
            if let Some(channel) = agent_port {
                let (sender, _) = channel.split_async()?;
                self.agent_port.set_console(sender);
            }
            let serve_sound = async { Some(self.sound.serve_console(sound?).await) };
            let error = tokio::select! {
                error = console::serve(screens, &self.gpu, &*self.transport) => error,
                error = self.input.serve(input) => error,
                Some(Err(error)) = serve_sound => error,
            };
            self.input.release_keys();
            trim_tiles();
            if !is_hangup(&error) {
                warn!("dropped the console: {error}");
            }
        }
    }
}
