//! The link to spice-vdagent in the guest: the clipboard, files, and the sizes of monitors.
//!
//! The agent runs only during a graphical login, and is as little trusted as the rest of the guest.

mod clipboard;
mod link;
mod message;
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
pub use self::clipboard::{Content, Giver, GuestCopies, Presence};
use self::link::Session;
pub use self::link::Source;
#[cfg(any(test, fuzzing))]
pub use self::message::{Capabilities, Incoming};

pub struct Agent {
    /// There is a socket for it.
    is_served: bool,
    policy: ClipboardPolicy,
    session: Mutex<Option<Arc<Session>>>,
    clipboard: watch::Sender<Clipboard>,
    pastes: watch::Sender<()>,
    /// Where the user wants each head, once they have resized one.
    monitors: watch::Sender<Vec<Rect>>,
    may_have_left: Notify,
}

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
        let (session, clipboard, pastes, monitors, may_have_left) = Default::default();
        Arc::new(Self { is_served, policy, session, clipboard, pastes, monitors, may_have_left })
    }

    pub fn status(&self) -> AgentStatus {
        match self.session() {
            Ok(_) => AgentStatus::Connected,
            Err(AgentError::NotServed) => AgentStatus::Off,
            Err(_) => AgentStatus::Absent,
        }
    }

    fn session(&self) -> Result<Arc<Session>, AgentError> {
        let lack = if self.is_served { AgentError::Absent } else { AgentError::NotServed };
        lock(&self.session).clone().ok_or(lack)
    }

    /// Asks the agent for these monitors, now or when it comes.
    pub fn set_monitors(&self, places: Vec<Rect>) {
        self.monitors.send_replace(places);
    }

    /// The guest has closed the agent's port, which QEMU does not pass on through the socket.
    pub fn note_departure(&self) {
        self.may_have_left.notify_waiters();
    }
}
