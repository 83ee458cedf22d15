//! `virtgpud wait`

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use axum::http::Method;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::values;
use crate::control::requests::{Until, WaitAnswer, WaitQuery};
use crate::launch::note;
use crate::limits::{DEFAULT_WAIT, MAX_REFERENCE_BYTES};
use crate::screen::Rect;

const EXAMPLES: &str = "\
On a timeout it exits with 1, and saves the screen and a diff.

Examples:
  virtgpud wait --match login.png --tolerance 4 --timeout 2m
  virtgpud wait --match button.png --region 600,400,120,40
  virtgpud wait --stable 2s";

/// Wait until the screen matches a picture, stands still, or changes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Wait {
    #[command(flatten)]
    target: super::HeadTarget,
    #[command(flatten)]
    condition: Condition,
    /// Give up after this long [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Look only at this part of the screen
    #[arg(long, value_name = "X,Y,W,H")]
    region: Option<Rect>,
    /// How far each of red, green and blue may be off, out of 255
    #[arg(long, value_name = "N", default_value_t = 0)]
    tolerance: u8,
    /// How many pixels may be further off than that
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_pixels: u64,
    /// Where a timeout saves the screen [default: NAME.actual.png in this folder]
    #[arg(long, value_name = "FILE")]
    actual: Option<PathBuf>,
    /// Where a timeout saves the differences [default: NAME.diff.png in this folder]
    #[arg(long, value_name = "FILE")]
    diff: Option<PathBuf>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Condition {
    /// Until it looks like this PNG of the screen or of the region; transparent pixels are ignored
    #[arg(long = "match", value_name = "FILE")]
    reference: Option<PathBuf>,
    /// Until it has shown the same picture for this long
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    stable: Option<Duration>,
    /// Until it differs from what it shows now
    #[arg(long)]
    change: bool,
}

impl Wait {
    pub async fn run(self) -> Result<()> {
        let Condition { reference, stable, .. } = self.condition;
        let (until, body) = match (&reference, stable) {
            (Some(path), _) => (Until::Match, read_reference(path)?),
            (None, Some(_)) => (Until::Stable, Vec::new()),
            (None, None) => (Until::Change, Vec::new()),
        };
        let (client, path) = self.target.route("wait");
        let (start, timeout) = (Instant::now(), self.timeout.unwrap_or(DEFAULT_WAIT));
        // A script may have started the backend in the background just now.
        client.wait_for_backend(timeout).await;
        let left = timeout.saturating_sub(start.elapsed());
        let query = WaitQuery {
            until,
            duration: stable.map(|duration| duration.as_secs_f64()),
            timeout: Some(left.as_secs_f64()),
            region: self.region.map(|region| region.to_string()),
            tolerance: self.tolerance,
            max_pixels: self.max_pixels,
        };
        let answer = client
            .call(
                Method::POST,
                &format!("{path}?{}", serde_urlencoded::to_string(query)?),
                body,
                left,
            )
            .await?;
        let answer: WaitAnswer = serde_json::from_slice(&answer)?;
        if answer.met {
            return Ok(());
        }
        let name = reference
            .as_deref()
            .and_then(Path::file_stem)
            .map_or("wait".into(), |name| name.to_string_lossy());
        for (file, path, kind) in
            [(answer.actual, self.actual, "actual"), (answer.diff, self.diff, "diff")]
        {
            let Some(file) = file else { continue };
            let path = path.unwrap_or_else(|| format!("{name}.{kind}.png").into());
            match super::save(&path, &BASE64_STANDARD.decode(file)?) {
                Ok(()) => note(format_args!("saved {}", path.display())),
                Err(error) => note(format_args!("{error:#}")),
            }
        }
        bail!("timed out after {timeout:?}: {}", answer.reason.unwrap_or_default())
    }
}

fn read_reference(path: &Path) -> Result<Vec<u8>> {
    crate::files::read_bytes(path, MAX_REFERENCE_BYTES)
        .with_context(|| format!("cannot read {}", path.display()))
}
