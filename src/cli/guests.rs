//! `virtgpud guests`, `log` and `stop`

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use futures_util::future::join_all;

use super::{Target, Usage};
use crate::launch::Guest;

/// List your running guests of `start` and `run`
#[derive(clap::Args)]
pub struct Guests {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Guests {
    pub async fn run(self) -> Result<()> {
        let guests: Vec<_> = Guest::all().await.into_iter().map(|(_, about)| about).collect();
        if self.json {
            return super::print(serde_json::to_string_pretty(&guests)? + "\n");
        }
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        super::print(format!("{:8} {:16} CONTROL\n", "PID", "AGE"))?;
        guests.iter().try_for_each(|guest| {
            let age = Duration::from_secs(now.saturating_sub(guest.started));
            let age = humantime::format_duration(age).to_string();
            let control = guest.control.replace(char::is_control, "?");
            super::print(format!("{:<8} {age:16} {control}\n", guest.pid))
        })
    }
}

/// Print a guest's console, and the output of its background commands
#[derive(clap::Args)]
pub struct Log {
    #[command(flatten)]
    target: Target,
}

impl Log {
    pub async fn run(self) -> Result<()> {
        super::print(Guest::at(&self.target.control)?.log().await?)
    }
}

/// End a guest of `start` or `run`
#[derive(clap::Args)]
#[command(
    after_help = "Its commands get SIGTERM first. Exits with 1 if the GPU was reset or a recording failed."
)]
pub struct Stop {
    /// The guest's control socket
    #[arg(long, env = "VIRTGPUD_CONTROL", value_name = "PATH")]
    control: Option<PathBuf>,
    /// End all your guests
    #[arg(long, conflicts_with = "pid")]
    all: bool,
    /// The guest, as `virtgpud guests` shows it
    pid: Option<u32>,
}

impl Stop {
    pub async fn run(self) -> Result<()> {
        if !self.all && self.pid.is_none() {
            let usage =
                || Usage("name the guest with --control or by its pid, or give --all".into());
            return Guest::at(&self.control.ok_or_else(usage)?)?.stop().await;
        }
        let mut guests = Guest::all().await;
        guests.retain(|(_, about)| self.pid.is_none_or(|pid| pid == about.pid));
        if let (Some(pid), []) = (self.pid, &guests[..]) {
            bail!("no guest has the pid {pid}; `virtgpud guests` lists those that are running");
        }
        join_all(guests.iter().map(|(guest, _)| guest.stop())).await.into_iter().collect()
    }
}
