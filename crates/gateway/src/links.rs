//! Making and ending share links, for the page and for the command line alike.

use std::io;
use std::time::Duration;

use anyhow::Result;
use virtgpud_base::secret::new_token;
use virtgpud_control::list;
use virtgpud_ipc::gateway::Sources;

use crate::audit::{Actor, Entry};
use crate::limits::MAX_SHARES_PER_PERSON;
use crate::machines::Machines;
use crate::records::{Journal, Records};
use crate::store::{Right, Share, State, digest, expiry_after, share_id};

/// Why a link cannot be made or revoked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    #[error("you have {MAX_SHARES_PER_PERSON} links, which is the most; revoke one")]
    TooMany,
    #[error("there is no link {0}; it may have expired")]
    NoSuchLink(String),
    #[error(transparent)]
    NoToken(io::Error),
}

/// The path of the link with that token, relative to the gateway's site.
pub fn path(token: &str) -> String {
    format!("s/{token}/")
}

/// Adds a link, and returns its token. Whether `share.maker` may make it is for the caller to check.
pub(crate) fn create(
    state: &mut State,
    journal: &mut Journal,
    actor: &Actor,
    share: Share,
) -> Result<String, LinkError> {
    if let Some(maker) = &share.maker {
        let live = state.find_shares(|other| !other.has_expired() && other.is_by(&maker.name));
        if live.len() >= MAX_SHARES_PER_PERSON {
            return Err(LinkError::TooMany);
        }
    }
    let token = new_token().map_err(LinkError::NoToken)?;
    let digest = digest(&token);
    journal.grant(actor.entry("share").about_link(share_id(&digest), &share));
    state.shares.insert(digest, share);
    Ok(token)
}

/// Removes the link with that id. With `maker`, the links of anybody else are not found.
pub(crate) fn revoke(
    state: &mut State,
    journal: &mut Journal,
    actor: &Actor,
    id: &str,
    maker: Option<&str>,
) -> Result<(), LinkError> {
    let found = state.shares.iter().find(|(digest, share)| {
        share_id(digest).eq_ignore_ascii_case(id) && maker.is_none_or(|name| share.is_by(name))
    });
    let Some((digest, share)) = found else { return Err(LinkError::NoSuchLink(id.into())) };
    journal.withdraw(actor.entry("revoke").about_link(id, share));
    let digest = digest.clone();
    state.shares.remove(&digest);
    Ok(())
}

/// Removes links that are no longer allowed, so that they stay ended if their maker's right comes back.
pub(crate) fn end(state: &mut State, journal: &mut Journal, digests: &[String]) {
    for digest in digests {
        if let Some(share) = state.shares.remove(digest) {
            journal.withdraw(Entry::new("link-ended").about_link(share_id(digest), &share));
        }
    }
}

/// Makes a link for whoever runs this process, and returns its token. The machine must be running,
/// or be among `sources`.
pub async fn create_as_admin(
    records: &Records,
    sources: &Sources,
    machine: String,
    right: Right,
    time: Duration,
) -> Result<String> {
    let machines = Machines::new(sources, &list::folders())?;
    let target = machines.target(&machine).await?;
    let share =
        Share { machine, right, expires: expiry_after(time), maker: None, target: Some(target) };
    records.change(|state, journal| Ok(create(state, journal, &Actor::local(), share)?))
}

/// Revokes anybody's link for whoever runs this process. `link` is its whole URL, or its id.
pub fn revoke_as_admin(records: &Records, link: &str) -> Result<()> {
    let id = id_of(link);
    records.change(|state, journal| Ok(revoke(state, journal, &Actor::local(), &id, None)?))
}

/// The id of a link that is given by its URL or by its id.
fn id_of(link: &str) -> String {
    let link = link.trim();
    let Some((_site, rest)) = link.rsplit_once("/s/") else { return link.into() };
    let token = rest.split(['/', '?']).next().unwrap_or(rest);
    share_id(&digest(token)).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Person;

    fn create_by(state: &mut State, maker: &str) -> Result<String, LinkError> {
        let share = Share {
            machine: "vm".into(),
            right: Right::Watch,
            expires: u64::MAX,
            maker: Some(Person { name: maker.into(), groups: Vec::new() }),
            target: None,
        };
        create(state, &mut Journal::default(), &Actor::local(), share)
    }

    #[test]
    fn a_link_is_revoked_by_its_url_but_not_by_another_person() {
        let mut state = State::default();
        let token = create_by(&mut state, "kim").unwrap();
        let id = id_of(&format!(" https://example.org/s/under/{}?head=1 ", path(&token)));
        assert_eq!(id_of(&id), id);
        let mut revoke_as =
            |name| revoke(&mut state, &mut Journal::default(), &Actor::local(), &id, Some(name));
        assert!(matches!(revoke_as("lee"), Err(LinkError::NoSuchLink(_))));
        assert!(revoke_as("kim").is_ok());
        assert!(state.shares.is_empty());
    }

    #[test]
    fn each_person_has_a_limit_of_their_own() {
        let mut state = State::default();
        for _ in 0..MAX_SHARES_PER_PERSON {
            create_by(&mut state, "kim").unwrap();
        }
        assert!(matches!(create_by(&mut state, "kim"), Err(LinkError::TooMany)));
        assert!(create_by(&mut state, "lee").is_ok());
    }
}
