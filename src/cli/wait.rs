//! `virtgpud wait`

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ArgGroup;
use virtgpud_automation::{Golden, Miss, Reference};
use virtgpud_config::values;
use virtgpud_control::limits::DEFAULT_WAIT;
use virtgpud_control::requests::{Found, Until};
use virtgpud_launch::note;

use super::look::LookFlags;
use super::{HeadTarget, destination, print, save};

const EXAMPLES: &str = "\
With --text or --image it prints the centre of the match. On a timeout it exits with 1, and saves the
screen and a diff.

Examples:
  virtgpud wait --text 'login:' --timeout 2m
  virtgpud wait --match dialog.png --tolerance 4
  virtgpud wait --match button.png --region 600,400,120,40 --update
  virtgpud wait --stable 2s";

/// Wait for a text, a picture, a still screen or a change
#[derive(clap::Args)]
#[command(
    after_help = EXAMPLES,
    group = ArgGroup::new("condition").args(["reference", "stable", "change", "image", "text"]).required(true)
)]
pub struct Wait {
    /// Wait until the screen looks like this PNG of the screen or of the region; transparent pixels are ignored
    #[arg(long = "match", value_name = "FILE")]
    reference: Option<PathBuf>,
    /// Write the PNG of --match instead, once the screen stands still
    #[arg(long, conflicts_with_all = ["stable", "change", "image", "text"])]
    update: bool,
    /// Wait until the screen has shown the same picture for this long
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    stable: Option<Duration>,
    /// Wait until the screen differs from what it shows now
    #[arg(long)]
    change: bool,
    /// Give up after this long [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Where a timeout saves the screen [default: NAME.actual.png in this folder]
    #[arg(long, value_name = "FILE")]
    actual: Option<PathBuf>,
    /// Where a timeout saves the differences [default: NAME.diff.png in this folder]
    #[arg(long, value_name = "FILE")]
    diff: Option<PathBuf>,
    #[command(flatten)]
    target: HeadTarget,
    #[command(flatten)]
    look: LookFlags,
}

impl Wait {
    pub async fn run(self) -> Result<()> {
        let timeout = self.timeout.unwrap_or(DEFAULT_WAIT);
        match self.wait(timeout).await? {
            Ok(Some(Found { x, y, .. })) => print(format!("{x} {y}\n")),
            Ok(None) => Ok(()),
            Err(miss) => {
                self.save_evidence(miss.actual.as_deref(), self.actual.as_deref(), "actual");
                self.save_evidence(miss.diff.as_deref(), self.diff.as_deref(), "diff");
                Err(miss.into_timeout(timeout))
            }
        }
    }

    /// Returns the place of a text or an image, if that is what was waited for.
    async fn wait(&self, timeout: Duration) -> Result<Result<Option<Found>, Miss>> {
        // A picture that cannot be read is reported before any waiting.
        let sought = self.look.sought()?;
        let reference = match &self.reference {
            Some(path) if !self.update => Reference::read(path)?.png,
            _ => Vec::new(),
        };
        let view = self.look.view(self.target.vm.client_to_look().await?, self.target.head);
        // A script may have started the backend in the background just now.
        let start = Instant::now();
        view.client.wait_for_backend(timeout).await;
        let time_left = timeout.saturating_sub(start.elapsed());

        if let Some(sought) = sought {
            return Ok(view.wait_for(&sought, time_left).await?.map(Some));
        }
        let until = match &self.reference {
            Some(path) if self.update => {
                let outcome = view.take_golden(path, time_left).await?;
                if let Ok(Golden::New(png)) = &outcome {
                    write_golden(path, png)?;
                }
                return Ok(outcome.map(|_| None));
            }
            Some(_) => Until::Match,
            None if self.change => Until::Change,
            None => Until::Stable,
        };
        view.wait(until, self.stable, &reference, time_left).await
    }

    /// Saves a picture of a timeout at `path`, or else as `NAME.KIND.png`.
    fn save_evidence(&self, png: Option<&[u8]>, path: Option<&Path>, kind: &str) {
        let Some(png) = png else { return };
        let wanted_picture = self.reference.as_deref().or(self.look.image.as_deref());
        let name = wanted_picture.and_then(Path::file_stem).unwrap_or("wait".as_ref());
        let default_path = PathBuf::from(format!("{}.{kind}.png", name.display()));
        let path = path.unwrap_or(&default_path);
        match save(path, png) {
            Ok(()) => note(format_args!("saved {}", path.display())),
            Err(error) => note(format_args!("{error:#}")),
        }
    }
}

fn write_golden(path: &Path, png: &[u8]) -> Result<()> {
    let file = destination(path);
    file.make_parent()?;
    file.write(png)?;
    note(format_args!("wrote {}", path.display()));
    Ok(())
}
