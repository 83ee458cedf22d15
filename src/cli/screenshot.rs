//! `virtgpud screenshot`

use std::path::PathBuf;

use anyhow::Result;

/// Save what a head shows as a PNG
#[derive(clap::Args)]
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
        if is_stale {
            super::note(
                "the picture is stale, as the renderer is stuck or was reset; see `virtgpud status`",
            );
        }
        super::save(&self.file, &picture)
    }
}
