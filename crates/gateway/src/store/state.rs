//! What the state file holds. It has no secret in a form that would let a reader log in.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use virtgpud_base::secret::new_token;

use crate::limits::{EXPIRED_KEPT, EXPIRED_KEPT_FOR, MAX_LOGINS_PER_PERSON, MAX_SHARES_PER_PERSON};

pub const VERSION: u32 = 1;
/// Of a share link's digest, this many digits name it.
const ID_DIGITS: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct State {
    pub version: u32,
    pub users: BTreeMap<String, User>,
    /// Both by the [`digest`] of their token.
    pub logins: BTreeMap<String, Login>,
    pub shares: BTreeMap<String, Share>,
}

/// Someone who logs in with a password.
#[derive(Serialize, Deserialize)]
pub struct User {
    /// An Argon2 hash, in the PHC format.
    pub password: String,
    #[serde(flatten)]
    pub rights: Rights,
}

/// Patterns of machines' names.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rights {
    pub watch: Vec<String>,
    pub control: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Person {
    /// A user's name, or one that starts with `openid:` or `proxy:`.
    pub name: String,
    pub groups: Vec<String>,
}

/// One browser that has logged in.
#[derive(Serialize, Deserialize)]
pub struct Login {
    pub person: Person,
    /// In seconds since 1970.
    pub expires: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    Watch,
    Control,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Share {
    pub machine: String,
    pub right: Right,
    pub expires: u64,
    /// `None` for one from the command line.
    pub maker: Option<Person>,
    /// A file may leave it out. The link then opens whichever machine has the name.
    pub target: Option<Target>,
}

/// What a machine's name stood for when a link was made. The link opens nothing else.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    /// For a machine of the config file, its address there.
    pub address: Option<String>,
    /// For a backend, the `instance` of its status.
    pub instance: Option<String>,
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// The first whole second at which that time has passed.
pub fn after(time: Duration) -> u64 {
    (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + time).as_secs_f64().ceil() as u64
}

pub fn digest(token: &str) -> String {
    format!("{:x}", Sha256::digest(token))
}

pub fn share_id(digest: &str) -> &str {
    digest.get(..ID_DIGITS).unwrap_or(digest)
}

impl Share {
    pub fn is_by(&self, name: &str) -> bool {
        self.maker.as_ref().is_some_and(|maker| maker.name.eq_ignore_ascii_case(name))
    }
}

impl Default for State {
    fn default() -> Self {
        let (users, logins, shares) = Default::default();
        Self { version: VERSION, users, logins, shares }
    }
}

impl State {
    pub fn drop_long_expired(&mut self) {
        drop_long_expired(&mut self.logins, |login| login.expires);
        drop_long_expired(&mut self.shares, |share| share.expires);
    }

    /// Returns the token for the browser.
    pub fn log_in(&mut self, person: Person, time: Duration) -> Result<String> {
        let own = self.logins.iter().filter(|(_, login)| login.person.name == person.name);
        let mut own: Vec<_> = own.map(|(key, login)| (login.expires, key.clone())).collect();
        own.sort();
        for (_, oldest) in own.iter().rev().skip(MAX_LOGINS_PER_PERSON - 1) {
            self.logins.remove(oldest);
        }
        let token = new_token()?;
        self.logins.insert(digest(&token), Login { person, expires: after(time) });
        Ok(token)
    }

    /// Gives a person's logins and links the groups that their provider has just named.
    pub fn update_groups(&mut self, person: &Person) {
        let logins = self.logins.values_mut().map(|login| &mut login.person);
        let makers = self.shares.values_mut().filter_map(|share| share.maker.as_mut());
        for known in logins.chain(makers).filter(|known| known.name == person.name) {
            known.groups = person.groups.clone();
        }
    }

    /// Ends a person's logins and links. Returns whether there were any.
    pub fn log_out(&mut self, name: &str) -> bool {
        let count = self.logins.len() + self.shares.len();
        self.logins.retain(|_, login| !login.person.name.eq_ignore_ascii_case(name));
        self.shares.retain(|_, share| !share.is_by(name));
        self.logins.len() + self.shares.len() < count
    }

    /// Returns the token for the link.
    pub fn share(&mut self, share: Share) -> Result<String> {
        let live = self.shares.values().filter(|it| it.expires > now());
        let others = |maker: &Person| live.filter(|it| it.is_by(&maker.name)).count();
        ensure!(
            share.maker.as_ref().map_or(0, others) < MAX_SHARES_PER_PERSON,
            "you have {MAX_SHARES_PER_PERSON} links, which is the most; revoke one"
        );
        let token = new_token()?;
        self.shares.insert(digest(&token), share);
        Ok(token)
    }

    /// Removes the link with that id, if `may` agrees.
    pub fn revoke(&mut self, id: &str, may: impl Fn(&Share) -> bool) -> Result<Share> {
        let found = self
            .shares
            .iter()
            .find(|(key, share)| share_id(key).eq_ignore_ascii_case(id) && may(share));
        match found.map(|(key, _)| key.clone()).and_then(|key| self.shares.remove(&key)) {
            Some(share) => Ok(share),
            None => bail!("there is no link {id}; it may have expired"),
        }
    }
}

/// Expired entries open nothing. They are not removed at once, since the clock may be wrong.
fn drop_long_expired<T>(entries: &mut BTreeMap<String, T>, expires: impl Fn(&T) -> u64) {
    let mut ends: Vec<u64> = entries.values().map(&expires).collect();
    ends.sort();
    let Some(&oldest_kept) = ends.iter().rev().nth(EXPIRED_KEPT - 1) else { return };
    let limit = oldest_kept.min(now().saturating_sub(EXPIRED_KEPT_FOR.as_secs()));
    entries.retain(|_, entry| expires(entry) >= limit);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_long_expired_and_not_among_the_newest_is_dropped() {
        let kept = |ends: std::ops::Range<u64>| {
            let mut entries = ends.map(|end| (end.to_string(), end)).collect();
            drop_long_expired(&mut entries, |end| *end);
            (entries.len(), entries.into_values().min())
        };
        assert_eq!(kept(0..1000), (EXPIRED_KEPT, Some(1000 - EXPIRED_KEPT as u64)));
        let yesterday = now() - 24 * 3600;
        assert_eq!(kept(yesterday..yesterday + 1000), (1000, Some(yesterday)));
    }
}
