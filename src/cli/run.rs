//! `virtgpud run`

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use clap::ArgMatches;
use tokio::time::timeout;
use virtgpud_config::values;
use virtgpud_control::limits::MAX_DURATION;
use virtgpud_launch::protocol::Request;
use virtgpud_launch::{CachedTag, EarlyExit};

use super::guest_flags::GuestFlags;

const EXAMPLES: &str = "\
Exits with the command's status; with 124 after --timeout, and 125 if the guest or virtgpud failed
or the GPU was reset.

Examples:
  virtgpud run --screenshot cube.png -- kmscube -c 60
  virtgpud run --desktop x11 --package x11-apps --timeout 10s --record clock.mp4 -- xclock
  virtgpud run --vulkan -- vulkaninfo --summary
  virtgpud run --host-root --desktop wayland -- target/debug/game --self-test";

/// Run a command in a throw-away Debian guest that has a GPU
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Run {
    /// Give up when the command has run for this long
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Pass our stdin to the command; otherwise its stdin is open and silent
    #[arg(long)]
    stdin: bool,
    /// The command and its arguments
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    guest: GuestFlags,
}

impl Run {
    pub async fn run(self, matches: &ArgMatches) -> Result<u8> {
        let config = self.guest.config(matches)?;
        let mut session = self.guest.launch(config, None, CachedTag::Check).await?;
        let limit = self.timeout.unwrap_or(MAX_DURATION);
        // The command outlives a timeout, so that it can be ended properly.
        let mut command = None;
        let outcome = async {
            session.boot(true).await?;
            let request = Request { arguments: self.command, ..Request::default() };
            let ended = timeout(limit, command.insert(session.spawn(request, self.stdin)?).wait());
            session.guard(async { ended.await.map_err(|_| EarlyExit::Timeout(limit))? }).await
        };
        let outcome = outcome.await;
        session.end(outcome, command).await
    }
}
