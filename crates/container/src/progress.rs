//! Telling the caller how far the work is, and noticing that the caller has given up.

use std::io::{self, Read};

use tokio::sync::watch;

/// A step in making an image ready. A cached image needs none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Decompressing a compressed archive.
    Decompressing,
    /// Waiting for another process, which is flattening the same image. It has no byte counts.
    Waiting,
    /// Downloading or reading the layers.
    Reading,
    /// Writing the file system.
    Writing,
}

/// The current stage, and how many of its bytes are done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub stage: Stage,
    pub done: u64,
    pub total: u64,
}

/// The working thread's side of the progress. Its methods fail once the caller has gone.
pub struct Reporter(watch::Sender<Option<Progress>>);

impl Reporter {
    pub fn new(sender: watch::Sender<Option<Progress>>) -> Self {
        Self(sender)
    }

    pub fn begin(&self, stage: Stage, total: u64) -> io::Result<()> {
        self.0.send_replace(Some(Progress { stage, done: 0, total }));
        self.check()
    }

    pub fn check(&self) -> io::Result<()> {
        if self.0.is_closed() { Err(io::Error::other("it is no longer wanted")) } else { Ok(()) }
    }

    /// Counts what is read from `source` towards the current stage.
    pub fn count<R: Read>(&self, source: R) -> Counted<'_, R> {
        Counted { source, reporter: self }
    }

    /// Wakes the caller once for each MiB, and at the end of the stage.
    fn advance(&self, bytes: u64) {
        self.0.send_if_modified(|progress| {
            let Some(progress) = progress else { return false };
            let before = progress.done;
            progress.done += bytes;
            before >> 20 != progress.done >> 20 || progress.done == progress.total
        });
    }
}

pub struct Counted<'a, R> {
    source: R,
    reporter: &'a Reporter,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reporter.check()?;
        let count = self.source.read(buffer)?;
        self.reporter.advance(count as u64);
        Ok(count)
    }
}
