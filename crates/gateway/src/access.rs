//! Who is at the gateway, and what they may do now. A change holds at once, for open consoles too.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;
use virtgpud_control::limits::MAX_DURATION;
use virtgpud_ipc::gateway::Settings;
use virtgpud_net::Peer;

use super::audit::Entry;
use super::records::Journal;
use super::rights::{OPENID, PROXY, end_links, right_of};
use super::store::{Person, Right, Share, State, now, share_id};
use super::{Config, Gateway};
use crate::limits::ACCESS_POLL;

#[derive(Clone)]
pub enum Credential {
    /// Both are digests of tokens.
    Login(String),
    Link(String),
    /// A trusted proxy's word, and when that ends. The page then connects again, through the proxy.
    Vouched(Person, u64),
}

#[derive(Clone)]
pub struct Visitor {
    pub credential: Credential,
    /// A person's name, or `link:` and the link's id.
    pub name: String,
    pub from: Peer,
}

impl Visitor {
    pub fn with_link(digest: String, from: Peer) -> Self {
        Self {
            name: format!("link:{}", share_id(&digest)),
            credential: Credential::Link(digest),
            from,
        }
    }

    pub fn entry(&self, event: &'static str) -> Entry {
        Entry { who: Some(self.name.clone()), ..entry_from(self.from, event) }
    }
}

pub fn entry_from(peer: Peer, event: &'static str) -> Entry {
    Entry {
        from: Some(peer.address().map_or("unix".into(), |it| it.to_string())),
        ..Entry::new(event)
    }
}

/// A visitor at one machine.
#[derive(Clone)]
pub struct Visit {
    pub gateway: Arc<Gateway>,
    pub visitor: Visitor,
    pub machine: String,
    pub right: Right,
    /// The settings under which the machine's name is looked up.
    pub config: Arc<Config>,
}

impl Visit {
    pub fn entry(&self, event: &'static str) -> Entry {
        Entry {
            machine: Some(self.machine.clone()),
            right: Some(self.right),
            ..self.visitor.entry(event)
        }
    }

    fn is_allowed(&self) -> bool {
        let sources = &self.gateway.config().settings.sources;
        sources.agrees_with(&self.config.settings.sources, &self.machine)
            && self.gateway.right(&self.visitor.credential, &self.machine) == Some(self.right)
    }

    /// Does `work`, unless the visitor's right or the machine's entry changes first.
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

/// What the gateway's settings say about logins and share links.
pub trait Policy {
    /// Whether the way in which a person has logged in still exists.
    fn knows(&self, state: &State, person: &Person) -> bool;

    /// A link needs its maker in control of the machine, and the machine at the same address.
    fn supports(&self, state: &State, share: &Share) -> bool;

    /// Removes the logins and links that these settings no longer allow.
    fn end_unsupported(&self, state: &mut State, journal: &mut Journal);

    /// The longest link that a person may make. The gateway does not hear when a provider or a proxy
    /// drops someone, so their links are short.
    fn link_time(&self, person: &Person) -> Duration;
}

impl Policy for Settings {
    fn knows(&self, state: &State, person: &Person) -> bool {
        match &person.name {
            name if name.starts_with(OPENID) => self.openid.is_some(),
            name if name.starts_with(PROXY) => {
                self.proxy.as_ref().is_some_and(|it| it.user_header.is_some())
            }
            name => state.users.contains_key(name),
        }
    }

    fn supports(&self, state: &State, share: &Share) -> bool {
        let address = self.sources.address_of(&share.machine);
        let may_share = |maker| {
            self.knows(state, maker)
                && right_of(&self.rules, state, maker, &share.machine) == Some(Right::Control)
        };
        share.target.as_ref().is_none_or(|target| target.address.as_deref() == address)
            && share.maker.as_ref().is_none_or(may_share)
    }

    fn end_unsupported(&self, state: &mut State, journal: &mut Journal) {
        let mut logins = std::mem::take(&mut state.logins);
        logins.retain(|_, login| self.knows(state, &login.person));
        state.logins = logins;
        end_links(state, journal, |state, share| !self.supports(state, share));
    }

    fn link_time(&self, person: &Person) -> Duration {
        match (&self.openid, &self.proxy) {
            (Some(openid), _) if person.name.starts_with(OPENID) => openid.link_time,
            (_, Some(proxy)) if person.name.starts_with(PROXY) => proxy.link_time,
            _ => MAX_DURATION,
        }
    }
}

impl Gateway {
    /// `None` for a link, and for a login that has ended.
    pub fn person(&self, credential: &Credential) -> Option<Person> {
        let state = self.records.store.current();
        let (person, expires) = match credential {
            Credential::Login(digest) => {
                state.logins.get(digest).map(|it| (&it.person, it.expires))?
            }
            Credential::Vouched(person, expires) => (person, *expires),
            Credential::Link(_) => return None,
        };
        (expires > now() && self.config().settings.knows(&state, person)).then(|| person.clone())
    }

    /// `None` for a link that has ended.
    pub fn share(&self, digest: &str) -> Option<Share> {
        let state = self.records.store.current();
        let share = state.shares.get(digest)?;
        let works = share.expires > now() && self.config().settings.supports(&state, share);
        works.then(|| share.clone())
    }

    pub fn right(&self, credential: &Credential, machine: &str) -> Option<Right> {
        match credential {
            Credential::Link(digest) => {
                self.share(digest).filter(|it| it.machine == machine).map(|it| it.right)
            }
            _ => self.right_of(&self.person(credential)?, machine),
        }
    }

    pub fn right_of(&self, person: &Person, machine: &str) -> Option<Right> {
        right_of(&self.config().settings.rules, &self.records.store.current(), person, machine)
    }

    /// Call it after new settings, so that what they have ended stays ended. It waits for the disk.
    pub fn end_unsupported(&self) -> Result<()> {
        let settings = &self.config().settings;
        let state = self.records.store.current();
        let has_none = state.logins.values().all(|login| settings.knows(&state, &login.person))
            && state.shares.values().all(|share| settings.supports(&state, share));
        if has_none {
            return Ok(());
        }
        self.records.change(|state, journal| {
            settings.end_unsupported(state, journal);
            Ok(())
        })
    }
}
