//! `virtgpud reset`

use anyhow::{Context, Result};

/// Make a guest again as it was when `start` returned
#[derive(clap::Args)]
#[command(after_help = "\
Its processes, its desktop, its GPU and its files outside the shared folders are replaced. Commands
that still run are cut short. Viewers, recordings and published ports go on.")]
pub struct Reset {
    #[command(flatten)]
    target: super::Target,
}

impl Reset {
    pub async fn run(self) -> Result<()> {
        self.target.guest()?.reset().await.context("cannot reset the guest")
    }
}
