//! `virtgpud record`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::Notify;
use virtgpud_config::values;
use virtgpud_control::requests::{Format, RecordQuery};
use virtgpud_control::{Download, Sink};
use virtgpud_launch::{EarlyExit, note};
use virtgpud_screen::Size;

use super::Signals;

const EXAMPLES: &str = "\
Examples:
  virtgpud record --duration 10s --cursor session.mp4
  virtgpud record --frames frames/";

/// Record the screen as an MP4 or as PNGs, until Ctrl-C
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Record {
    #[command(flatten)]
    target: super::HeadTarget,
    /// Stop after this long
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    duration: Option<Duration>,
    /// Draw the pointer in
    #[arg(long)]
    cursor: bool,
    /// The size of the video [default: the picture's or the preferred mode's, whichever is larger]
    #[arg(long, value_name = "WxH", conflicts_with = "frames")]
    size: Option<Size>,
    /// Save every flush as a numbered PNG in the folder PATH; the guest waits if need be
    #[arg(long)]
    frames: bool,
    /// The MP4 file, or the folder for --frames
    path: PathBuf,
}

impl Record {
    pub async fn run(self) -> Result<()> {
        let format = if self.frames { Format::Frames } else { Format::Mp4 };
        let client = self.target.vm.client_to_look().await?;
        let duration = self.duration.map(|duration| duration.as_secs_f64());
        let size = self.size.map(|size| size.to_string());
        let query = RecordQuery { format, cursor: self.cursor, duration, size, background: None };
        let mut signals = Signals::new()?;
        let sink = Sink::new(format, super::destination(&self.path))?;
        let download = tokio::select! {
            download = Download::start(&client, self.target.head, &query) => download?,
            number = signals.next() => bail!(EarlyExit::Signal(number)),
        };
        note(format_args!("recording to {}", self.path.display()));
        // The first signal ends the recording properly. A second one gives it up.
        let stop = Notify::new();
        let second_signal = async {
            signals.next().await;
            stop.notify_one();
            signals.next_anew().await
        };
        tokio::select! {
            outcome = download.save(sink, stop.notified()) => outcome.map(drop),
            number = second_signal => bail!(EarlyExit::Signal(number)),
        }
    }
}
