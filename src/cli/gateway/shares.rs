//! `virtgpud gateway share`

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use virtgpud_config::values;
use virtgpud_gateway::config::Config;
use virtgpud_gateway::links;
use virtgpud_gateway::records::Records;
use virtgpud_gateway::store::{Right, Share, share_id};

use crate::cli::{print, table};

#[derive(clap::Subcommand)]
pub enum Shares {
    /// Make a link, and print it. Whoever has it may watch the machine, until that stops
    Add {
        /// The machine's name, as the gateway's page shows it
        #[arg(value_parser = virtgpud_control::list::parse_name)]
        machine: String,
        /// How long the link lasts
        #[arg(long = "for", value_name = "DURATION", default_value = "1h", value_parser = values::duration)]
        time: Duration,
        /// Let whoever has the link type and point too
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
                let token =
                    links::create_as_admin(records, &config.sources()?, machine, right, time)
                        .await?;
                print(format!("{}/{}\n", config.link_url(folder), links::path(&token)))
            }
            Self::List => {
                let state = records.store.current();
                let live = state.shares.iter().filter(|(_, share)| !share.has_expired());
                let rows = live.map(|(digest, share)| row(digest, share));
                print(table::format(["ID", "MACHINE", "MAY", "EXPIRES", "MADE BY"], rows))
            }
            Self::Revoke { link } => links::revoke_as_admin(records, &link),
        }
    }
}

/// One link's line in `share list`.
fn row(digest: &str, share: &Share) -> [String; 5] {
    // The state file could hold a time too far ahead to format.
    let seconds = share.expires.min(u32::MAX.into());
    let expires = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    [
        share_id(digest).into(),
        share.machine.clone(),
        share.right.to_string(),
        humantime::format_rfc3339_seconds(expires).to_string(),
        share.maker.as_ref().map_or("-".into(), |maker| maker.name.clone()),
    ]
}
