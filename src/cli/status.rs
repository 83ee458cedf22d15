//! `virtgpud status`

use anyhow::Result;

/// Show a VM's renderer, heads, viewers and memory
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
        let client = self.target.client_to_look().await?;
        if !self.json {
            return super::print(client.status().await?.to_string());
        }
        let status: serde_json::Value = serde_json::from_slice(&client.get("/v1/status").await?)?;
        super::print(format!("{status:#}\n"))
    }
}
