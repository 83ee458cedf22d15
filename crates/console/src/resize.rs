//! Having the guest change a head's size.
//!
//! There are two ways, and both are taken. GNOME follows a monitor's preferred mode, where the
//! VMM can tell the guest of it. Under X11 the agent sets the mode itself, on any VMM.
//!
//! sway and weston look at the preferred mode only when a monitor is plugged in. Unplugging it is left
//! to an option, since XFCE then turns the screen off for good.

use std::io;
use std::sync::{self, Arc};
use std::time::Duration;

use tokio::sync::Mutex;
use virtgpud_base::sync::lock;
use virtgpud_control::AgentStatus;
use virtgpud_control::requests::ModeAnswer;
use virtgpud_screen::limits::MAX_HEADS;
use virtgpud_screen::{ResizeError, Size};

use super::agent::Agent;
use super::device::Device;
use crate::limits::REPLUG_DEADLINE;

/// The agent's modes are a multiple of this wide.
const WIDTH_STEP: u32 = 8;

pub struct Resizer {
    device: Arc<Device>,
    agent: Arc<Agent>,
    /// The last request for each head, which the guest may not have followed yet. Held during a resize.
    wanted: Mutex<[Option<Size>; MAX_HEADS]>,
    /// For each head, who has asked for which size. The last one holds.
    claims: sync::Mutex<[Vec<(Asker, Size)>; MAX_HEADS]>,
    replugs: bool,
}

/// Who asks for a size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    /// The control API. It is refused if nothing can tell the guest now.
    Script,
    /// A viewer, by its id. If the agent is not there, the guest follows at the next login.
    Viewer(u64),
}

fn for_agent(size: Size) -> Size {
    Size::new(size.width - size.width % WIDTH_STEP, size.height)
}

impl Resizer {
    pub fn new(device: Arc<Device>, agent: Arc<Agent>, replugs: bool) -> Arc<Self> {
        Arc::new(Self {
            device,
            agent,
            wanted: Mutex::default(),
            claims: Default::default(),
            replugs,
        })
    }

    /// It goes on if the caller leaves, so that no monitor stays unplugged.
    pub async fn resize(
        self: &Arc<Self>,
        head: usize,
        size: Size,
        asker: Asker,
    ) -> io::Result<Result<(), ResizeError>> {
        if size.is_mode() {
            let claims = &mut lock(&self.claims)[head];
            claims.retain(|(earlier, _)| *earlier != asker);
            claims.push((asker, size));
        }
        let resizer = self.clone();
        tokio::spawn(async move { resizer.tell_guest(head, size, asker).await }).await?
    }

    /// Whose size the head was last asked to take.
    pub fn last_asker(&self, head: usize) -> Option<Asker> {
        lock(&self.claims)[head].last().map(|(asker, _)| *asker)
    }

    /// A viewer has left. If the size was its own, the head goes back to the size that it displaced.
    pub fn forget(self: &Arc<Self>, head: usize, viewer: Asker) {
        let was_last = self.last_asker(head) == Some(viewer);
        let claims = &mut lock(&self.claims)[head];
        claims.retain(|(asker, _)| *asker != viewer);
        if let Some(&(asker @ Asker::Viewer(_), size)) = claims.last().filter(|_| was_last) {
            let resizer = self.clone();
            tokio::spawn(async move { resizer.tell_guest(head, size, asker).await });
        }
    }

    /// Without `size`, the monitor is as it was last.
    pub async fn plug(
        &self,
        head: usize,
        size: Option<Size>,
    ) -> io::Result<Result<(), ResizeError>> {
        let _turn = self.wanted.lock().await;
        self.device.plug(head, size).await
    }

    /// Until it is plugged in again, or resized.
    pub async fn unplug(&self, head: usize) -> io::Result<Result<(), ResizeError>> {
        let mut wanted = self.wanted.lock().await;
        wanted[head] = None;
        self.device.unplug(head, false).await
    }

    /// Returns whether the monitor is now unplugged.
    async fn unplug_for(&self, head: usize, size: Size) -> io::Result<bool> {
        let screens = self.device.screens();
        let is_other = screens.place(head).is_some_and(|(place, _)| place.size() != size);
        let is_unplugged = self.replugs
            && is_other
            && size.is_mode()
            && self.device.unplug(head, true).await?.is_ok();
        if is_unplugged {
            screens.wait_for_size(head, REPLUG_DEADLINE, |shown| shown.is_none()).await;
        }
        Ok(is_unplugged)
    }

    async fn tell_guest(
        &self,
        head: usize,
        size: Size,
        asker: Asker,
    ) -> io::Result<Result<(), ResizeError>> {
        let mut wanted = self.wanted.lock().await;
        let is_kept = self.unplug_for(head, size).await?
            || match self.agent.status() {
                AgentStatus::Off => false,
                AgentStatus::Absent => asker != Asker::Script,
                AgentStatus::Connected => true,
            };
        let outcome = self.device.resize(head, size, is_kept).await?;
        if outcome.is_ok() {
            wanted[head] = Some(for_agent(size));
            self.agent
                .set_monitors(self.device.screens().arrange(|head, now| wanted[head].or(now)));
        }
        Ok(outcome)
    }

    /// Watches for up to `patience` whether the guest takes that size.
    pub async fn watch(&self, head: usize, size: Size, patience: Duration) -> ModeAnswer {
        let has_agent = self.agent.status() == AgentStatus::Connected;
        let is_followed =
            |shown| shown == Some(size) || (has_agent && shown == Some(for_agent(size)));
        let picture = self.device.screens().wait_for_size(head, patience, is_followed).await;
        ModeAnswer { followed: is_followed(picture), picture }
    }
}
