//! The audit log: who has reached which machine, and when. Each line is one JSON object.
//!
//! The file is opened for each line, so it can be rotated at any time.

mod budget;
mod entry;

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result};
use log::error;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use virtgpud_base::sync::lock;

use self::budget::Budgets;
pub use self::entry::{Actor, Entry};
use crate::folder::open_private;
use crate::limits::{AUDIT_ROOM_BYTES, THUMBNAIL_AUDIT_GAP};

const FILE: &str = "audit.log";

/// An entry's `who` and `machine`.
type Topic = (Option<String>, Option<String>);

/// Appends to the audit log.
pub struct Audit {
    folder: PathBuf,
    /// When [`Self::write_seldom`] last wrote about each topic.
    last_written: Mutex<HashMap<Topic, Instant>>,
    budgets: Mutex<Budgets>,
}

impl Audit {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), last_written: Mutex::default(), budgets: Mutex::default() }
    }

    /// Appends an entry for something that must not happen unless it is on record.
    pub fn write(&self, entry: Entry) -> Result<()> {
        self.append(&entry.into_line()).with_context(|| self.failure())
    }

    /// Appends an entry for something that has happened already. If the file cannot take the line, the
    /// program's log gets it.
    pub fn write_or_log(&self, entry: Entry) {
        let line = entry.into_line();
        if let Err(cause) = self.append(&line) {
            error!("{}: {cause}; it lacks the line {line}", self.failure());
        }
    }

    /// Whether the next lines can be written. It takes their space to find out.
    pub fn is_writable(&self) -> bool {
        let reserve = || {
            let file = self.open()?;
            let end = file.metadata()?.len();
            match fallocate(file, FallocateFlags::KEEP_SIZE, end, AUDIT_ROOM_BYTES) {
                Ok(()) | Err(Errno::OPNOTSUPP) => io::Result::Ok(()),
                Err(cause) => Err(cause.into()),
            }
        };
        reserve().is_ok()
    }

    /// Like [`Self::write`], for what a page repeats by itself. It leaves the entry out if there is a
    /// recent one for the same visitor and machine.
    pub fn write_seldom(&self, entry: Entry) -> Result<()> {
        let topic = (entry.who.clone(), entry.machine.clone());
        let mut last_written = lock(&self.last_written);
        if last_written.get(&topic).is_none_or(|last| last.elapsed() >= THUMBNAIL_AUDIT_GAP) {
            self.write(entry)?;
            last_written.retain(|_, last| last.elapsed() < THUMBNAIL_AUDIT_GAP);
            last_written.insert(topic, Instant::now());
        }
        Ok(())
    }

    /// Counts one event against a visitor's budget, so that nobody can fill the disk. Returns `false`
    /// if the budget is used up. Those who have not logged in share the empty name.
    pub fn try_charge(&self, visitor: &str) -> bool {
        lock(&self.budgets).try_charge(visitor, Instant::now())
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.folder.join(FILE).display())
    }

    fn open(&self) -> io::Result<File> {
        open_private(&self.folder, FILE, OpenOptions::new().read(true).append(true))
    }

    fn append(&self, line: &str) -> io::Result<()> {
        let mut file = self.open()?;
        // A full disk or a power cut may have left half a line.
        let mut last = [b'\n'];
        file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
        let separator = if last == [b'\n'] { "" } else { "\n" };
        file.write_all(format!("{separator}{line}\n").as_bytes())
    }
}
