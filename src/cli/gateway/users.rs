//! `virtgpud gateway user`

use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result, ensure};

use super::Records;
use crate::cli::{print, table};
use crate::files::{decode_text, read_all};
use crate::gateway::audit::Entry;
use crate::gateway::password;
use crate::gateway::store::{State, User};
use crate::launch::note;
use crate::limits::MAX_TEXT_FILE_BYTES;

#[derive(clap::Subcommand)]
pub enum Users {
    /// Add a user. The password is asked for, or else is the first line of stdin
    Add(Rights),
    /// Say anew which machines a user may watch and control
    Allow(Rights),
    /// Change a user's password, and end their logins and links
    Password(Name),
    /// Remove a user, and end their logins and links
    Remove(Name),
    /// List the users
    List,
}

#[derive(clap::Args)]
pub struct Name {
    #[arg(value_parser = password::parse_name)]
    name: String,
}

#[derive(clap::Args)]
pub struct Rights {
    #[command(flatten)]
    user: Name,
    /// Machines that they may watch, such as 'ci-*'; repeatable
    #[arg(long, value_name = "PATTERN")]
    watch: Vec<String>,
    /// Machines that they may also type at, and share
    #[arg(long, value_name = "PATTERN")]
    control: Vec<String>,
}

impl Users {
    pub fn run(self, records: &Records) -> Result<()> {
        let store = &records.store;
        let (event, name) = match self {
            Self::Add(Rights { user: Name { name }, watch, control }) => {
                let is_idle = watch.is_empty() && control.is_empty();
                let user = User { password: ask_for_password()?, watch, control };
                store.change(|state| {
                    let earlier = state.users.insert(name.clone(), user);
                    ensure!(
                        earlier.is_none(),
                        "there is a user {name} already; see `user allow` and `user password`"
                    );
                    Ok(())
                })?;
                if is_idle {
                    note(format_args!(
                        "{name} sees only what the config file's rules allow; see `user allow`"
                    ));
                }
                ("user-add", name)
            }
            Self::Allow(Rights { user: Name { name }, watch, control }) => {
                store.change(|state| {
                    find(state, &name).map(|user| (user.watch, user.control) = (watch, control))
                })?;
                ("user-allow", name)
            }
            Self::Password(Name { name }) => {
                let password = ask_for_password()?;
                store.change(|state| {
                    state.log_out(&name);
                    find(state, &name).map(|user| user.password = password)
                })?;
                ("user-password", name)
            }
            Self::Remove(Name { name }) => {
                store.change(|state| {
                    find(state, &name)?;
                    state.log_out(&name);
                    Ok(state.users.remove(&name))
                })?;
                ("user-remove", name)
            }
            Self::List => {
                let state = store.current();
                let rows = state
                    .users
                    .iter()
                    .map(|(name, it)| [name.clone(), it.watch.join(" "), it.control.join(" ")]);
                return print(table::format(["NAME", "WATCHES", "CONTROLS"], rows));
            }
        };
        records.note(Entry::new(event).about(name));
        Ok(())
    }
}

fn find<'a>(state: &'a mut State, name: &str) -> Result<&'a mut User> {
    state
        .users
        .get_mut(name)
        .with_context(|| format!("there is no user {name}; `user list` shows them"))
}

/// Returns its hash.
fn ask_for_password() -> Result<String> {
    if !stdin().is_terminal() {
        let text = read_all(stdin(), MAX_TEXT_FILE_BYTES)
            .and_then(decode_text)
            .context("cannot read the password")?;
        return password::hash(
            text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default(),
        );
    }
    let first = rpassword::prompt_password("Password: ")?;
    let hash = password::hash(&first)?;
    ensure!(rpassword::prompt_password("Once more: ")? == first, "the two differ");
    Ok(hash)
}
