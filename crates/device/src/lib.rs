//! The device process: the GPU, the input devices, the sound card and the agent's port, as the VMM sees them.
//!
//! It holds the VMM's connections and the guest's memory. No VMM reconnects, so if it ends the VM
//! has lost its screen. For that reason it calls no C library, opens no file, and never waits for
//! the renderer or the console.

mod agent_port;
mod display;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gpu;
mod input;
mod limits;
mod sound;
mod transport;
mod virtio;

use std::io;
use std::sync::Arc;

use anyhow::Result;
use log::warn;
use tokio::task::JoinSet;
use virtgpud_base::sync::VitalThreads;
use virtgpud_ipc::device::{NewConsole, Notice, Setup};
use virtgpud_ipc::evdev::Kind;
use virtgpud_ipc::input::Inbox;
use virtgpud_ipc::{AsyncReceiver, Role};
use virtgpud_sandbox::{Calls, Profile};

use self::agent_port::AgentPort;
use self::gpu::Gpu;
use self::input::VirtioInput;
use self::sound::VirtioSound;
use self::transport::Transport;
use self::transport::vfio_user::{self, Function};
use self::transport::vhost_user::{self, Relays, VmmSource};

struct Devices {
    gpu: Arc<Gpu>,
    transport: Arc<dyn Transport>,
    input: Arc<Inbox>,
    sound: Arc<VirtioSound>,
    agent_port: Arc<AgentPort>,
}

/// Returns when the supervisor or the only VMM has left, or when something vital has failed.
pub fn main() -> Result<()> {
    let (setup, channel) = virtgpud_ipc::join_supervisor::<(Setup, _)>(Role::Device)?;
    virtgpud_base::sync::end_process_at_panic_of(vhost_user::THREADS);
    virtgpud_base::sync::block_on(async {
        let (supervisor, consoles) = virtgpud_ipc::Endpoint::split_async(channel)?;
        let (mut threads, mut tasks) = (VitalThreads::default(), JoinSet::new());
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
    fn start(setup: Setup, threads: &VitalThreads, tasks: &mut JoinSet<()>) -> io::Result<Self> {
        let profile = Profile { calls: vec![Calls::Accepting, Calls::Sharing], files: Vec::new() };
        profile.enter_like(&setup.sandbox)?;
        virtgpud_screen::share_tiles(setup.tiles.0.into());

        let gpu =
            gpu::start(setup.options.clone(), setup.renderer, setup.renderer_orders, threads)?;
        let (input, relays) = (Arc::<Inbox>::default(), Relays::new(setup.relays));
        for (kind, listener) in Kind::ALL.into_iter().zip(setup.inputs) {
            let Some(listener) = listener else { continue };
            let (device, relays) = (VirtioInput::new(input.device(kind)), relays.clone());
            tasks.spawn(device.clone().run());
            let source = VmmSource::Listener(listener.0.into());
            threads.spawn(kind.name(), move || vhost_user::serve(source, &device, &relays))?;
        }
        let (sound, agent_port) = (Arc::<VirtioSound>::default(), Arc::<AgentPort>::default());
        if let Some(listener) = setup.sound {
            tasks.spawn(sound.clone().run());
            let (source, card, relays) =
                (VmmSource::Listener(listener.0.into()), sound.clone(), relays.clone());
            threads.spawn("sound", move || vhost_user::serve(source, &card, &relays))?;
        }
        if let Some(listener) = setup.agent_port {
            tasks.spawn(agent_port.clone().run());
            let function = Function::of_agent_port(agent_port.clone());
            threads.spawn("agent", move || vfio_user::serve(listener.0.into(), &function))?;
        }
        let transport = transport::start(setup.vmm, &gpu, &setup.options, relays, threads)?;
        Ok(Self { gpu, transport, input, sound, agent_port })
    }

    /// Serves one console after another. Hanging up on one has it replaced.
    async fn serve_consoles(&self, mut consoles: AsyncReceiver<NewConsole>) -> io::Result<()> {
        loop {
            let NewConsole { screens, input, sound, agent_port } = match consoles.receive().await {
                // The supervisor is ending.
                Err(error) if virtgpud_ipc::is_hangup(&error) => return Ok(()),
                received => received?,
            };
            if let Some(channel) = sound {
                self.sound.set_console(channel.split_async()?.0);
            }
            if let Some(channel) = agent_port {
                self.agent_port.set_console(channel.split_async()?.0);
            }
            let error = tokio::select! {
                error = display::serve_console(screens, &self.gpu, &*self.transport) => error,
                error = self.input.serve(input) => error,
            };
            self.input.release_keys();
            virtgpud_screen::trim_tiles();
            if !virtgpud_ipc::is_hangup(&error) {
                warn!("dropped the console: {error}");
            }
        }
    }
}
