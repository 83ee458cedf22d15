//! What the state file holds. It has no secret in a form that would let a reader log in.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use virtgpud_base::secret::new_token;

use crate::limits::{EXPIRED_KEPT, EXPIRED_KEPT_FOR, MAX_LOGINS_PER_PERSON};

/// The version of the file's format.
pub(super) const VERSION: u32 = 1;
/// Of a share link's digest, this many digits name it.
const ID_DIGITS: usize = 10;

/// The contents of the state file.
#[derive(Serialize, Deserialize)]
pub struct State {
    pub version: u32,
    pub users: BTreeMap<String, User>,
    /// By the SHA-256 digest of their token.
    pub logins: BTreeMap<String, Login>,
    /// By the SHA-256 digest of their token.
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

/// The machines that a user may watch and control, as patterns of their names.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rights {
    pub watch: Vec<String>,
    pub control: Vec<String>,
}

/// Someone who has logged in, in any way.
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

/// What someone may do at a machine. Control includes watching.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    Watch,
    Control,
}

impl fmt::Display for Right {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Watch => "watch",
            Self::Control => "control",
        })
    }
}

/// A share link, which opens one machine without a login.
#[derive(Clone, Serialize, Deserialize)]
pub struct Share {
    pub machine: String,
    pub right: Right,
    /// In seconds since 1970.
    pub expires: u64,
    /// `None` for a link from the command line.
    pub maker: Option<Person>,
    /// A state file may leave the target out. The link then opens whichever machine has the name.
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

/// The time in seconds since 1970.
pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// The first whole second, counted from 1970, at which `time` will have passed.
pub(crate) fn expiry_after(time: Duration) -> u64 {
    (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + time).as_secs_f64().ceil() as u64
}

/// What is stored in place of a token.
pub(crate) fn digest(token: &str) -> String {
    format!("{:x}", Sha256::digest(token))
}

/// The short id by which people and the audit log name a link.
pub fn share_id(digest: &str) -> &str {
    digest.get(..ID_DIGITS).unwrap_or(digest)
}

impl Share {
    pub fn has_expired(&self) -> bool {
        self.expires <= now()
    }

    /// Whether the person of that name has made the link.
    pub(crate) fn is_by(&self, name: &str) -> bool {
        self.maker.as_ref().is_some_and(|maker| maker.name.eq_ignore_ascii_case(name))
    }
}

impl Default for State {
    fn default() -> Self {
        Self {
            version: VERSION,
            users: BTreeMap::new(),
            logins: BTreeMap::new(),
            shares: BTreeMap::new(),
        }
    }
}

impl State {
    pub(super) fn drop_long_expired(&mut self) {
        drop_long_expired(&mut self.logins, |login| login.expires);
        drop_long_expired(&mut self.shares, |share| share.expires);
    }

    /// Adds a login that lasts for `time`, and returns the token for the browser. If the person has
    /// too many logins, their oldest ends.
    pub(crate) fn log_in(&mut self, person: Person, time: Duration) -> Result<String> {
        let own = self.logins.iter().filter(|(_, login)| login.person.name == person.name);
        let mut own: Vec<_> = own.map(|(key, login)| (login.expires, key.clone())).collect();
        own.sort();
        for (_, oldest) in own.iter().rev().skip(MAX_LOGINS_PER_PERSON - 1) {
            self.logins.remove(oldest);
        }
        let token = new_token()?;
        self.logins.insert(digest(&token), Login { person, expires: expiry_after(time) });
        Ok(token)
    }

    /// Gives a person's logins and links the groups that their provider has just named.
    pub(crate) fn update_groups(&mut self, person: &Person) {
        let logins = self.logins.values_mut().map(|login| &mut login.person);
        let makers = self.shares.values_mut().filter_map(|share| share.maker.as_mut());
        for known in logins.chain(makers).filter(|known| known.name == person.name) {
            known.groups = person.groups.clone();
        }
    }

    /// Ends a person's logins and links. Returns whether there were any.
    pub(crate) fn log_out(&mut self, name: &str) -> bool {
        let count = self.logins.len() + self.shares.len();
        self.logins.retain(|_, login| !login.person.name.eq_ignore_ascii_case(name));
        self.shares.retain(|_, share| !share.is_by(name));
        self.logins.len() + self.shares.len() < count
    }

    /// The digests of the links for which `is_wanted` holds.
    pub(crate) fn find_shares(&self, is_wanted: impl Fn(&Share) -> bool) -> Vec<String> {
        let found = self.shares.iter().filter(|(_, share)| is_wanted(share));
        found.map(|(digest, _)| digest.clone()).collect()
    }
}

/// Removes the entries that expired long ago, apart from the newest few. Expired entries open nothing,
/// but are not removed at once, since the clock may be wrong.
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
