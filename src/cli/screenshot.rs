//! `virtgpud screenshot`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use virtgpud_control::STALE;

/// Save the screen as a PNG
#[derive(clap::Args)]
#[command(
    after_help = "A picture that is stale, after a fault of the renderer, is saved too, but the status is 1."
)]
pub struct Screenshot {
    #[command(flatten)]
    target: super::HeadTarget,
    /// Draw the pointer in
    #[arg(long)]
    cursor: bool,
    /// Where to save it; - is stdout
    file: PathBuf,
}

impl Screenshot {
    pub async fn run(self) -> Result<()> {
        let client = self.target.vm.client_to_look().await?;
        let (picture, is_stale) = client.screenshot(self.target.head, self.cursor).await?;
        // A stale picture is still the best evidence of what went wrong.
        super::save(&self.file, &picture)?;
        ensure!(!is_stale, STALE);
        Ok(())
    }
}
