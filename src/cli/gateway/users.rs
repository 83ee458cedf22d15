//! `virtgpud gateway user`

use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result, ensure};
use virtgpud_base::files::{decode_text, read_all};
use virtgpud_base::limits::MAX_TEXT_FILE_BYTES;
use virtgpud_config::file::Mistake;
use virtgpud_gateway::password;
use virtgpud_gateway::records::Records;
use virtgpud_gateway::store::{Rights, User};
use virtgpud_gateway::users::{self, RightsChange, UserError};
use virtgpud_ipc::gateway::Rule;
use virtgpud_launch::note;

use crate::cli::{print, table};

#[derive(clap::Subcommand)]
pub enum Users {
    /// Add a user. The password is asked for, or else is the first line of stdin
    Add(Grant),
    /// Replace the lists of machines that a user may watch and control
    Allow(Change),
    /// Change a user's password, and end their logins and links
    Password {
        /// The user's name
        #[arg(value_parser = password::parse_name)]
        name: String,
    },
    /// Remove a user, and end their logins and links
    Remove {
        /// The user's name. For openid:NAME or proxy:NAME, only the logins and links end
        #[arg(value_parser = users::parse_any_name)]
        name: String,
    },
    /// List the users
    List,
}

#[derive(clap::Args)]
pub struct Grant {
    /// The name that the user logs in with
    #[arg(value_parser = password::parse_name)]
    name: String,
    /// Machines that the user may watch, such as 'ci-*,web'; repeatable
    #[arg(long, visible_alias = "watch", value_name = "PATTERN", value_delimiter = ',')]
    may_watch: Vec<String>,
    /// Machines that the user may also type at, and share; repeatable
    #[arg(long, visible_alias = "control", value_name = "PATTERN", value_delimiter = ',')]
    may_control: Vec<String>,
}

#[derive(clap::Args)]
pub struct Change {
    #[command(flatten)]
    grant: Grant,
    /// Take away all that --may-watch has given
    #[arg(long, visible_alias = "no-watch", conflicts_with = "may_watch")]
    no_may_watch: bool,
    /// Take away all that --may-control has given
    #[arg(long, visible_alias = "no-control", conflicts_with = "may_control")]
    no_may_control: bool,
}

impl Users {
    pub fn run(self, records: &Records, rules: &[Rule]) -> Result<()> {
        match self {
            Self::Add(grant) => add(records, &grant),
            Self::Allow(change) => allow(records, rules, &change),
            Self::Password { name } => users::set_password(records, &name, ask_for_password()?),
            Self::Remove { name } => users::remove(records, &name),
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
    let rights = Rights { watch: tidy(&grant.may_watch), control: tidy(&grant.may_control) };
    let has_no_rights = rights.watch.is_empty() && rights.control.is_empty();
    users::add(records, name, ask_for_password()?, rights)?;
    if has_no_rights {
        note(format_args!("{name} sees only what the config file's rules allow; see `user allow`"));
    }
    Ok(())
}

fn allow(records: &Records, rules: &[Rule], change: &Change) -> Result<()> {
    let Change { grant, no_may_watch, no_may_control } = change;
    let list_if_named = |patterns: &[String], is_dropped: bool| {
        (is_dropped || !patterns.is_empty()).then(|| tidy(patterns))
    };
    let change = RightsChange {
        watch: list_if_named(&grant.may_watch, *no_may_watch),
        control: list_if_named(&grant.may_control, *no_may_control),
    };
    users::set_rights(records, rules, &grant.name, change).map_err(with_hint)
}

/// Says which flags to add, if a list of patterns was left out.
fn with_hint(cause: anyhow::Error) -> anyhow::Error {
    let Some(UserError::ListLeftOut { right, patterns, .. }) = cause.downcast_ref() else {
        return cause;
    };
    let patterns = patterns.join(",");
    Mistake(format!("{cause}; add --may-{right} '{patterns}' to keep that, or --no-may-{right}"))
        .into()
}

/// Trims each pattern, and drops the empty ones.
fn tidy(patterns: &[String]) -> Vec<String> {
    let trimmed = patterns.iter().map(|pattern| pattern.trim());
    trimmed.filter(|pattern| !pattern.is_empty()).map(String::from).collect()
}

/// Reads a new password from the terminal or from stdin, and returns its hash.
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
