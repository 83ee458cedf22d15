//! The clipboard that the guest and its users share. Whoever copied last owns it, and the data
//! crosses only when the other side asks.

use std::sync::Arc;

use axum::body::Bytes;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use virtgpud_base::sync::lock;
use virtgpud_control::requests::ClipboardType;

use super::link::{Session, promptly};
use super::message::Capabilities;
use super::{Agent, AgentError};
use crate::limits::{FIRST_GRAB_PATIENCE, GRAB_PATIENCE};

#[derive(Default)]
pub struct Clipboard {
    /// Counts the changes of `owner`.
    serial: u64,
    owner: Owner,
    /// Who gave the content, while the owner is the host.
    giver: Giver,
}

/// Who has given the guest something to paste. A viewer's clipboard is taken back when it leaves.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Giver {
    /// The control API. Its content stays.
    #[default]
    Script,
    /// A VNC viewer, by its id.
    Viewer(u64),
    /// Any web page. Its clipboard comes in a request of its own, which names no session.
    Page,
}

/// Dropping it takes back what its giver has given, unless somebody has copied since.
pub struct Presence {
    agent: Arc<Agent>,
    pub giver: Giver,
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.agent.clipboard.send_if_modified(|it| {
            let is_given = matches!(it.owner, Owner::Host(_)) && it.giver == self.giver;
            if is_given {
                it.change(Owner::Withdrawn);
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

    fn give(&mut self, content: Content, giver: Giver) {
        self.change(Owner::Host(content));
        self.giver = giver;
    }
}

#[derive(Default)]
enum Owner {
    #[default]
    Nobody,
    Guest(Vec<ClipboardType>),
    Host(Content),
    /// Nobody, since the viewer whose content it was has left.
    Withdrawn,
}

/// Text is UTF-8, with a line feed alone at the end of a line.
#[derive(Clone, PartialEq, Eq)]
pub struct Content {
    pub kind: ClipboardType,
    pub data: Bytes,
}

impl Content {
    /// Programs in C often send the NUL that ends their string.
    pub fn text(text: &str) -> Self {
        let text = text.trim_end_matches('\0');
        Self { kind: ClipboardType::Text, data: text.replace("\r\n", "\n").into() }
    }

    /// What a user has sent, which is a picture if it looks like one.
    pub fn parse(data: Bytes) -> Result<Self, AgentError> {
        match ClipboardType::of(&data) {
            kind @ ClipboardType::Png => Ok(Self { kind, data }),
            ClipboardType::Text => str::from_utf8(&data)
                .map(|text| Self::text(text.trim_start_matches('\u{feff}')))
                .map_err(|_| AgentError::BadInput("the clipboard takes UTF-8 text or a PNG")),
        }
    }

    /// `None` for nothing, which is how the agent refuses.
    pub(super) fn from_guest(kind: ClipboardType, data: Vec<u8>) -> Option<Self> {
        (!data.is_empty()).then(|| match kind {
            ClipboardType::Text => Self::text(&String::from_utf8_lossy(&data)),
            ClipboardType::Png => Self { kind, data: data.into() },
        })
    }
}

/// Follows what the guest copies.
pub struct GuestCopies(watch::Receiver<Clipboard>);

impl GuestCopies {
    pub fn is_text(&self) -> bool {
        matches!(&self.0.borrow().owner, Owner::Guest(types) if types.contains(&ClipboardType::Text))
    }

    /// Waits until the guest has copied a text.
    pub async fn next_text(&mut self) {
        while self.0.changed().await.is_ok() && !self.is_text() {}
    }

    /// Waits until the guest has copied anything. Returns the forms in which it may be fetched.
    pub async fn next(&mut self) -> Vec<ClipboardType> {
        while self.0.changed().await.is_ok() {
            if let Owner::Guest(types) = &self.0.borrow().owner {
                return types.clone();
            }
        }
        std::future::pending().await
    }
}

/// The users' side.
impl Agent {
    pub fn guest_copies(&self) -> GuestCopies {
        GuestCopies(self.clipboard.subscribe())
    }

    pub fn note_presence(self: &Arc<Self>, giver: Giver) -> Presence {
        Presence { agent: self.clone(), giver }
    }

    /// Without an agent, it waits for the next one.
    pub fn offer(&self, content: Content, giver: Giver) -> Result<(), AgentError> {
        if !self.policy.allows_to_guest() {
            return Err(AgentError::Forbidden);
        }
        self.clipboard.send_modify(|it| it.give(content, giver));
        Ok(())
    }

    /// For a page. Returns once a paste in the guest would get `content`, so that the keys for one can follow.
    pub async fn hand_over(&self, content: Content) -> Result<(), AgentError> {
        if !self.policy.allows_to_guest() {
            return Err(AgentError::Forbidden);
        } else if self.is_echo(&content) {
            return Ok(());
        }
        let (session, kind) = (self.session()?, content.kind);
        let _turn = session.fetched.lock().await;
        // Returning false stores the owner without waking the link's writer. That would send a grab
        // of its own, perhaps after the request below, so the grab is sent from here.
        self.clipboard.send_if_modified(|it| {
            it.give(content, Giver::Page);
            false
        });
        // While this listens, the guest's requests do not count as pastes.
        let mut asked = session.asked.subscribe();
        session.send(session.capabilities.grab(kind)).await?;
        // The agent confirms no grab. But it works in order, and answers a request even if only to
        // say that the clipboard is not its own.
        session.request(session.capabilities.request(kind)).await?;
        // A Wayland desktop hears of it later, through Xwayland. GNOME then fetches it at once.
        let patience = match *lock(&session.fetches_at_once) {
            None => FIRST_GRAB_PATIENCE,
            Some(true) => *GRAB_PATIENCE.end(),
            Some(false) => *GRAB_PATIENCE.start(),
        };
        let is_fetched = timeout(patience, asked.changed()).await.is_ok();
        *lock(&session.fetches_at_once).get_or_insert(false) |= is_fetched;
        Ok(())
    }

    /// Changes when a program in the guest asks for what it was given, other than right at a hand-over.
    pub fn pastes(&self) -> watch::Receiver<()> {
        self.pastes.subscribe()
    }

    /// Returns once the agent has dealt with all that it has been sent.
    pub async fn catch_up(&self) -> Result<(), AgentError> {
        let session = self.session()?;
        let _turn = session.fetched.lock().await;
        session.request(session.capabilities.empty_request()).await.map(drop)
    }

    pub fn require_presence(&self) -> Result<(), AgentError> {
        self.session().map(drop)
    }

    /// Whether `content` is what the guest has just handed out. Viewers send that back, and taking it
    /// would cost the guest the other forms of what it has copied.
    pub fn is_echo(&self, content: &Content) -> bool {
        let serial = self.clipboard.borrow().serial;
        let is_same = |(of, fetched): &(u64, Content)| *of == serial && fetched == content;
        self.session().is_ok_and(|it| {
            it.fetched.try_lock().is_ok_and(|last| last.as_ref().is_some_and(is_same))
        })
    }

    /// What the guest would paste. Without a type, that is text if there is any.
    pub async fn fetch(&self, wanted: Option<ClipboardType>) -> Result<Content, AgentError> {
        if !self.policy.allows_from_guest() {
            return Err(AgentError::Forbidden);
        }
        let session = self.session()?;
        let mut fetched = session.fetched.lock().await;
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
        if let Some((_, content)) =
            fetched.as_ref().filter(|it| (it.0, it.1.kind) == (serial, kind))
        {
            return Ok(content.clone());
        }
        let content = session.request(session.capabilities.request(kind)).await?;
        let content = content.filter(|content| content.kind == kind).ok_or(AgentError::Withheld)?;
        *fetched = Some((serial, content.clone()));
        Ok(content)
    }
}

impl Session {
    /// The caller holds `fetched`.
    async fn request(&self, message: Vec<u8>) -> Result<Option<Content>, AgentError> {
        let (waiting, answer) = oneshot::channel();
        *lock(&self.fetch) = Some(waiting);
        self.send(message).await?;
        promptly(async { answer.await.ok() }).await
    }
}

/// The guest's side.
impl Agent {
    fn set_owner(&self, owner: Owner) {
        self.clipboard.send_modify(|it| it.change(owner));
    }

    pub(super) fn note_guest_clipboard(&self, types: Vec<ClipboardType>) {
        let is_visible = self.policy.allows_from_guest();
        self.set_owner(Owner::Guest(if is_visible { types } else { Vec::new() }));
    }

    pub(super) fn forget_guest_clipboard(&self) {
        if matches!(self.clipboard.borrow().owner, Owner::Guest(_)) {
            self.set_owner(Owner::Nobody);
        }
    }

    /// Tells the agent that the clipboard is ours, if it is.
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

    /// The answer to the agent's request.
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
