//! `virtgpud resize`

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::Method;
use virtgpud_config::values;
use virtgpud_control::limits::DEFAULT_WAIT;
use virtgpud_control::requests::ModeAnswer;
use virtgpud_screen::Size;

/// Have the guest change a head's mode
#[derive(clap::Args)]
pub struct Resize {
    #[command(flatten)]
    target: super::HeadTarget,
    /// Wait until the guest shows that size, and fail if it does not; this is the default
    #[arg(long, overrides_with = "no_wait")]
    wait: bool,
    /// Only ask the guest, and return at once
    #[arg(long)]
    no_wait: bool,
    /// How long to wait [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, conflicts_with = "no_wait")]
    timeout: Option<Duration>,
    /// The new mode
    #[arg(value_name = "WxH")]
    size: Size,
}

impl Resize {
    pub async fn run(self) -> Result<()> {
        let timeout =
            if self.no_wait { Duration::ZERO } else { self.timeout.unwrap_or(DEFAULT_WAIT) };
        let client = self.target.vm.client()?;
        let path = self.target.route(&format!("mode?wait={}", timeout.as_secs_f64()));
        let answer =
            client.call(Method::PUT, &path, serde_json::to_vec(&self.size)?, timeout).await?;
        let ModeAnswer { followed, picture } = serde_json::from_slice(&answer)?;
        let shown = picture.map_or("nothing".into(), |size| size.to_string());
        ensure!(
            followed || self.no_wait,
            "the guest has not followed in {timeout:?}, and shows {shown}; X11 desktops need spice-vdagent \
             for that, and sway and weston the backend's --replug"
        );
        Ok(())
    }
}
