//! `virtgpud gateway share`

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use virtgpud_config::values;
use virtgpud_gateway::Machines;
use virtgpud_gateway::records::Records;
use virtgpud_gateway::store::{Right, Share, after, digest, now, share_id};

use super::{Config, entry};
use crate::cli::{print, table};

#[derive(clap::Subcommand)]
pub enum Shares {
    /// Make a link, and print it. Whoever has it may watch the machine, until that stops
    Add {
        #[arg(value_parser = virtgpud_control::list::parse_name)]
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
    pub async fn run(self, records: &Records, config: &Config, folder: &Path) -> Result<()> {
        match self {
            Self::Add { machine, time, control } => {
                let right = if control { Right::Control } else { Right::Watch };
                let machines =
                    Machines::new(&config.sources()?, &virtgpud_control::list::folders())?;
                let target = machines.target(&machine).await.map_err(anyhow::Error::msg)?;
                let target = target.with_context(|| {
                    format!("no machine named {machine} is running, or is in the config file")
                })?;
                let share = Share {
                    machine,
                    right,
                    expires: after(time),
                    maker: None,
                    target: Some(target),
                };
                let token = records.change(|state, journal| {
                    let token = state.share(share.clone())?;
                    journal.grant(entry("share").about_link(share_id(&digest(&token)), &share));
                    Ok(token)
                })?;
                print(format!("{}/s/{token}/\n", config.url(folder)))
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
                records.change(|state, journal| {
                    let share = state.revoke(&id, |_| true)?;
                    journal.withdraw(entry("revoke").about_link(&id, &share));
                    Ok(())
                })
            }
        }
    }
}
