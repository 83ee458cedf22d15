//! `virtgpud key`, `type`, `hold` and `release`. Each returns once the guest has taken its events.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::Method;
use virtgpud_base::files::{decode_text, read_all};
use virtgpud_base::limits::MAX_TEXT_FILE_BYTES;
use virtgpud_base::stdio::Blocking;
use virtgpud_config::values;
use virtgpud_control::requests;
use virtgpud_control::requests::Button;

/// Press keys, such as ctrl+alt+t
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
        self.target.client()?.act(Method::POST, "/v1/keys", &keys).await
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
    delay: Option<values::TypingDelay>,
    /// The text; without it, stdin is typed
    text: Option<String>,
}

impl Type {
    pub async fn run(self) -> Result<()> {
        let client = self.target.client()?;
        let text = match self.text {
            Some(text) => text,
            None => read_all(Blocking(std::io::stdin()), MAX_TEXT_FILE_BYTES)
                .and_then(decode_text)
                .context("cannot read stdin")?,
        };
        let delay = self.delay.map(|delay| delay.0.as_secs_f64());
        let text = requests::Text { text, delay };
        client.act(Method::POST, "/v1/text", &text).await
    }
}

/// Press keys and buttons, and keep them down until `release`
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  virtgpud hold ctrl shift\n  virtgpud hold --button left",
    group = clap::ArgGroup::new("what").args(["keys", "buttons"]).required(true).multiple(true)
)]
pub struct Hold {
    #[command(flatten)]
    held: Held,
}

/// Let go of keys and buttons that `hold` has pressed
#[derive(clap::Args)]
#[command(after_help = "With none named, it lets go of all.")]
pub struct Release {
    #[command(flatten)]
    held: Held,
}

#[derive(clap::Args)]
struct Held {
    #[command(flatten)]
    target: super::Target,
    /// A button of the pointer; repeatable
    #[arg(long = "button", value_name = "BUTTON", ignore_case = true)]
    buttons: Vec<Button>,
    /// Keys, named as for `key`
    #[arg(value_name = "KEY")]
    keys: Vec<String>,
}

impl Held {
    async fn post(self, path: &str) -> Result<()> {
        let held = requests::Held { keys: self.keys, buttons: self.buttons };
        self.target.client()?.act(Method::POST, path, &held).await
    }
}

impl Hold {
    pub async fn run(self) -> Result<()> {
        self.held.post("/v1/hold").await
    }
}

impl Release {
    pub async fn run(self) -> Result<()> {
        self.held.post("/v1/release").await
    }
}
