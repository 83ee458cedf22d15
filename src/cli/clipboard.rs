//! `virtgpud clipboard`

use std::io::{IsTerminal, stdin, stdout};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::http::Method;
use virtgpud_base::files;
use virtgpud_base::stdio::Blocking;
use virtgpud_control::limits::MAX_AGENT_CLIPBOARD_BYTES;
use virtgpud_control::requests::{ClipboardQuery, ClipboardType};

const EXAMPLES: &str = "\
Examples:
  virtgpud clipboard get
  virtgpud clipboard get --type png > copied.png
  echo hello | virtgpud clipboard set";

/// Read or write the guest's clipboard, through its agent
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Clipboard {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write what the guest has copied to stdout
    Get {
        #[command(flatten)]
        target: super::Target,
        /// Which form of it [default: text, if there is any]
        #[arg(long = "type", value_name = "TYPE", ignore_case = true)]
        kind: Option<ClipboardType>,
    },
    /// Give the guest the text or the PNG on stdin to paste
    Set {
        #[command(flatten)]
        target: super::Target,
    },
}

impl Clipboard {
    pub async fn run(self) -> Result<()> {
        match self.action {
            Action::Get { target, kind } => {
                let query = serde_urlencoded::to_string(ClipboardQuery { kind })?;
                let client = target.client_to_look().await?;
                show(&client.get(&format!("/v1/clipboard?{query}")).await?)
            }
            Action::Set { target } => {
                let client = target.client()?;
                let data = read_stdin().context("cannot take stdin for the clipboard")?;
                client.call(Method::PUT, "/v1/clipboard", data, Duration::ZERO).await.map(drop)
            }
        }
    }
}

fn read_stdin() -> std::io::Result<Vec<u8>> {
    let data = files::read_all(Blocking(stdin()), MAX_AGENT_CLIPBOARD_BYTES)?;
    match ClipboardType::of(&data) {
        ClipboardType::Png => Ok(data),
        ClipboardType::Text => files::decode_text(data).map(String::into_bytes),
    }
}

/// Prints the guest's clipboard. On a terminal, control characters are replaced, so that the guest
/// cannot command that terminal.
fn show(data: &[u8]) -> Result<()> {
    if !stdout().is_terminal() {
        return super::print(data);
    }
    let Ok(text) = str::from_utf8(data) else {
        bail!("the clipboard holds a picture; redirect the output to a PNG file");
    };
    super::print(text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}"))
}
