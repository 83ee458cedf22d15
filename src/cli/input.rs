//! `virtgpud key`, `type` and `click`. Each returns once the guest has taken its events.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::Method;

use super::values;
use crate::control::requests::{self, Button};
use crate::files::{decode_text, read_all};
use crate::limits::MAX_TEXT_FILE_BYTES;

/// Press keys
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  virtgpud key ctrl+alt+t\n  virtgpud key Down Down Return\n  virtgpud key --hold 2s w"
)]
pub struct Key {
    #[command(flatten)]
    target: super::Target,
    /// Hold each chord for this long
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    hold: Option<Duration>,
    /// Chords, one after another: characters or X11 key names, joined by + or -
    #[arg(required = true, value_name = "CHORD")]
    keys: Vec<String>,
}

impl Key {
    pub async fn run(self) -> Result<()> {
        let keys =
            requests::Keys { keys: self.keys, hold: self.hold.map(|hold| hold.as_secs_f64()) };
        self.target.client().act(Method::POST, "/v1/keys", &keys).await
    }
}

/// Type text, in the backend's --keyboard-layout
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  virtgpud type 'ls -l'\n  echo \"$PASSWORD\" | virtgpud type --delay 50ms"
)]
pub struct Type {
    #[command(flatten)]
    target: super::Target,
    /// The pause after each character [default: the backend's --type-delay]
    #[arg(long, value_name = "DURATION")]
    delay: Option<values::Pause>,
    /// The text; without it, stdin is typed
    text: Option<String>,
}

impl Type {
    pub async fn run(self) -> Result<()> {
        let text = self.text.map_or_else(
            || {
                read_all(std::io::stdin(), MAX_TEXT_FILE_BYTES)
                    .and_then(decode_text)
                    .context("cannot read stdin")
            },
            Ok,
        )?;
        let delay = self.delay.map(|delay| delay.duration("--delay").as_secs_f64());
        let text = requests::Text { text, delay };
        self.target.client().act(Method::POST, "/v1/text", &text).await
    }
}

/// Move the pointer to a pixel, and click
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  virtgpud click 640 400\n  virtgpud click --button wheel-down --count 3 640 400"
)]
pub struct Click {
    #[command(flatten)]
    target: super::HeadTarget,
    /// Which button
    #[arg(long, default_value = "left", ignore_case = true)]
    button: Button,
    /// How many clicks; 0 only moves the pointer
    #[arg(long, value_name = "N", default_value_t = 1)]
    count: u8,
    /// Pixels from the left
    x: u32,
    /// Pixels from the top
    y: u32,
}

impl Click {
    pub async fn run(self) -> Result<()> {
        let (client, path) = self.target.route("click");
        client
            .act(
                Method::POST,
                &path,
                &requests::Click {
                    x: self.x,
                    y: self.y,
                    button: self.button,
                    count: Some(self.count),
                },
            )
            .await
    }
}
