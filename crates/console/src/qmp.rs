//! QEMU's monitor, as the console reaches it through the supervisor.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use virtgpud_ipc::qmp::{Command, Event};
use virtgpud_ipc::{AsyncSender, Endpoint};

use super::Tasks;
use super::agent::Agent;
use super::calls::Calls;
use super::device::Device;

pub struct Qmp {
    commands: AsyncSender<Command>,
    calls: Calls<Result<(), String>>,
    is_connected: AtomicBool,
}

impl Qmp {
    pub fn connect(
        channel: Endpoint<Command, Event>,
        device: Arc<Device>,
        agent: Arc<Agent>,
        tasks: &mut Tasks,
    ) -> io::Result<Arc<Self>> {
        let (commands, mut events) = channel.split_async()?;
        let (calls, is_connected) = (Calls::new("monitor of QEMU"), AtomicBool::new(false));
        let qmp = Arc::new(Self { commands, calls, is_connected });
        let (listener, mut known) = (qmp.clone(), None);
        tasks.spawn(async move {
            loop {
                match events.receive().await? {
                    Event::Answer(answer) => listener.calls.answer(answer),
                    Event::State(state) => {
                        let earlier = known.replace(state).unwrap_or(state);
                        if state.resets != earlier.resets {
                            device.note_machine_reset();
                        }
                        if state.agent_closings != earlier.agent_closings {
                            agent.note_departure();
                        }
                        device.screens().boot_screen().set_exists(state.has_boot_screen);
                        listener.is_connected.store(state.is_connected, Relaxed);
                    }
                }
            }
        });
        Ok(qmp)
    }

    pub fn is_connected(&self) -> bool {
        self.is_connected.load(Relaxed)
    }

    pub async fn execute(&self, command: Command) -> io::Result<()> {
        self.calls.call(|| self.commands.post(&command)).await?.map_err(io::Error::other)
    }
}
