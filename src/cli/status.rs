//! `virtgpud status`

use anyhow::{Context, Result};

/// Show the renderer, the VMM, the heads and the memory in use
#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    target: super::Target,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        let body = self.target.client().get("/v1/status").await?;
        let text = if self.json {
            serde_json::from_slice::<serde_json::Value>(&body).map(|status| format!("{status:#}\n"))
        } else {
            serde_json::from_slice::<crate::control::Status>(&body).map(|status| status.to_string())
        };
        super::print(text.context("the backend's answer is from another version; try --json")?)
    }
}
