//! Adding, changing and removing the users who log in with a password.
//!
//! Each function stores its change, and puts it in the audit log in the name of whoever runs this
//! process. A change that is refused fails with a [`UserError`].

use anyhow::{Result, bail};
use virtgpud_ipc::gateway::Rule;

use crate::audit::{Actor, Entry};
use crate::links;
use crate::login::password;
use crate::records::Records;
use crate::rights::{OPENID_PREFIX, PROXY_PREFIX, right_of};
use crate::store::{Person, Right, Rights, State, User};

/// Why a change to a user is refused.
#[derive(Debug, thiserror::Error)]
pub enum UserError {
    #[error("there is a user {0} already; see `user allow` and `user password`")]
    Exists(String),
    #[error("there is no user {0}; `user list` shows them")]
    NoSuchUser(String),
    #[error("{0} has no login and no link")]
    NothingToEnd(String),
    /// The user has a list of patterns that a [`RightsChange`] leaves out. It could be meant to stay
    /// or to go, and either guess does harm.
    #[error("{name} may {right} {}", patterns.join(","))]
    ListLeftOut { name: String, right: Right, patterns: Vec<String> },
}

/// A user's new patterns. A list may be `None` only if the user has no such patterns now.
pub struct RightsChange {
    pub watch: Option<Vec<String>>,
    pub control: Option<Vec<String>>,
}

/// Parses a user's name, or the name of someone from a provider or a proxy.
pub fn parse_any_name(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    if is_external(&name) { Ok(name) } else { password::parse_name(text) }
}

fn is_external(name: &str) -> bool {
    name.starts_with(OPENID_PREFIX) || name.starts_with(PROXY_PREFIX)
}

/// Adds a user whose password has that [hash](password::hash).
pub fn add(records: &Records, name: &str, password_hash: String, rights: Rights) -> Result<()> {
    records.change(|state, journal| {
        if state.users.contains_key(name) {
            bail!(UserError::Exists(name.into()));
        }
        journal.grant(Entry { after: Some(rights.clone()), ..entry("user-add", name) });
        state.users.insert(name.into(), User { password: password_hash, rights });
        Ok(())
    })
}

/// Replaces a user's patterns, and ends their links to machines that neither these nor `rules` let
/// them control any more.
pub fn set_rights(
    records: &Records,
    rules: &[Rule],
    name: &str,
    change: RightsChange,
) -> Result<()> {
    records.change(|state, journal| {
        let user = find(state, name)?;
        let before = user.rights.clone();
        let after = Rights {
            watch: new_list(name, Right::Watch, &before.watch, change.watch)?,
            control: new_list(name, Right::Control, &before.control, change.control)?,
        };
        user.rights = after.clone();

        let is_withdrawal = after.are_within(&before);
        let line = Entry { before: Some(before), after: Some(after), ..entry("user-allow", name) };
        if is_withdrawal {
            journal.withdraw(line)
        } else {
            journal.grant(line)
        }

        let person = Person { name: name.into(), groups: Vec::new() };
        let controls =
            |machine: &str| right_of(rules, state, &person, machine) == Some(Right::Control);
        let ended = state.find_shares(|share| share.is_by(name) && !controls(&share.machine));
        links::end(state, journal, &ended);
        Ok(())
    })
}

/// One list of a user's patterns after a change.
fn new_list(
    name: &str,
    right: Right,
    present: &[String],
    given: Option<Vec<String>>,
) -> Result<Vec<String>, UserError> {
    if given.is_none() && !present.is_empty() {
        return Err(UserError::ListLeftOut { name: name.into(), right, patterns: present.into() });
    }
    Ok(given.unwrap_or_default())
}

/// Gives a user the password with that [hash](password::hash), and ends their logins and links.
pub fn set_password(records: &Records, name: &str, password_hash: String) -> Result<()> {
    records.change(|state, journal| {
        find(state, name)?.password = password_hash;
        state.log_out(name);
        journal.withdraw(entry("user-password", name));
        Ok(())
    })
}

/// Removes a user, and ends their logins and links. Someone from a provider or a proxy is not
/// stored, so only their logins and links end.
pub fn remove(records: &Records, name: &str) -> Result<()> {
    records.change(|state, journal| {
        let had_access = state.log_out(name);
        if !is_external(name) {
            find(state, name)?;
        } else if !had_access {
            bail!(UserError::NothingToEnd(name.into()));
        }
        let before = state.users.remove(name).map(|user| user.rights);
        journal.withdraw(Entry { before, ..entry("user-remove", name) });
        Ok(())
    })
}

fn find<'a>(state: &'a mut State, name: &str) -> Result<&'a mut User, UserError> {
    state.users.get_mut(name).ok_or_else(|| UserError::NoSuchUser(name.into()))
}

fn entry(event: &'static str, name: &str) -> Entry {
    Actor::local().entry(event).about(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_patterns_goes_only_if_the_change_names_it() {
        let folder = tempfile::tempdir().unwrap();
        let records = Records::open(folder.path()).unwrap();
        let rights = Rights { watch: Vec::new(), control: vec!["one".into()] };
        add(&records, "kim", String::new(), rights).unwrap();
        let set_control =
            |control| set_rights(&records, &[], "kim", RightsChange { watch: None, control });
        let controlled = || records.store.current().users["kim"].rights.control.clone();

        let refusal = set_control(None).unwrap_err().downcast();
        assert!(matches!(refusal, Ok(UserError::ListLeftOut { right: Right::Control, .. })));
        assert_eq!(controlled(), ["one"]);
        set_control(Some(Vec::new())).unwrap();
        assert!(controlled().is_empty());
    }
}
