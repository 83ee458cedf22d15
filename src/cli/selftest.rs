//! `virtgpud selftest`

use anyhow::{Result, bail};
use virtgpud_sandbox::Mode;

use super::Signals;

/// Test the backend on each host GPU, and on software
#[derive(clap::Args)]
#[command(
    after_help = "It needs no VM, root or network.\nExits with 1 if a check fails. Paste what it prints into a bug report."
)]
pub struct Selftest {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// How the backend is confined; if only `enforce` fails, the sandbox is at fault
    #[arg(long, value_name = "MODE", default_value = "enforce", ignore_case = true)]
    sandbox: Mode,
}

impl Selftest {
    pub async fn run(self) -> Result<()> {
        let mut signals = Signals::new()?;
        let test = virtgpud_selftest::run(self.sandbox, |renderer| {
            if !self.json {
                let _ = super::print(renderer.to_string());
            }
        });
        let report = tokio::select! {
            report = test => report,
            _ = signals.next() => bail!("the self-test was interrupted"),
        };
        super::print(match self.json {
            true => serde_json::to_string_pretty(&report)? + "\n",
            false => report.summary(),
        })?;
        if !report.passed {
            bail!("the self-test has failed");
        }
        Ok(())
    }
}
