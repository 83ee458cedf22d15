//! The clipboard that the guest and its users share. Whoever copied last owns it, and the data
//! crosses only when the other side asks.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::timeout;
use virtgpud_base::sync::lock;
use virtgpud_control::requests::ClipboardType;

use super::content::Content;
use super::message::Capabilities;
use super::{Agent, AgentError};
use crate::limits::{FIRST_GRAB_PATIENCE, GRAB_PATIENCE};

/// Who owns the clipboard, and what is known of its content.
#[derive(Default)]
pub struct Clipboard {
    /// Counts the changes of `owner`.
    serial: u64,
    owner: Owner,
    /// Where the content came from, while the owner is the host.
    source: ClipboardSource,
}

/// The source of the content that the host offers the guest to paste. A viewer's content is taken
/// back when the viewer leaves.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ClipboardSource {
    /// The control API. What it gives stays until someone else copies.
    #[default]
    Script,
    /// A VNC viewer, by its id.
    Viewer(u64),
    /// Any web page. Pages cannot be told apart, since a page's clipboard comes in a request that
    /// names no session.
    Page,
}

/// A guard that lives as long as a viewer is connected. Dropping it takes back what that viewer has
/// given the guest, unless somebody has copied since.
pub struct Presence {
    agent: Arc<Agent>,
    pub source: ClipboardSource,
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.agent.clipboard.send_if_modified(|clipboard| {
            let is_given =
                matches!(clipboard.owner, Owner::Host(_)) && clipboard.source == self.source;
            if is_given {
                clipboard.change(Owner::Withdrawn);
            }
            is_given
        });
    }
}

impl Clipboard {
    fn change(&mut self, owner: Owner) {
        self.serial += 1;
        self.owner = owner;
    }

    fn give(&mut self, content: Content, source: ClipboardSource) {
        self.change(Owner::Host(content));
        self.source = source;
    }
}

/// Who has copied last.
#[derive(Default)]
enum Owner {
    #[default]
    Nobody,
    /// The guest, which offers its content in these types.
    Guest(Vec<ClipboardType>),
    /// A viewer or a script, which has given this content.
    Host(Content),
    /// Nobody, since the viewer that gave the content has left. The agent must be told so.
    Withdrawn,
}

/// Follows what the guest copies.
pub struct GuestCopies(watch::Receiver<Clipboard>);

impl GuestCopies {
    /// Whether the guest owns the clipboard, and offers a text.
    pub fn is_text(&self) -> bool {
        matches!(&self.0.borrow().owner, Owner::Guest(types) if types.contains(&ClipboardType::Text))
    }

    /// Waits until the guest has copied a text.
    pub async fn next_text(&mut self) {
        while self.0.changed().await.is_ok() && !self.is_text() {}
    }

    /// Waits until the guest has copied anything. Returns the types in which that can be fetched.
    pub async fn next(&mut self) -> Vec<ClipboardType> {
        while self.0.changed().await.is_ok() {
            if let Owner::Guest(types) = &self.0.borrow().owner {
                return types.clone();
            }
        }
        std::future::pending().await
    }
}

/// What viewers and scripts do with the clipboard.
impl Agent {
    /// Starts following what the guest copies.
    pub fn guest_copies(&self) -> GuestCopies {
        let copies = GuestCopies(self.clipboard.subscribe());
        self.newcomer.notify_one();
        copies
    }

    /// Records that `source` is connected, until the guard is dropped.
    pub fn note_presence(self: &Arc<Self>, source: ClipboardSource) -> Presence {
        Presence { agent: self.clone(), source }
    }

    /// Gives the guest `content` to paste. If no agent is running, the next one gets it.
    pub fn offer(&self, content: Content, source: ClipboardSource) -> Result<(), AgentError> {
        if !self.policy.allows_to_guest() {
            return Err(AgentError::Forbidden);
        }
        self.clipboard.send_modify(|clipboard| clipboard.give(content, source));
        Ok(())
    }

    /// Gives the guest `content` from a web page. Returns once a paste in the guest would get it,
    /// so that the keys that paste can follow.
    pub async fn hand_over(&self, content: Content) -> Result<(), AgentError> {
        if !self.policy.allows_to_guest() {
            return Err(AgentError::Forbidden);
        }
        if self.is_echo(&content) {
            return Ok(());
        }
        let session = self.session()?;
        let kind = content.kind;
        let _turn = session.last_fetched.lock().await;
        // Returning false stores the owner without waking the link's writer. That would send a grab
        // of its own, perhaps after the request below, so the grab is sent from here.
        self.clipboard.send_if_modified(|clipboard| {
            clipboard.give(content, ClipboardSource::Page);
            false
        });
        // While this receiver exists, the guest's requests do not count as pastes.
        let mut guest_requests = session.guest_requests.subscribe();
        session.send(session.capabilities.grab(kind)).await?;
        // The agent confirms no grab. But it works in order, and answers a request even if only to
        // say that the clipboard is not its own.
        session.request_clipboard(session.capabilities.request(kind)).await?;
        // A Wayland desktop hears of it later, through Xwayland. GNOME then fetches it at once.
        let fetch_wait = match *lock(&session.fetches_at_once) {
            None => FIRST_GRAB_PATIENCE,
            Some(true) => *GRAB_PATIENCE.end(),
            Some(false) => *GRAB_PATIENCE.start(),
        };
        let is_fetched = timeout(fetch_wait, guest_requests.changed()).await.is_ok();
        *lock(&session.fetches_at_once).get_or_insert(false) |= is_fetched;
        Ok(())
    }

    /// A receiver that changes when a program in the guest asks for what it was given. A request
    /// during [`Self::hand_over`] does not count.
    pub fn pastes(&self) -> watch::Receiver<()> {
        self.pastes.subscribe()
    }

    /// Returns once the agent has dealt with all that it has been sent.
    pub async fn catch_up(&self) -> Result<(), AgentError> {
        let session = self.session()?;
        let _turn = session.last_fetched.lock().await;
        session.request_clipboard(session.capabilities.empty_request()).await.map(drop)
    }

    /// With a built-in desktop, returns once both sides know all that either has copied so far. Its agent
    /// starts following the guest's copies only then.
    pub async fn synchronise(&self) -> Result<(), AgentError> {
        if self.is_built_in() { self.catch_up().await } else { Ok(()) }
    }

    /// Fails unless an agent is running.
    pub fn require_presence(&self) -> Result<(), AgentError> {
        self.session().map(drop)
    }

    /// Whether `content` is what the guest has just handed out. Viewers send that back, and taking
    /// it would cost the guest the other types of what it has copied.
    pub fn is_echo(&self, content: &Content) -> bool {
        let serial = self.clipboard.borrow().serial;
        let is_same =
            |(fetched_at, fetched): &(u64, Content)| *fetched_at == serial && fetched == content;
        self.session().is_ok_and(|session| {
            session.last_fetched.try_lock().is_ok_and(|last| last.as_ref().is_some_and(is_same))
        })
    }

    /// The content that the guest would paste, as the type `wanted`. Without a type, that is text
    /// if there is any.
    pub async fn fetch(&self, wanted: Option<ClipboardType>) -> Result<Content, AgentError> {
        if !self.policy.allows_from_guest() {
            return Err(AgentError::Forbidden);
        }
        let session = self.session()?;
        let mut fetched = session.last_fetched.lock().await;
        let fits = |kind: ClipboardType| wanted.is_none_or(|wanted| wanted == kind);
        let (serial, kind) = match &*self.clipboard.borrow() {
            Clipboard { owner: Owner::Host(content), .. } if fits(content.kind) => {
                return Ok(content.clone());
            }
            Clipboard { serial, owner: Owner::Guest(types), .. } => {
                (*serial, types.iter().copied().find(|&kind| fits(kind)))
            }
            Clipboard { serial, .. } => (*serial, None),
        };
        let kind = kind.ok_or(AgentError::Empty(match wanted {
            Some(ClipboardType::Text) => "text",
            Some(ClipboardType::Png) => "picture",
            None => "text or picture",
        }))?;
        if let Some((fetched_at, content)) = &*fetched
            && *fetched_at == serial
            && content.kind == kind
        {
            return Ok(content.clone());
        }
        let content = session.request_clipboard(session.capabilities.request(kind)).await?;
        let content = content.filter(|content| content.kind == kind).ok_or(AgentError::Withheld)?;
        *fetched = Some((serial, content.clone()));
        Ok(content)
    }
}

/// What the connection to the agent does with the clipboard.
impl Agent {
    fn set_owner(&self, owner: Owner) {
        self.clipboard.send_modify(|clipboard| clipboard.change(owner));
    }

    /// Keeps a built-in desktop's agent following the guest's copies, while anybody here follows them.
    pub(super) async fn serve_followers(&self) -> Infallible {
        loop {
            self.newcomer.notified().await;
            // One receiver is the link's own.
            if self.clipboard.receiver_count() > 1 {
                let _ = self.synchronise().await;
            }
        }
    }

    /// Empties the clipboard, whoever owns it.
    pub(super) fn forget_clipboard(&self) {
        self.set_owner(Owner::Nobody);
    }

    /// Records that the guest has copied something, which it offers in `types`.
    pub(super) fn note_guest_clipboard(&self, types: Vec<ClipboardType>) {
        let is_visible = self.policy.allows_from_guest();
        self.set_owner(Owner::Guest(if is_visible { types } else { Vec::new() }));
    }

    /// Records that the guest no longer offers what it had copied.
    pub(super) fn forget_guest_clipboard(&self) {
        if matches!(self.clipboard.borrow().owner, Owner::Guest(_)) {
            self.set_owner(Owner::Nobody);
        }
    }

    /// The message that tells the agent that the host owns the clipboard, if it does.
    pub(super) fn grab_message(&self) -> Option<Vec<u8>> {
        match &self.clipboard.borrow().owner {
            Owner::Host(content) => Some(self.session().ok()?.capabilities.grab(content.kind)),
            _ => None,
        }
    }

    /// What the agent must hear after a change of the clipboard, if anything.
    pub(super) fn change_message(&self) -> Option<Vec<u8>> {
        if matches!(self.clipboard.borrow().owner, Owner::Withdrawn) {
            return Some(self.session().ok()?.capabilities.release());
        }
        self.grab_message()
    }

    /// The answer to the agent's request for the host's content as `kind`.
    pub(super) fn provide(&self, kind: Option<ClipboardType>, agent: Capabilities) -> Vec<u8> {
        match &self.clipboard.borrow().owner {
            Owner::Host(content) if Some(content.kind) != kind => agent.clipboard(None, &[]),
            Owner::Host(Content { kind: ClipboardType::Text, data }) if agent.uses_crlf() => agent
                .clipboard(kind, String::from_utf8_lossy(data).replace('\n', "\r\n").as_bytes()),
            Owner::Host(content) => agent.clipboard(kind, &content.data),
            _ => agent.clipboard(None, &[]),
        }
    }
}
