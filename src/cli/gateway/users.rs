//! `virtgpud gateway user`

use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result, ensure};
use virtgpud_base::files::{decode_text, read_all};
use virtgpud_base::limits::MAX_TEXT_FILE_BYTES;
use virtgpud_gateway::audit::Entry;
use virtgpud_gateway::password;
use virtgpud_gateway::records::Records;
use virtgpud_gateway::rights::{OPENID, PROXY, end_links, right_of};
use virtgpud_gateway::store::{Person, Right, Rights, State, User};
use virtgpud_ipc::gateway::Rule;
use virtgpud_launch::note;

use super::entry;
use crate::cli::{Mistake, print, table};

#[derive(clap::Subcommand)]
pub enum Users {
    /// Add a user. The password is asked for, or else is the first line of stdin
    Add(Grant),
    /// Say anew which machines a user may watch and control
    Allow(Change),
    /// Change a user's password, and end their logins and links
    Password {
        #[arg(value_parser = password::parse_name)]
        name: String,
    },
    /// Remove a user, and end their logins and links
    Remove {
        /// A user. For openid:NAME or proxy:NAME, only the logins and links end
        #[arg(value_parser = parse_any_name)]
        name: String,
    },
    /// List the users
    List,
}

#[derive(clap::Args)]
pub struct Grant {
    #[arg(value_parser = password::parse_name)]
    name: String,
    /// Machines that they may watch, such as 'ci-*,web'; repeatable
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    watch: Vec<String>,
    /// Machines that they may also type at, and share
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    control: Vec<String>,
}

#[derive(clap::Args)]
pub struct Change {
    #[command(flatten)]
    grant: Grant,
    /// Take away all that --watch has given
    #[arg(long, conflicts_with = "watch")]
    no_watch: bool,
    /// Take away all that --control has given
    #[arg(long, conflicts_with = "control")]
    no_control: bool,
}

fn parse_any_name(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    if is_external(&name) { Ok(name) } else { password::parse_name(text) }
}

fn is_external(name: &str) -> bool {
    name.starts_with(OPENID) || name.starts_with(PROXY)
}

impl Grant {
    fn rights(&self) -> Rights {
        let tidy = |patterns: &[String]| {
            patterns.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect()
        };
        Rights { watch: tidy(&self.watch), control: tidy(&self.control) }
    }
}

impl Users {
    pub fn run(self, records: &Records, rules: &[Rule]) -> Result<()> {
        match self {
            Self::Add(grant) => add(records, &grant),
            Self::Allow(change) => allow(records, rules, &change),
            Self::Password { name } => {
                let password = ask_for_password()?;
                records.change(|state, journal| {
                    find(state, &name)?.password = password;
                    state.log_out(&name);
                    journal.withdraw(entry("user-password").about(&name));
                    Ok(())
                })
            }
            Self::Remove { name } => remove(records, &name),
            Self::List => {
                let state = records.store.current();
                let rows = state.users.iter().map(|(name, User { rights, .. })| {
                    [name.clone(), rights.watch.join(" "), rights.control.join(" ")]
                });
                print(table::format(["NAME", "WATCHES", "CONTROLS"], rows))
            }
        }
    }
}

fn add(records: &Records, grant: &Grant) -> Result<()> {
    let name = &grant.name;
    let rights = grant.rights();
    let user = User { password: ask_for_password()?, rights: rights.clone() };
    records.change(|state, journal| {
        let earlier = state.users.insert(name.clone(), user);
        ensure!(
            earlier.is_none(),
            "there is a user {name} already; see `user allow` and `user password`"
        );
        journal.grant(Entry { after: Some(rights.clone()), ..entry("user-add").about(name) });
        Ok(())
    })?;
    if rights.watch.is_empty() && rights.control.is_empty() {
        note(format_args!("{name} sees only what the config file's rules allow; see `user allow`"));
    }
    Ok(())
}

fn allow(records: &Records, rules: &[Rule], change: &Change) -> Result<()> {
    let Change { grant, no_watch, no_control } = change;
    let name = &grant.name;
    let after = grant.rights();
    records.change(|state, journal| {
        let before = std::mem::replace(&mut find(state, name)?.rights, after.clone());
        // A list that is left out could be meant to stay or to go, and either guess does harm.
        for (flag, earlier, is_named) in [
            ("watch", &before.watch, *no_watch || !grant.watch.is_empty()),
            ("control", &before.control, *no_control || !grant.control.is_empty()),
        ] {
            let patterns = earlier.join(",");
            ensure!(
                earlier.is_empty() || is_named,
                Mistake(format!("{name} may {flag} {patterns}; add --{flag} '{patterns}' to keep that, or --no-{flag}"))
            );
        }

        let is_withdrawal = after.are_within(&before);
        let line = Entry { before: Some(before), after: Some(after), ..entry("user-allow").about(name) };
        if is_withdrawal { journal.withdraw(line) } else { journal.grant(line) }
        let person = Person { name: name.clone(), groups: Vec::new() };
        end_links(state, journal, |state, share| {
            share.is_by(name) && right_of(rules, state, &person, &share.machine) != Some(Right::Control)
        });
        Ok(())
    })
}

fn remove(records: &Records, name: &str) -> Result<()> {
    records.change(|state, journal| {
        let had_any = state.log_out(name);
        if is_external(name) {
            ensure!(had_any, "{name} has no login and no link");
        } else {
            find(state, name)?;
        }
        let before = state.users.remove(name).map(|user| user.rights);
        journal.withdraw(Entry { before, ..entry("user-remove").about(name) });
        Ok(())
    })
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
