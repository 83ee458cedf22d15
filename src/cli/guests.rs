//! `virtgpud guests`, `log` and `stop`

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use futures_util::future::join_all;
use virtgpud_launch::Guest;

use super::Target;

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

/// Print a guest's console, the output of its background commands, and its backend's log
#[derive(clap::Args)]
pub struct Log {
    #[command(flatten)]
    target: Target,
}

impl Log {
    pub async fn run(self) -> Result<()> {
        super::print(self.target.guest()?.log().await?)
    }
}

/// End a guest of `start` or `run`
#[derive(clap::Args)]
#[command(
    after_help = "Its commands get SIGTERM first. Exits with 1 if the GPU was reset or a recording failed.",
    mut_arg("control", |control| control.required_unless_present_any(["all", "pid"]))
)]
pub struct Stop {
    #[command(flatten)]
    target: Target,
    /// End all your guests
    #[arg(long, conflicts_with = "pid")]
    all: bool,
    /// The guest, as `virtgpud guests` shows it
    pid: Option<u32>,
}

impl Stop {
    pub async fn run(self) -> Result<()> {
        if !self.all && self.pid.is_none() {
            return self.target.guest()?.stop().await;
        }
        let mut guests = Guest::all().await;
        guests.retain(|(_, about)| self.pid.is_none_or(|pid| pid == about.pid));
        if let (Some(pid), []) = (self.pid, &guests[..]) {
            bail!("no guest has the pid {pid}; `virtgpud guests` lists those that are running");
        }
        join_all(guests.iter().map(|(guest, _)| guest.stop())).await.into_iter().collect()
    }
}
