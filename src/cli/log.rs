//! `virtgpud log`

use anyhow::Result;

use super::{Target, print};

/// Print the log of a guest of `start` or `run`
#[derive(clap::Args)]
#[command(
    after_help = "The log has the guest's console, the output of its background commands, and its backend's messages."
)]
pub struct Log {
    #[command(flatten)]
    target: Target,
}

impl Log {
    pub async fn run(self) -> Result<()> {
        let guest = self.target.guest_to_look().await?;
        print(guest.log().await?)
    }
}
