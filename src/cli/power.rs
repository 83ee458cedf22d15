//! `virtgpud power`

use anyhow::Result;
use axum::http::Method;
use virtgpud_control::requests;
use virtgpud_control::requests::PowerAction;

/// Press the VM's power button, or reset it
#[derive(clap::Args)]
pub struct Power {
    #[command(flatten)]
    target: super::Target,
    /// What to do
    #[arg(ignore_case = true)]
    action: PowerAction,
}

impl Power {
    pub async fn run(self) -> Result<()> {
        let request = requests::Power { action: self.action };
        self.target.client()?.act(Method::POST, "/v1/power", &request).await
    }
}
