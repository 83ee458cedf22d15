//! `virtgpud resize`

use anyhow::Result;

use crate::display::Size;

/// Ask the guest to change a head's mode
#[derive(clap::Args)]
pub struct Resize {
    #[command(flatten)]
    target: super::Target,
    /// Which head
    #[arg(long, value_name = "N", default_value_t = 0)]
    head: usize,
    /// The new mode
    #[arg(value_name = "WxH")]
    size: Size,
}

impl Resize {
    pub async fn run(self) -> Result<()> {
        self.target.client().put(&format!("/v1/heads/{}/mode", self.head), &self.size).await
    }
}
