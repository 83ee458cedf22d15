//! `virtgpud gateway share`

use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::{Config, Records};
use crate::cli::{print, table, values};
use crate::gateway::audit::Entry;
use crate::gateway::store::{Right, Share, after, digest, now, share_id};

#[derive(clap::Subcommand)]
pub enum Shares {
    /// Make a link, and print it. Whoever has it may watch the machine
    Add {
        #[arg(value_parser = crate::list::parse_name)]
        machine: String,
        /// How long it lasts
        #[arg(long = "for", value_name = "DURATION", default_value = "1h", value_parser = values::duration)]
        time: Duration,
        /// Let them type and point too
        #[arg(long)]
        control: bool,
    },
    /// List everyone's links
    List,
    /// End a link, and the consoles that are open through it
    Revoke {
        /// The link itself, or its id from `share list`
        link: String,
    },
}

impl Shares {
    pub fn run(self, records: &Records, config: &Config) -> Result<()> {
        match self {
            Self::Add { machine, time, control } => {
                let right = if control { Right::Control } else { Right::Watch };
                let entry = Entry {
                    machine: Some(machine.clone()),
                    right: Some(right),
                    ..Entry::new("share")
                };
                let share = Share { machine, right, expires: after(time), maker: None };
                let token = records.store.change(|state| state.share(share))?;
                records.note(entry.about(share_id(&digest(&token))));
                print(format!("{}/s/{token}/\n", config.site()))
            }
            Self::List => {
                let state = records.store.current();
                let rows = state.shares.iter().filter(|(_, share)| share.expires > now()).map(
                    |(digest, share)| {
                        let expires = SystemTime::UNIX_EPOCH
                            + Duration::from_secs(share.expires.min(u32::MAX.into()));
                        [
                            share_id(digest).into(),
                            share.machine.clone(),
                            if share.right == Right::Control { "control" } else { "watch" }.into(),
                            humantime::format_rfc3339_seconds(expires).to_string(),
                            share.maker.as_ref().map_or("-".into(), |maker| maker.name.clone()),
                        ]
                    },
                );
                print(table::format(["ID", "MACHINE", "MAY", "EXPIRES", "MADE BY"], rows))
            }
            Self::Revoke { link } => {
                let token = link
                    .trim()
                    .rsplit_once("/s/")
                    .and_then(|(_, rest)| rest.split(['/', '?']).next());
                let id =
                    token.map_or(link.trim().into(), |token| share_id(&digest(token)).to_owned());
                let Share { machine, .. } =
                    records.store.change(|state| state.revoke(&id, |_| true))?;
                records.note(Entry { machine: Some(machine), ..Entry::new("revoke").about(id) });
                Ok(())
            }
        }
    }
}
