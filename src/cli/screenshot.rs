//! `virtgpud screenshot`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use virtgpud_control::STALE;

/// Save what a head shows as a PNG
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
        let super::HeadTarget { target, head } = self.target;
        let (picture, is_stale) = target.client().screenshot(head, self.cursor).await?;
        // A stale picture is still the best evidence of what went wrong.
        super::save(&self.file, &picture)?;
        ensure!(!is_stale, STALE);
        Ok(())
    }
}
