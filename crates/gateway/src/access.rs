//! Who is at the gateway, and what they may do now. A change holds at once, for open consoles too.

use std::sync::Arc;

use tokio::time::sleep;
use virtgpud_net::Peer;

use crate::audit::{Actor, Entry};
use crate::gateway::{Gateway, LiveConfig};
use crate::limits::ACCESS_POLL;
use crate::rights::right_of;
use crate::store::{Person, Right, Share, now, share_id};

/// What a visitor has shown to be let in.
#[derive(Clone)]
pub enum Credential {
    /// The digest of a login cookie's token.
    Login(String),
    /// The digest of a share link's token.
    Link(String),
    /// A trusted proxy has named the person. Once that expires, the page connects again through the
    /// proxy.
    Vouched { person: Person, expires: u64 },
}

/// A person who has logged in, or the holder of a share link.
#[derive(Clone)]
pub struct Visitor {
    pub credential: Credential,
    /// A person's name, or `link:` and the link's id.
    pub name: String,
    pub from: Peer,
}

impl Visitor {
    /// The holder of the link whose token has that digest.
    pub fn with_link(digest: String, from: Peer) -> Self {
        let name = format!("link:{}", share_id(&digest));
        Self { name, credential: Credential::Link(digest), from }
    }

    /// The visitor, as the audit log names them.
    pub fn actor(&self) -> Actor {
        Actor::remote(Some(self.name.clone()), self.from)
    }
}

/// A visitor at one machine.
#[derive(Clone)]
pub struct Visit {
    pub gateway: Arc<Gateway>,
    pub visitor: Visitor,
    pub machine: String,
    /// The visitor's right when the visit began.
    pub right: Right,
    /// The settings under which the machine's name is looked up.
    pub config: Arc<LiveConfig>,
}

impl Visit {
    /// A line for the audit log about this visit.
    pub fn entry(&self, event: &'static str) -> Entry {
        Entry {
            machine: Some(self.machine.clone()),
            right: Some(self.right),
            ..self.visitor.actor().entry(event)
        }
    }

    fn is_allowed(&self) -> bool {
        let sources = &self.gateway.config().settings.sources;
        sources.agrees_with(&self.config.settings.sources, &self.machine)
            && self.gateway.right_by(&self.visitor.credential, &self.machine) == Some(self.right)
    }

    /// Does `work`. Returns `None` if the visitor's right or the machine's entry in the config file
    /// changes first.
    pub async fn while_allowed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let withdrawn = async {
            while self.is_allowed() {
                sleep(ACCESS_POLL).await;
            }
        };
        tokio::select! {
            biased;
            () = withdrawn => None,
            outcome = work => Some(outcome),
        }
    }
}

impl Gateway {
    /// The person behind a credential. `None` for a link, and for a login that has ended.
    pub fn person(&self, credential: &Credential) -> Option<Person> {
        let state = self.records.store.current();
        let (person, expires) = match credential {
            Credential::Login(digest) => {
                let login = state.logins.get(digest)?;
                (&login.person, login.expires)
            }
            Credential::Vouched { person, expires } => (person, *expires),
            Credential::Link(_) => return None,
        };
        let is_valid = expires > now() && self.config().policy().allows_login(&state, person);
        is_valid.then(|| person.clone())
    }

    /// The link whose token has that digest. `None` if there is none, or it has ended.
    pub fn share(&self, digest: &str) -> Option<Share> {
        let state = self.records.store.current();
        let share = state.shares.get(digest)?;
        let is_valid = !share.has_expired() && self.config().policy().allows_link(&state, share);
        is_valid.then(|| share.clone())
    }

    /// What the holder of a credential may do at a machine now.
    pub fn right_by(&self, credential: &Credential, machine: &str) -> Option<Right> {
        match credential {
            Credential::Link(digest) => {
                let share = self.share(digest)?;
                (share.machine == machine).then_some(share.right)
            }
            _ => self.right_of(&self.person(credential)?, machine),
        }
    }

    /// What a person may do at a machine now.
    pub fn right_of(&self, person: &Person, machine: &str) -> Option<Right> {
        right_of(&self.config().settings.rules, &self.records.store.current(), person, machine)
    }
}
