//! QEMU's monitor, as the console reaches it through the supervisor.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use virtgpud_ipc::qmp::{Command, Event};
use virtgpud_ipc::{AsyncSender, Endpoint};

use super::agent::Agent;
use super::calls::Calls;
use super::device::Device;
use crate::tasks::Tasks;

/// The console's end of the channel on which the supervisor relays QEMU's monitor.
pub struct Qmp {
    commands: AsyncSender<Command>,
    calls: Calls<Result<(), String>>,
    is_connected: AtomicBool,
}

impl Qmp {
    /// Starts following QEMU's state, and passes its changes on to `device` and `agent`.
    pub fn connect(
        channel: Endpoint<Command, Event>,
        device: Arc<Device>,
        agent: Arc<Agent>,
        tasks: &mut Tasks,
    ) -> io::Result<Arc<Self>> {
        let (commands, mut events) = channel.split_async()?;
        let qmp = Arc::new(Self {
            commands,
            calls: Calls::new("monitor of QEMU"),
            is_connected: AtomicBool::new(false),
        });
        let listener = qmp.clone();
        let mut last_state = None;
        tasks.spawn(async move {
            loop {
                match events.receive().await? {
                    Event::Answer(answer) => listener.calls.answer(answer),
                    Event::State(state) => {
                        let earlier = last_state.replace(state).unwrap_or(state);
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

    /// Whether QEMU is connected to the monitor's socket.
    pub fn is_connected(&self) -> bool {
        self.is_connected.load(Relaxed)
    }

    /// Has QEMU run `command`, and returns once it has answered.
    pub async fn execute(&self, command: Command) -> io::Result<()> {
        self.calls.call(|| self.commands.post(&command)).await?.map_err(io::Error::other)
    }
}
