//! `virtgpud stop`

use anyhow::{Result, bail};
use futures_util::future::join_all;
use virtgpud_launch::running;

use super::Target;

/// End a guest of `start` or `run`
#[derive(clap::Args)]
#[command(
    after_help = "Its commands get SIGTERM first. Exits with 1 if the GPU was reset or a recording failed."
)]
pub struct Stop {
    #[command(flatten)]
    target: Target,
    /// End all your guests
    #[arg(long, conflicts_with = "pid")]
    all: bool,
    /// End the guest that `virtgpud list` shows with this pid
    pid: Option<u32>,
}

impl Stop {
    pub async fn run(self) -> Result<()> {
        if !self.all && self.pid.is_none() {
            return self.target.guest()?.stop().await;
        }
        let mut guests = Vec::new();
        for vm in running::all().await {
            let Some((guest, description)) = vm.guest else { continue };
            // The launcher's pid is the one that a shell knows from `virtgpud run &`.
            if self.all || self.pid == vm.pid || self.pid == Some(description.pid) {
                guests.push(guest);
            }
        }
        if let Some(pid) = self.pid
            && guests.is_empty()
        {
            bail!("no guest has the pid {pid}; `virtgpud list` shows those that are running");
        }
        join_all(guests.iter().map(|guest| guest.stop())).await.into_iter().collect()
    }
}
