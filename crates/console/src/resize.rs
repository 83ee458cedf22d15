//! Having the guest change a head's size.
//!
//! A resize goes to the guest in two ways at once. GNOME follows a monitor's preferred mode, where the
//! VMM can tell the guest of it. Under X11 the agent sets the mode itself, on any VMM.
//!
//! sway and weston look at the preferred mode only when a monitor is plugged in. Unplugging it for
//! a resize takes `--replug`, since XFCE then turns the screen off for good.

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

/// The width of each mode that the agent sets is a multiple of this.
const WIDTH_STEP: u32 = 8;

/// Passes requests for a head's size on to the guest, one at a time.
pub struct Resizer {
    device: Arc<Device>,
    agent: Arc<Agent>,
    /// The last size asked of each head, which the guest may not have applied yet. The lock is held
    /// throughout a resize.
    wanted: Mutex<[Option<Size>; MAX_HEADS]>,
    /// For each head, who has asked for which size, oldest first. The last claim is in force.
    claims: sync::Mutex<[Vec<(Requester, Size)>; MAX_HEADS]>,
    /// Whether a resize unplugs the monitor first.
    replugs: bool,
}

/// Who has requested a new size for a head.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Requester {
    /// The control API. Its request is refused if nothing can tell the guest now.
    Script,
    /// A viewer, by its id. If the agent is not running, the guest resizes at the next login.
    Viewer(u64),
}

fn rounded_for_agent(size: Size) -> Size {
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

    /// Asks the guest to give `head` the mode `size`.
    ///
    /// The work goes on even if the caller drops this future, so that no monitor stays unplugged.
    pub async fn resize(
        self: &Arc<Self>,
        head: usize,
        size: Size,
        requester: Requester,
    ) -> io::Result<Result<(), ResizeError>> {
        if size.is_mode() {
            let claims = &mut lock(&self.claims)[head];
            claims.retain(|(earlier, _)| *earlier != requester);
            claims.push((requester, size));
        }
        let resizer = self.clone();
        tokio::spawn(async move { resizer.tell_guest(head, size, requester).await }).await?
    }

    /// Who has made the last request for the size of `head`.
    pub fn last_requester(&self, head: usize) -> Option<Requester> {
        lock(&self.claims)[head].last().map(|(requester, _)| *requester)
    }

    /// Drops the claim of a viewer that has left. If that claim was in force, and had displaced
    /// another viewer's, the head goes back to that viewer's size.
    pub fn forget(self: &Arc<Self>, head: usize, viewer: Requester) {
        let was_last = self.last_requester(head) == Some(viewer);
        let claims = &mut lock(&self.claims)[head];
        claims.retain(|(requester, _)| *requester != viewer);
        if was_last && let Some(&(requester @ Requester::Viewer(_), size)) = claims.last() {
            let resizer = self.clone();
            tokio::spawn(async move { resizer.tell_guest(head, size, requester).await });
        }
    }

    /// Plugs a monitor into `head`. Without `size`, it has the mode that it had last.
    pub async fn plug(
        &self,
        head: usize,
        size: Option<Size>,
    ) -> io::Result<Result<(), ResizeError>> {
        let _turn = self.wanted.lock().await;
        self.device.plug(head, size).await
    }

    /// Unplugs the monitor of `head`, until it is plugged in again or resized.
    pub async fn unplug(&self, head: usize) -> io::Result<Result<(), ResizeError>> {
        let mut wanted = self.wanted.lock().await;
        wanted[head] = None;
        self.device.unplug(head, false).await
    }

    /// With `--replug`, unplugs the monitor of `head` if it has another size than `size`, and waits
    /// for the guest to notice. Returns whether the monitor is now unplugged.
    async fn unplug_before_resize(&self, head: usize, size: Size) -> io::Result<bool> {
        let screens = self.device.screens();
        let is_other = screens.place(head).is_some_and(|place| place.rect.size() != size);
        let is_unplugged = self.replugs
            && is_other
            && size.is_mode()
            && self.device.unplug(head, true).await?.is_ok();
        if is_unplugged {
            screens.wait_for_size(head, REPLUG_DEADLINE, |shown| shown.is_none()).await;
        }
        Ok(is_unplugged)
    }

    /// Sends the new size through the device, and then to the agent.
    async fn tell_guest(
        &self,
        head: usize,
        size: Size,
        requester: Requester,
    ) -> io::Result<Result<(), ResizeError>> {
        let mut wanted = self.wanted.lock().await;
        let is_unplugged = self.unplug_before_resize(head, size).await?;
        let agent_will_apply = match self.agent.status() {
            AgentStatus::Off => false,
            AgentStatus::Absent => requester != Requester::Script,
            AgentStatus::Connected => self.agent.resizes(),
        };
        let is_kept = is_unplugged || agent_will_apply;
        let outcome = self.device.resize(head, size, is_kept).await?;
        if outcome.is_ok() {
            wanted[head] = Some(rounded_for_agent(size));
            self.agent
                .set_monitors(self.device.screens().arrange(|head, now| wanted[head].or(now)));
        }
        Ok(outcome)
    }

    /// Waits up to `timeout` for `head` to show `size`, or the size that the agent rounds it to.
    pub async fn watch(&self, head: usize, size: Size, timeout: Duration) -> ModeAnswer {
        let has_agent = self.agent.resizes();
        let is_followed =
            |shown| shown == Some(size) || (has_agent && shown == Some(rounded_for_agent(size)));
        let picture = self.device.screens().wait_for_size(head, timeout, is_followed).await;
        ModeAnswer { followed: is_followed(picture), picture }
    }
}
