//! `virtgpud plug` and `unplug`

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::Method;
use virtgpud_config::values;
use virtgpud_control::limits::DEFAULT_WAIT;
use virtgpud_control::requests::{ModeAnswer, PlugQuery};
use virtgpud_screen::Size;

use super::HeadTarget;

/// Plug a monitor into a head
#[derive(clap::Args)]
#[command(
    after_help = "Example, for a guest with --heads 2:\n  virtgpud plug --head 1 --wait 1024x768"
)]
pub struct Plug {
    #[command(flatten)]
    change: Change,
    /// The monitor's mode [default: as it was last, or 1280x800]
    #[arg(value_name = "WxH")]
    size: Option<Size>,
}

/// Take a head's monitor away
#[derive(clap::Args)]
pub struct Unplug {
    #[command(flatten)]
    change: Change,
}

#[derive(clap::Args)]
struct Change {
    #[command(flatten)]
    target: HeadTarget,
    /// Wait until the guest has turned the head on or off, and fail if it does not
    #[arg(long)]
    wait: bool,
    /// How long to wait [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, requires = "wait")]
    timeout: Option<Duration>,
}

impl Plug {
    pub async fn run(self) -> Result<()> {
        self.change.make("plug", self.size, "on").await
    }
}

impl Unplug {
    pub async fn run(self) -> Result<()> {
        self.change.make("unplug", None, "off").await
    }
}

impl Change {
    /// Calls `route`. `state` is what the guest should then turn the head, for the message.
    async fn make(self, route: &str, size: Option<Size>, state: &str) -> Result<()> {
        let head = self.target.head;
        let timeout = self.timeout.unwrap_or(DEFAULT_WAIT);
        let query = serde_urlencoded::to_string(PlugQuery {
            size: size.map(|size| size.to_string()),
            wait: self.wait.then_some(timeout.as_secs_f64()),
        })?;
        let client = self.target.vm.client()?;
        let path = self.target.route(&format!("{route}?{query}"));
        let answer = client.call(Method::POST, &path, Vec::new(), timeout).await?;
        ensure!(
            !self.wait || serde_json::from_slice::<ModeAnswer>(&answer)?.followed,
            "the guest has not turned head {head} {state} in {timeout:?}"
        );
        Ok(())
    }
}
