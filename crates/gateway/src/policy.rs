//! Which logins and share links the gateway's settings allow.

use std::time::Duration;

use virtgpud_control::limits::MAX_DURATION;
use virtgpud_ipc::gateway::Settings;

use crate::links;
use crate::records::Journal;
use crate::rights::{OPENID_PREFIX, PROXY_PREFIX, right_of};
use crate::store::{Person, Right, Share, State};

/// Judges stored logins and links by one version of the settings. It does not look at their expiry.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    settings: &'a Settings,
}

/// The digests of the logins and links that a [`Policy`] does not allow.
pub struct Unsupported {
    logins: Vec<String>,
    links: Vec<String>,
}

impl Unsupported {
    pub fn is_empty(&self) -> bool {
        self.logins.is_empty() && self.links.is_empty()
    }
}

impl<'a> Policy<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings }
    }

    /// Whether the way in which a person has logged in still exists.
    pub fn allows_login(self, state: &State, person: &Person) -> bool {
        if person.name.starts_with(OPENID_PREFIX) {
            self.settings.openid.is_some()
        } else if person.name.starts_with(PROXY_PREFIX) {
            self.settings.proxy.as_ref().is_some_and(|proxy| proxy.user_header.is_some())
        } else {
            state.users.contains_key(&person.name)
        }
    }

    /// Whether a link's maker still controls its machine, and the machine is still at the same address.
    pub fn allows_link(self, state: &State, share: &Share) -> bool {
        let Settings { sources, rules, .. } = self.settings;
        let address = sources.address_of(&share.machine);
        let may_share = |maker| {
            self.allows_login(state, maker)
                && right_of(rules, state, maker, &share.machine) == Some(Right::Control)
        };
        share.target.as_ref().is_none_or(|target| target.address.as_deref() == address)
            && share.maker.as_ref().is_none_or(may_share)
    }

    pub fn find_unsupported(self, state: &State) -> Unsupported {
        let logins =
            state.logins.iter().filter(|(_, login)| !self.allows_login(state, &login.person));
        Unsupported {
            logins: logins.map(|(digest, _)| digest.clone()).collect(),
            links: state.find_shares(|share| !self.allows_link(state, share)),
        }
    }

    /// Removes what [`Self::find_unsupported`] finds.
    pub fn end_unsupported(self, state: &mut State, journal: &mut Journal) {
        let unsupported = self.find_unsupported(state);
        for digest in &unsupported.logins {
            state.logins.remove(digest);
        }
        links::end(state, journal, &unsupported.links);
    }

    /// The longest link that a person may make. The gateway does not hear when a provider or a proxy
    /// drops someone, so their links are short.
    pub fn max_link_time(self, person: &Person) -> Duration {
        match (&self.settings.openid, &self.settings.proxy) {
            (Some(openid), _) if person.name.starts_with(OPENID_PREFIX) => openid.link_time,
            (_, Some(proxy)) if person.name.starts_with(PROXY_PREFIX) => proxy.link_time,
            _ => MAX_DURATION,
        }
    }
}
