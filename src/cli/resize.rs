//! `virtgpud resize`

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::Method;

use super::values;
use crate::control::requests::ModeAnswer;
use crate::launch::note;
use crate::limits::{DEFAULT_WAIT, RESIZE_PATIENCE};
use crate::screen::Size;

/// Ask the guest to change a head's mode
#[derive(clap::Args)]
pub struct Resize {
    #[command(flatten)]
    target: super::HeadTarget,
    /// Wait until the guest shows that size, and fail if it does not
    #[arg(long)]
    wait: bool,
    /// How long to wait [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, requires = "wait")]
    timeout: Option<Duration>,
    /// The new mode
    #[arg(value_name = "WxH")]
    size: Size,
}

impl Resize {
    pub async fn run(self) -> Result<()> {
        let patience =
            if self.wait { self.timeout.unwrap_or(DEFAULT_WAIT) } else { RESIZE_PATIENCE };
        let (client, path) = self.target.route(&format!("mode?wait={}", patience.as_secs_f64()));
        let answer =
            client.call(Method::PUT, &path, serde_json::to_vec(&self.size)?, patience).await?;
        // A backend of an earlier release does not watch.
        let answer = serde_json::from_slice::<ModeAnswer>(&answer).ok();
        if answer.as_ref().map_or(!self.wait, |answer| answer.followed) {
            return Ok(());
        }
        let shown = answer.and_then(|it| it.picture).map_or("nothing".into(), |it| it.to_string());
        let complaint = format!(
            "the guest has not followed in {patience:?}, and shows {shown}; X11 desktops need spice-vdagent \
             for that, and sway and weston the backend's --replug"
        );
        ensure!(!self.wait, complaint);
        note(complaint);
        Ok(())
    }
}
