//! `virtgpud screenshot`

use std::path::PathBuf;

use anyhow::Result;

/// Save what a head shows as a PNG
#[derive(clap::Args)]
pub struct Screenshot {
    #[command(flatten)]
    target: super::Target,
    /// Which head
    #[arg(long, value_name = "N", default_value_t = 0)]
    head: usize,
    /// Draw the pointer in
    #[arg(long)]
    cursor: bool,
    /// Where to save it; - is stdout
    file: PathBuf,
}

impl Screenshot {
    pub async fn run(self) -> Result<()> {
        let path = format!("/v1/heads/{}/screenshot?cursor={}", self.head, self.cursor);
        super::save(&self.file, &self.target.client().get(&path).await?)
    }
}
