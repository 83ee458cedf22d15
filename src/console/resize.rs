//! Having the guest change a head's size.
//!
//! There are two ways, and both are taken. GNOME and KDE follow a monitor's preferred mode, where the
//! VMM can tell them of it. Under X11 the agent sets the mode itself, on any VMM.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::agent::Agent;
use super::device::Device;
use crate::control::AgentStatus;
use crate::control::requests::ModeAnswer;
use crate::limits::MAX_HEADS;
use crate::screen::{ResizeError, Size};
use crate::sync::lock;

/// The agent's modes are a multiple of this wide.
const WIDTH_STEP: u32 = 8;

pub struct Resizer {
    device: Arc<Device>,
    agent: Arc<Agent>,
    /// The last request for each head, which the guest may not have followed yet.
    wanted: Mutex<[Option<Size>; MAX_HEADS]>,
}

/// What becomes of a request while the agent is not there, if nothing else can tell the guest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WithoutAgent {
    Refuse,
    /// It is followed at the next login, as a viewer's window should be.
    Keep,
}

fn for_agent(size: Size) -> Size {
    Size::new(size.width - size.width % WIDTH_STEP, size.height)
}

impl Resizer {
    pub fn new(device: Arc<Device>, agent: Arc<Agent>) -> Arc<Self> {
        Arc::new(Self { device, agent, wanted: Mutex::default() })
    }

    pub async fn resize(
        &self,
        head: usize,
        size: Size,
        without_agent: WithoutAgent,
    ) -> io::Result<Result<(), ResizeError>> {
        let is_kept = match self.agent.status() {
            AgentStatus::Off => false,
            AgentStatus::Absent => without_agent == WithoutAgent::Keep,
            AgentStatus::Connected => true,
        };
        let outcome = self.device.resize(head, size, is_kept).await?;
        if outcome.is_ok() {
            let mut wanted = lock(&self.wanted);
            wanted[head] = Some(for_agent(size));
            self.agent
                .set_monitors(self.device.screens().arrange(|head, now| wanted[head].or(now)));
        }
        Ok(outcome)
    }

    /// Watches for up to `patience` whether the guest takes that size.
    pub async fn watch(&self, head: usize, size: Size, patience: Duration) -> ModeAnswer {
        let has_agent = self.agent.status() == AgentStatus::Connected;
        let is_followed = |shown| shown == size || (has_agent && shown == for_agent(size));
        let picture = self.device.screens().wait_for_size(head, patience, is_followed).await;
        ModeAnswer { followed: picture.is_some_and(is_followed), picture }
    }
}
