//! `virtgpud resize`

use anyhow::Result;

use crate::screen::Size;

/// Ask the guest to change a head's mode
#[derive(clap::Args)]
pub struct Resize {
    #[command(flatten)]
    target: super::HeadTarget,
    /// The new mode
    #[arg(value_name = "WxH")]
    size: Size,
}

impl Resize {
    pub async fn run(self) -> Result<()> {
        let (client, path) = self.target.route("mode");
        client.act(axum::http::Method::PUT, &path, &self.size).await
    }
}
