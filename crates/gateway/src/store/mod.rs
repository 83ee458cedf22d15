//! The state file, with the users, logins and share links.
//!
//! A change is written over a spare file, which then swaps names with the real one. So a kill leaves
//! the old state or the new, and a change that makes the state shorter needs no free space.

mod state;

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use log::error;
use rustix::fs::{CWD, FallocateFlags, RenameFlags, fallocate, renameat_with};
use serde::Deserialize;
use virtgpud_base::files::{decode_text, read_all};
use virtgpud_base::sync::lock;

pub use self::state::*;
use crate::folder::{FolderLock, open_private};
use crate::limits::{MAX_STATE_BYTES, STATE_SLACK_BYTES};

const FILE: &str = "state.json";
const SPARE: &str = "state.json.spare";

/// Reads and changes the state file, which other processes may change too.
pub struct Store {
    folder: PathBuf,
    last_read: Mutex<Snapshot>,
}

/// The outcome of reading the file once.
#[derive(Default)]
struct Snapshot {
    state: Arc<State>,
    /// `None` if there was no file, or if it should be read again in any case.
    stamp: Option<Stamp>,
    is_broken: bool,
}

/// Tells one version of the file from the next.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: u64,
    length: u64,
    modified: Option<SystemTime>,
    ctime_nanoseconds: i64,
}

impl Stamp {
    fn of(file: Metadata) -> Self {
        Self {
            inode: file.ino(),
            length: file.len(),
            modified: file.modified().ok(),
            ctime_nanoseconds: file.ctime_nsec(),
        }
    }
}

impl Store {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let mut store = Self { folder: folder.into(), last_read: Mutex::default() };
        store.last_read = Mutex::new(store.load()?);
        Ok(store)
    }

    /// What the file holds now. If it has become unreadable, nobody has any right until it is mended.
    pub fn current(&self) -> Arc<State> {
        let mut last_read = lock(&self.last_read);
        let stamp = self.stamp();
        if last_read.stamp != stamp {
            *last_read = self.load().unwrap_or_else(|cause| {
                error!("{cause:#}");
                // A failed system call may work the next time.
                let stamp = if cause.is::<io::Error>() { None } else { stamp };
                Snapshot { stamp, is_broken: true, ..Snapshot::default() }
            });
        }
        last_read.state.clone()
    }

    /// Whether the file, if there is one, can be read and parsed.
    pub(crate) fn is_readable(&self) -> bool {
        self.current();
        !lock(&self.last_read).is_broken
    }

    /// Stores what `edit` makes of the state, and waits for the disk. `approve` runs when only the swap
    /// of the files is left to do. Nothing is stored if either fails.
    pub(crate) fn change<T>(
        &self,
        edit: impl FnOnce(&mut State) -> Result<T>,
        approve: impl FnOnce(&T) -> Result<()>,
    ) -> Result<T> {
        let failure = || format!("cannot write {}", self.folder.join(FILE).display());
        let _lock = FolderLock::acquire(&self.folder)?;
        let mut state = Arc::into_inner(self.load()?.state).unwrap_or_default();
        state.drop_long_expired();
        let outcome = edit(&mut state)?;
        let text = serde_json::to_string_pretty(&state)? + "\n";
        ensure!(text.len() <= MAX_STATE_BYTES, "the gateway has too many logins and links");
        self.write_spare(text.as_bytes()).with_context(failure)?;
        approve(&outcome)?;
        self.swap().with_context(failure)?;
        self.grow_spare();
        Ok(outcome)
    }

    /// Takes the space that the next change will need, for a folder that has no spare file yet.
    pub(crate) fn reserve(&self) -> Result<()> {
        let _lock = FolderLock::acquire(&self.folder)?;
        self.grow_spare();
        Ok(())
    }

    fn open_spare(&self) -> io::Result<File> {
        open_private(&self.folder, SPARE, OpenOptions::new().write(true))
    }

    fn write_spare(&self, text: &[u8]) -> io::Result<()> {
        let mut spare = self.open_spare()?;
        spare.write_all(text)?;
        spare.set_len(text.len() as u64)?;
        // The kernel's own stamps are too coarse to tell two quick changes apart.
        spare.set_modified(SystemTime::now())?;
        spare.sync_all()
    }

    /// Makes the spare file the real one.
    fn swap(&self) -> io::Result<()> {
        let spare = self.folder.join(SPARE);
        let file = self.folder.join(FILE);
        // The first change has nothing to swap with, and NFS cannot swap.
        renameat_with(CWD, &spare, CWD, &file, RenameFlags::EXCHANGE)
            .or_else(|_| fs::rename(&spare, &file))?;
        File::open(&self.folder)?.sync_all()
    }

    /// Reserves room in the spare file for the next change. On a full disk this fails, and the spare
    /// file keeps the space of the state that it has held.
    fn grow_spare(&self) {
        let length = fs::metadata(self.folder.join(FILE)).map_or(0, |file| file.len());
        if let Ok(spare) = self.open_spare() {
            let _ = fallocate(spare, FallocateFlags::empty(), 0, length + STATE_SLACK_BYTES);
        }
    }

    fn stamp(&self) -> Option<Stamp> {
        fs::metadata(self.folder.join(FILE)).ok().map(Stamp::of)
    }

    fn load(&self) -> Result<Snapshot> {
        let path = self.folder.join(FILE);
        let read = || loop {
            let file = match File::open(&path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Snapshot::default()),
                file => file?,
            };
            let stamp = Some(Stamp::of(file.metadata()?));
            let bytes = read_all(&file, MAX_STATE_BYTES)?;
            // Otherwise the file has become the spare, and a writer may have been at it.
            if self.stamp() == stamp {
                let state = Arc::new(parse(&decode_text(bytes)?)?);
                return anyhow::Ok(Snapshot { state, stamp, is_broken: false });
            }
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}

fn parse(text: &str) -> Result<State> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |cause: serde_json::Error| {
        anyhow!("it is damaged at line {}; mend it, or restore a backup", cause.line())
    };
    let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
    ensure!(version == VERSION, "it is of version {version}, which needs a newer virtgpud");
    serde_json::from_str(text).map_err(damaged)
}
