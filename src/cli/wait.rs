//! `virtgpud wait`

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ArgGroup;
use virtgpud_control::limits::DEFAULT_WAIT;
use virtgpud_control::requests::{Found, Until};
use virtgpud_launch::note;

use super::look::{Look, Miss, Sought, read_reference};
use super::{golden, values};

const EXAMPLES: &str = "\
With --text or --image it prints the centre of the match. On a timeout it exits with 1, and saves the
screen and a diff.

Examples:
  virtgpud wait --text 'login:' --timeout 2m
  virtgpud wait --match dialog.png --tolerance 4
  virtgpud wait --match button.png --region 600,400,120,40 --update
  virtgpud wait --stable 2s";

/// Wait until the screen shows a text or a picture, stands still, or changes
#[derive(clap::Args)]
#[command(
    after_help = EXAMPLES,
    group = ArgGroup::new("condition").args(["reference", "stable", "change", "image", "text"]).required(true)
)]
pub struct Wait {
    /// Until it looks like this PNG of the screen or of the region; transparent pixels are ignored
    #[arg(long = "match", value_name = "FILE")]
    reference: Option<PathBuf>,
    /// Write that PNG instead, once the screen stands still
    #[arg(long, conflicts_with_all = ["stable", "change", "image", "text"])]
    update: bool,
    /// Until it has shown the same picture for this long
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    stable: Option<Duration>,
    /// Until it differs from what it shows now
    #[arg(long)]
    change: bool,
    #[command(flatten)]
    sought: Sought,
    /// Give up after this long [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    look: Look,
    /// Where a timeout saves the screen [default: NAME.actual.png in this folder]
    #[arg(long, value_name = "FILE")]
    actual: Option<PathBuf>,
    /// Where a timeout saves the differences [default: NAME.diff.png in this folder]
    #[arg(long, value_name = "FILE")]
    diff: Option<PathBuf>,
}

impl Wait {
    pub async fn run(self) -> Result<()> {
        let patience = self.timeout.unwrap_or(DEFAULT_WAIT);
        match self.wait(patience).await? {
            Ok(Some(Found { x, y, .. })) => super::print(format!("{x} {y}\n")),
            Ok(None) => Ok(()),
            Err(miss) => {
                self.keep(&miss.actual, &self.actual, "actual");
                self.keep(&miss.diff, &self.diff, "diff");
                Err(miss.into_error(patience))
            }
        }
    }

    async fn wait(&self, patience: Duration) -> Result<Result<Option<Found>, Miss>> {
        // A picture that cannot be read is reported before any waiting.
        let picture = self.picture().filter(|_| !self.update).map(read_reference).transpose()?;
        // A script may have started the backend in the background just now.
        let start = Instant::now();
        self.look.target.target.client().wait_for_backend(patience).await;
        let left = patience.saturating_sub(start.elapsed());
        let until = match &self.reference {
            Some(path) if self.update => {
                return Ok(golden::update(&self.look, path, left).await?.map(|()| None));
            }
            Some(_) => Until::Match,
            None if self.sought.image.is_some() => Until::Image,
            None if self.stable.is_some() => Until::Stable,
            None if self.change => Until::Change,
            None => return Ok(self.look.wait_for(&self.sought, left).await?.map(Some)),
        };
        self.look.wait(until, self.stable, picture.unwrap_or_default(), left).await
    }

    fn picture(&self) -> Option<&Path> {
        self.reference.as_deref().or(self.sought.image.as_deref())
    }

    fn keep(&self, file: &Option<Vec<u8>>, path: &Option<PathBuf>, kind: &str) {
        let Some(file) = file else { return };
        let name = self.picture().and_then(Path::file_stem).unwrap_or("wait".as_ref());
        let usual = PathBuf::from(format!("{}.{kind}.png", name.display()));
        let path = path.as_ref().unwrap_or(&usual);
        match super::save(path, file) {
            Ok(()) => note(format_args!("saved {}", path.display())),
            Err(error) => note(format_args!("{error:#}")),
        }
    }
}
