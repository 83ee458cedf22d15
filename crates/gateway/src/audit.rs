//! The audit log: who has reached which machine, and when. Each line is one JSON object.
//!
//! The file is opened for each line, so it can be rotated at any time.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use log::error;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use serde::Serialize;
use virtgpud_base::sync::lock;

use super::store::{Right, Rights, Share, open_private};
use crate::limits::{AUDIT_BURST, AUDIT_GAP, AUDIT_RATION, AUDIT_ROOM_BYTES, THUMBNAIL_AUDIT_GAP};

const FILE: &str = "audit.log";
const VERSION: u32 = 1;

#[derive(Clone, Default, Serialize)]
pub struct Entry {
    pub event: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub who: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub right: Option<Right>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// A user's rights before a change, and after it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Rights>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Rights>,
}

impl Entry {
    pub fn new(event: &'static str) -> Self {
        Self { event, ..Self::default() }
    }

    pub fn about(self, detail: impl ToString) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }

    pub fn about_link(self, id: &str, share: &Share) -> Self {
        Self { machine: Some(share.machine.clone()), right: Some(share.right), ..self.about(id) }
    }

    fn line(self) -> String {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        serde_json::to_string(&Line { version: VERSION, time, entry: self })
            .expect("an entry has only texts")
    }
}

#[derive(Serialize)]
struct Line {
    version: u32,
    time: String,
    #[serde(flatten)]
    entry: Entry,
}

/// Who, and which machine.
type Topic = (Option<String>, Option<String>);

pub struct Audit {
    folder: PathBuf,
    glances: Mutex<HashMap<Topic, Instant>>,
    /// By the visitor's name.
    budgets: Mutex<HashMap<String, Budget>>,
}

/// How many events one visitor may still put on record.
struct Budget {
    left: u32,
    refilled_at: Instant,
}

impl Budget {
    fn refill(&mut self, now: Instant) {
        let period = AUDIT_GAP * AUDIT_RATION;
        let rations = (now - self.refilled_at).div_duration_f64(period) as u32;
        self.left = self.left.saturating_add(rations.saturating_mul(AUDIT_RATION)).min(AUDIT_BURST);
        self.refilled_at += period * rations;
    }
}

impl Audit {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), glances: Mutex::default(), budgets: Mutex::default() }
    }

    /// For what must not happen unless it is on record.
    pub fn write(&self, entry: Entry) -> Result<()> {
        self.append(&entry.line()).with_context(|| self.failure())
    }

    /// For what has happened already. If the file cannot take the line, the program's log gets it.
    pub fn note(&self, entry: Entry) {
        let line = entry.line();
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

    /// For what a page repeats by itself.
    pub fn write_seldom(&self, entry: Entry) -> Result<()> {
        let (mut glances, topic) =
            (lock(&self.glances), (entry.who.clone(), entry.machine.clone()));
        if glances.get(&topic).is_none_or(|last| last.elapsed() >= THUMBNAIL_AUDIT_GAP) {
            self.write(entry)?;
            glances.retain(|_, last| last.elapsed() < THUMBNAIL_AUDIT_GAP);
            glances.insert(topic, Instant::now());
        }
        Ok(())
    }

    /// Limits the rate of a visitor's events, so that nobody can fill the disk. An event that has room
    /// is counted. Those who have not logged in share the empty name.
    pub fn has_room_for(&self, visitor: &str) -> bool {
        let now = Instant::now();
        let mut budgets = lock(&self.budgets);
        budgets.retain(|_, budget| {
            budget.refill(now);
            budget.left < AUDIT_BURST
        });
        let whole = Budget { left: AUDIT_BURST, refilled_at: now };
        let budget = budgets.entry(visitor.into()).or_insert(whole);
        let has_room = budget.left > 0;
        budget.left -= u32::from(has_room);
        has_room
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
        file.write_all(format!("{}{line}\n", if last == [b'\n'] { "" } else { "\n" }).as_bytes())
    }
}
