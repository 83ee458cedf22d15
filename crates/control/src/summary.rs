//! The short form of a machine's status, for lists of machines.

use serde::Serialize;
use virtgpud_screen::Size;

use super::{Signal, Status};
use crate::limits::STUCK_AFTER;

/// How a machine is doing, in one word.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum State {
    /// The machine waits for its VMM to connect, or for its Pod to start.
    Waiting,
    /// The guest's driver is not running: it has yet to load, or the VM is paused.
    Booting,
    Running,
    /// The renderer makes no progress.
    Stuck,
    /// The machine does not answer.
    Unreachable,
    #[default]
    Unknown,
}

impl From<State> for &str {
    fn from(state: State) -> Self {
        match state {
            State::Waiting => "waiting",
            State::Booting => "booting",
            State::Running => "running",
            State::Stuck => "stuck",
            State::Unreachable => "unreachable",
            State::Unknown => "unknown",
        }
    }
}

/// One machine's line in a list.
#[derive(Clone, Default, Serialize)]
pub struct Summary {
    pub state: State,
    /// Why the machine is not running.
    pub problem: Option<String>,
    /// `gpu`, `software`, `2d`, or `vnc` for another server's screen.
    pub renderer: Option<String>,
    /// The host GPU: its model, and its id.
    pub gpu: Option<String>,
    /// The size of the first head's picture.
    pub size: Option<Size>,
    /// How many viewers are connected.
    pub viewers: Option<usize>,
}

impl Summary {
    /// The summary of a machine of which nothing is known but why it is not running.
    pub fn not_running(state: State, problem: impl ToString) -> Self {
        Self { state, problem: Some(problem.to_string()), ..Self::default() }
    }
}

impl From<&Status> for Summary {
    fn from(status: &Status) -> Self {
        let Status { renderer, vmm, .. } = status;
        let state = if !vmm.connected {
            Self::not_running(State::Waiting, Signal::NoVmm.reason())
        } else if status.device.stalled_seconds > STUCK_AFTER.as_secs_f64() {
            Self::not_running(State::Stuck, "the renderer makes no progress")
        } else if !vmm.running {
            Self::not_running(State::Booting, "the guest has no display driver yet, or is paused")
        } else {
            Self { state: State::Running, ..Self::default() }
        };
        let model = renderer.name.as_deref().unwrap_or_default();
        Self {
            renderer: Some(renderer.kind.clone()),
            gpu: renderer.gpu.as_ref().map(|id| format!("{model} at {id}")),
            size: status.heads.first().and_then(|head| head.picture),
            viewers: Some(status.viewers.len()),
            ..state
        }
    }
}
