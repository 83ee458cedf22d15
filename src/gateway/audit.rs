//! The audit log: who has reached which machine, and when. Each line is one JSON object.
//!
//! The file is opened for each line, so it can be rotated at any time.

use std::collections::HashMap;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use log::error;
use serde::Serialize;

use super::store::{Right, open_private};
use crate::limits::{AUDIT_BUDGET, THUMBNAIL_AUDIT_GAP};
use crate::sync::lock;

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
}

impl Entry {
    pub fn new(event: &'static str) -> Self {
        Self { event, ..Self::default() }
    }

    pub fn about(self, detail: impl ToString) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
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
    /// When each visitor's budget will be whole again.
    debts: Mutex<HashMap<String, Instant>>,
}

impl Audit {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), glances: Mutex::default(), debts: Mutex::default() }
    }

    /// For what must not happen unless it is on record.
    pub fn write(&self, entry: Entry) -> Result<()> {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let line = serde_json::to_string(&Line { version: VERSION, time, entry })?;
        self.append(&line)
            .with_context(|| format!("cannot write {}", self.folder.join(FILE).display()))
    }

    /// For what has happened already.
    pub fn note(&self, entry: Entry) {
        let _ = self.write(entry).inspect_err(|cause| error!("{cause:#}"));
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
        let (burst, gap) = AUDIT_BUDGET;
        let mut debts = lock(&self.debts);
        let now = Instant::now();
        debts.retain(|_, whole_at| *whole_at > now);
        let whole_at = debts.entry(visitor.into()).or_insert(now);
        let has_room = *whole_at < now + gap * burst;
        if has_room {
            *whole_at += gap;
        }
        has_room
    }

    fn append(&self, line: &str) -> io::Result<()> {
        let mut file =
            open_private(&self.folder, FILE, OpenOptions::new().read(true).append(true))?;
        // A full disk or a power cut may have left half a line.
        let mut last = [b'\n'];
        file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
        file.write_all(format!("{}{line}\n", if last == [b'\n'] { "" } else { "\n" }).as_bytes())
    }
}
