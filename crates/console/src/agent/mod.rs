//! Talking to spice-vdagent in the guest, about the clipboard, files, and the sizes of monitors.
//!
//! The agent runs only during a graphical login, and is as little trusted as the rest of the guest. The built-in
//! desktops of `run` and `start` have an agent of our own, for the clipboard alone.

mod clipboard;
mod content;
mod link;
mod message;
mod session;
mod transfer;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use virtgpud_base::sync::lock;
use virtgpud_control::AgentStatus;
use virtgpud_control::limits::MAX_AGENT_CLIPBOARD_BYTES;
use virtgpud_ipc::console::ClipboardPolicy;
use virtgpud_screen::Rect;

use self::clipboard::Clipboard;
pub use self::clipboard::{ClipboardSource, GuestCopies, Presence};
pub use self::content::Content;
pub use self::link::Source;
#[cfg(any(test, fuzzing))]
pub use self::message::{Capabilities, Incoming};
use self::session::Session;

/// The console's view of the guest's agent. It outlives the agents that come and go with logins.
pub struct Agent {
    /// Whether the backend has a socket or a port for an agent.
    is_served: bool,
    policy: ClipboardPolicy,
    /// The agent that is running now.
    session: Mutex<Option<Arc<Session>>>,
    clipboard: watch::Sender<Clipboard>,
    /// Changes when a program in the guest pastes what the host has given it.
    pastes: watch::Sender<()>,
    /// Where the user wants each head, once they have resized one.
    monitors: watch::Sender<Vec<Rect>>,
    /// Notified when the guest closes the agent's port.
    may_have_left: Notify,
    /// Notified when an agent or a follower of the guest's copies has come.
    newcomer: Notify,
}

/// Why a request to the agent has failed.
#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("the guest's agent has no socket; use `virtgpud qemu --desktop`, or --agent-socket")]
    NotServed,
    #[error(
        "the guest's agent is not running; install spice-vdagent there, and log in to a desktop"
    )]
    Absent,
    #[error("the guest's agent has left")]
    Left,
    #[error("the guest's agent has not answered in {0:?}")]
    Silent(Duration),
    #[error("--clipboard does not allow that direction")]
    Forbidden,
    #[error("the guest's clipboard holds no {0}")]
    Empty(&'static str),
    #[error(
        "the guest has not handed its clipboard over; it may be above the limit of {} MiB",
        MAX_AGENT_CLIPBOARD_BYTES >> 20
    )]
    Withheld,
    #[error("the guest has refused the file: {0}")]
    Refused(&'static str),
    #[error("{0}")]
    BadInput(&'static str),
}

impl Agent {
    pub fn new(is_served: bool, policy: ClipboardPolicy) -> Arc<Self> {
        Arc::new(Self {
            is_served,
            policy,
            session: Mutex::default(),
            clipboard: watch::Sender::default(),
            pastes: watch::Sender::default(),
            monitors: watch::Sender::default(),
            may_have_left: Notify::new(),
            newcomer: Notify::new(),
        })
    }

    /// Whether an agent is running.
    pub fn status(&self) -> AgentStatus {
        match self.session() {
            Ok(_) => AgentStatus::Connected,
            Err(AgentError::NotServed) => AgentStatus::Off,
            Err(_) => AgentStatus::Absent,
        }
    }

    /// Whether a built-in desktop's agent is running, which neither resizes nor takes files.
    pub fn is_built_in(&self) -> bool {
        self.session().is_ok_and(|session| session.capabilities.is_built_in())
    }

    /// Whether an agent is running that lays the monitors out.
    pub fn resizes(&self) -> bool {
        self.session().is_ok_and(|session| !session.capabilities.is_built_in())
    }

    fn session(&self) -> Result<Arc<Session>, AgentError> {
        let error = if self.is_served { AgentError::Absent } else { AgentError::NotServed };
        lock(&self.session).clone().ok_or(error)
    }

    /// Asks the agent to lay the monitors out at `places`, now or when it next connects.
    pub fn set_monitors(&self, places: Vec<Rect>) {
        self.monitors.send_replace(places);
    }

    /// Records that the guest has closed the agent's port. QEMU says so on its monitor, but not
    /// through the port's socket.
    pub fn note_departure(&self) {
        self.may_have_left.notify_waiters();
    }
}
