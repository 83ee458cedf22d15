//! Between the console and the supervisor, which holds QEMU's monitor: all that the console may have
//! QEMU do, apart from [input](super::input).

use serde::{Deserialize, Serialize};
use virtgpud_base::descriptor::Fd;
use virtgpud_control::requests::PowerAction;

use super::{Endpoint, Message, input};

/// The console's ends of its channels to QEMU's monitor.
#[derive(Serialize, Deserialize)]
pub struct MonitorChannels {
    pub commands: Endpoint<Command, Event>,
    pub input: Endpoint<input::Report, input::SinkState>,
    /// The file that [`Command::Screendump`] fills, opened only for reading.
    pub screendump: Fd,
}

/// What the console asks of QEMU. Each command gets an [`Event::Answer`], in order.
#[derive(Serialize, Deserialize)]
pub enum Command {
    /// Writes the boot screen as a binary PPM.
    Screendump,
    Power(PowerAction),
}

/// What the supervisor tells the console about QEMU.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// Comes first, and at each change.
    State(State),
    Answer(Result<(), String>),
}

/// What the supervisor knows about QEMU.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct State {
    pub is_connected: bool,
    /// The machine has a card that firmware can draw on.
    pub has_boot_screen: bool,
    /// How often the machine has been reset.
    pub resets: u64,
    /// How often the agent's port has been closed, by a reset or by the guest.
    pub agent_closings: u64,
}

impl Message for Command {}
impl Message for Event {}
