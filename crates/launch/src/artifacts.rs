//! What a throw-away guest leaves behind: the recordings that were asked for, and evidence of a failure.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use virtgpud_base::output::Destination;
use virtgpud_control::limits::CLIENT_DEADLINE;
use virtgpud_control::requests::{Format, RecordQuery};
use virtgpud_control::{Client, Download, Sink};

use super::backend::Backend;
use super::early_exit::EarlyExit;
use super::guest_log::GuestLog;
use super::progress::note;

/// The files that a throw-away guest leaves on the host.
#[derive(Default)]
pub struct Artifacts {
    /// The recordings that have yet to begin.
    sinks: Vec<(Format, Sink)>,
    /// Whether pictures show the pointer.
    cursor: bool,
    /// Whether the guest has a desktop. When a command's window closes, a desktop shows its black
    /// background again, which must not count as the command's last picture.
    has_desktop: bool,
    /// Where the evidence of a failure goes, if the user has said. Only then does a command's own
    /// failure leave evidence too.
    failure_folder: Option<PathBuf>,
    /// The folders that this guest or another can write to.
    guest_folders: Vec<PathBuf>,
    /// The recordings that have begun.
    saving: Vec<(Format, SaveTask)>,
    /// The last picture that was shown, for a command that has failed and taken its window with it.
    last_picture: Option<(PathBuf, SaveTask)>,
    /// The screen at the moment when the guest's life was cut short.
    screen_at_end: Option<Vec<u8>>,
    /// Dropped to end the recordings.
    stop: watch::Sender<()>,
}

/// The task that saves a recording. It returns the number of pieces that it has saved.
type SaveTask = JoinHandle<Result<u64>>;

impl Artifacts {
    /// Prepares a recording for each of `files`. None begins before [`Self::begin`].
    pub fn new(
        files: impl Iterator<Item = (Format, PathBuf)>,
        cursor: bool,
        has_desktop: bool,
        failure_folder: Option<PathBuf>,
        guest_folders: Vec<PathBuf>,
    ) -> Result<Self> {
        let mut sinks = Vec::new();
        for (format, path) in files {
            sinks.push((format, Sink::new(format, Destination::new(path, guest_folders.clone()))?));
        }
        Ok(Self { sinks, cursor, has_desktop, failure_folder, guest_folders, ..Self::default() })
    }

    /// Begins the recordings. `has_command` says that the guest ends when one command does.
    pub async fn begin(&mut self, backend: &Backend, has_command: bool) -> Result<()> {
        for (format, sink) in std::mem::take(&mut self.sinks) {
            self.saving.push((format, self.record(&backend.client, format, sink).await?));
        }
        if has_command && self.failure_folder.is_some() {
            let path = backend.folder.path().join("last.png");
            let sink = Sink::new(Format::Last, Destination::new(&path, Vec::new()))?;
            self.last_picture =
                Some((path, self.record(&backend.client, Format::Last, sink).await?));
        }
        Ok(())
    }

    async fn record(&self, client: &Client, format: Format, sink: Sink) -> Result<SaveTask> {
        let background = self.has_desktop.then(|| "000000".into());
        let query = RecordQuery { format, cursor: self.cursor, background, ..Default::default() };
        let download = Download::start(client, 0, &query).await?;
        let mut stop = self.stop.subscribe();
        Ok(tokio::spawn(download.save(sink, async move { drop(stop.changed().await) })))
    }

    /// Ends the recordings, and after a failure first takes a screenshot.
    ///
    /// Call this before the commands are ended, so that no recording shows their windows closing.
    pub async fn stop_recordings(&mut self, outcome: &Result<u8>, client: &Client) {
        if self.is_failure(outcome) {
            let screen = client.screenshot(0, self.cursor).await;
            self.screen_at_end = screen.ok().map(|(picture, _)| picture.into());
        }
        drop(std::mem::take(&mut self.stop));
    }

    /// Whether `outcome` calls for evidence to be kept.
    fn is_failure(&self, outcome: &Result<u8>) -> bool {
        match outcome {
            Ok(status) => *status != 0 && self.failure_folder.is_some(),
            Err(_) => !matches!(
                EarlyExit::of(outcome),
                Some(EarlyExit::OutputClosed | EarlyExit::Stopped | EarlyExit::Saved)
            ),
        }
    }

    /// Waits for the recordings, and after a failure keeps the evidence, if there is a `log`.
    ///
    /// Returns `outcome`, except that a recording which has failed turns a success into an error.
    pub async fn conclude(mut self, mut outcome: Result<u8>, log: Option<&GuestLog>) -> Result<u8> {
        for (format, saving) in std::mem::take(&mut self.saving) {
            let problem = match timeout(CLIENT_DEADLINE, saving).await {
                Ok(Ok(Ok(0))) if format == Format::Last => {
                    anyhow!("the command showed no picture, so there is no screenshot")
                }
                Ok(Ok(Ok(_))) => continue,
                Ok(Ok(Err(error))) => error,
                _ => anyhow!("a recording did not finish"),
            };
            // A command's own failure is the more telling status.
            match (&outcome, EarlyExit::of(&outcome)) {
                (Ok(0), _) | (_, Some(EarlyExit::Stopped)) => outcome = Err(problem),
                _ => note(format_args!("{problem:#}")),
            }
        }
        if let Some(log) = log.filter(|_| self.is_failure(&outcome)) {
            let mut last = None;
            if let Some((path, saving)) = self.last_picture.take() {
                let _ = timeout(CLIENT_DEADLINE, saving).await;
                last = fs::read(path).ok();
            }
            let at_end = self.screen_at_end.take();
            self.keep("virtgpud-console.log", &log.contents());
            // A command that has exited has taken its window with it. One that was cut short has not.
            let picture = if outcome.is_ok() { last.or(at_end) } else { at_end.or(last) };
            match picture {
                Some(picture) => self.keep("virtgpud-screen.png", &picture),
                None => note("the screen was off, so there is no picture of it"),
            }
        }
        outcome
    }

    /// Writes one file of evidence, and tells the user where it is.
    fn keep(&self, name: &str, contents: &[u8]) {
        let folder = self.failure_folder.clone().unwrap_or(".".into());
        let file = Destination::new(folder.join(name), self.guest_folders.clone());
        match file.make_parent().and_then(|()| file.write(contents)) {
            Ok(()) => note(format_args!("kept {}", file.path().display())),
            Err(error) => note(format_args!("{error:#}")),
        }
    }
}
