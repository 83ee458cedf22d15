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
        let (client, path) = self.target.route("screenshot");
        super::save(&self.file, &client.get(&format!("{path}?cursor={}", self.cursor)).await?)
    }
}
