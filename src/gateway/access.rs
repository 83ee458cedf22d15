//! Who may do what. Nothing here is remembered, so a change holds at once, for open consoles too.

use std::sync::Arc;

use tokio::time::sleep;
use wildmatch::WildMatch;

use super::Gateway;
use super::audit::Entry;
use super::store::{Person, Right, Share, now, share_id};
use crate::limits::ACCESS_POLL;
use crate::net::Peer;

pub const OPENID: &str = "openid:";
pub const PROXY: &str = "proxy:";
const GROUP: &str = "group:";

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
}

impl Visit {
    pub fn entry(&self, event: &'static str) -> Entry {
        Entry {
            machine: Some(self.machine.clone()),
            right: Some(self.right),
            ..self.visitor.entry(event)
        }
    }

    /// Does `work`, unless the visitor's right changes first.
    pub async fn while_allowed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let withdrawn = async {
            while self.gateway.right(&self.visitor.credential, &self.machine) == Some(self.right) {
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

/// Only ASCII's letter case is ignored, since other letters could pass for someone else's.
fn matches(pattern: &str, name: &str) -> bool {
    WildMatch::new(&pattern.trim().to_ascii_lowercase()).matches(&name.to_ascii_lowercase())
}

fn is_about(pattern: &str, person: &Person) -> bool {
    match pattern.trim().to_ascii_lowercase().strip_prefix(GROUP) {
        Some(group) => person.groups.iter().any(|name| matches(group, name)),
        None => matches(pattern, &person.name),
    }
}

impl Gateway {
    /// `None` for a link, and for a login that has ended.
    pub fn person(&self, credential: &Credential) -> Option<Person> {
        let person = match credential {
            Credential::Login(digest) => self
                .store
                .current()
                .logins
                .get(digest)
                .filter(|it| it.expires > now())?
                .person
                .clone(),
            Credential::Vouched(person, expires) if *expires > now() => person.clone(),
            _ => return None,
        };
        self.is_known(&person).then_some(person)
    }

    /// Whether the way in which they have logged in still exists.
    fn is_known(&self, person: &Person) -> bool {
        let settings = &self.config().settings;
        match &person.name {
            name if name.starts_with(OPENID) => settings.openid.is_some(),
            name if name.starts_with(PROXY) => {
                settings.proxy.as_ref().is_some_and(|it| it.user_header.is_some())
            }
            name => self.store.current().users.contains_key(name),
        }
    }

    /// A link works only while its maker may control the machine.
    pub fn share(&self, digest: &str) -> Option<Share> {
        let share =
            self.store.current().shares.get(digest).filter(|it| it.expires > now())?.clone();
        let may_share = |maker| {
            self.is_known(maker) && self.right_of(maker, &share.machine) == Some(Right::Control)
        };
        share.maker.as_ref().is_none_or(may_share).then(|| share.clone())
    }

    pub fn right(&self, credential: &Credential, machine: &str) -> Option<Right> {
        match credential {
            Credential::Link(digest) => {
                self.share(digest).filter(|it| it.machine == machine).map(|it| it.right)
            }
            _ => self.right_of(&self.person(credential)?, machine),
        }
    }

    /// The most that the person's own patterns or any rule gives.
    pub fn right_of(&self, person: &Person, machine: &str) -> Option<Right> {
        let (config, state) = (self.config(), self.store.current());
        let rules = config
            .settings
            .rules
            .iter()
            .filter(|rule| rule.users.iter().any(|it| is_about(it, person)));
        let own = state.users.get(&person.name).map(|user| (&user.watch, &user.control));
        let has = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, machine));
        let grants = rules.map(|rule| (&rule.watch, &rule.control)).chain(own);
        grants
            .filter_map(|(watch, control)| {
                has(control).then_some(Right::Control).or(has(watch).then_some(Right::Watch))
            })
            .max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_passes_for_a_group_or_for_another_name() {
        let person =
            |name: &str, group: &str| Person { name: name.into(), groups: vec![group.into()] };
        assert!(is_about(" Group:OPS", &person("proxy:kim", "ops")));
        assert!(is_about("openid:*@example.org", &person("openid:Kim@Example.org", "")));
        assert!(!is_about("*ops", &person("kim", "ops")));
        assert!(!is_about("group:ops", &person("proxy:group:ops", "")));
        assert!(!is_about("kim", &person("openid:kim", "kim")));
        assert!(!is_about("openid:kim", &person("openid:\u{212a}im", "")));
    }
}
