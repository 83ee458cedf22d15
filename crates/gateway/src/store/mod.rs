//! The gateway's folder, and the file in it with users, logins and share links.
//!
//! The gateway and the command line both change the file, and take turns by a lock on the folder. A
//! change is written over a spare file, which then swaps names with the real one. So a kill leaves the
//! old state or the new, and a change that makes the state shorter needs no free space.

mod state;

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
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
use crate::limits::{MAX_STATE_BYTES, STATE_SLACK_BYTES};

const FILE: &str = "state.json";
const SPARE: &str = "state.json.spare";

pub struct Store {
    folder: PathBuf,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    state: Arc<State>,
    stamp: Option<Stamp>,
    is_broken: bool,
}

/// Tells one version of the file from the next.
type Stamp = (u64, u64, Option<SystemTime>, i64);

fn stamp(file: Metadata) -> Stamp {
    (file.ino(), file.len(), file.modified().ok(), file.ctime_nsec())
}

pub fn make_folder(folder: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot make {}; choose a folder with --state", folder.display()))
}

/// Opens a file of the folder for writing. One that root makes goes to the folder's owner.
pub fn open_private(folder: &Path, name: &str, options: &mut OpenOptions) -> io::Result<File> {
    let file =
        options.create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(folder.join(name))?;
    let owner = fs::metadata(folder)?;
    if rustix::process::geteuid().is_root() && file.metadata()?.uid() != owner.uid() {
        fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(file)
}

/// Runs `work` while no other process changes the folder's files.
pub fn in_turn<T>(folder: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let turn = File::open(folder).and_then(|turn| turn.lock().map(|()| turn));
    let _turn = turn.with_context(|| format!("cannot lock {}", folder.display()))?;
    work()
}

/// Call it [`in_turn`].
pub fn replace(folder: &Path, name: &str, contents: &[u8]) -> Result<()> {
    let write = || {
        let draft = format!("{name}.new");
        let mut file = open_private(folder, &draft, OpenOptions::new().write(true).truncate(true))?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(folder.join(draft), folder.join(name))?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", folder.join(name).display()))
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let mut store = Self { folder: folder.into(), known: Mutex::default() };
        store.known = Mutex::new(store.load()?);
        Ok(store)
    }

    /// What the file holds now. If it has become unreadable, nobody has any right until it is mended.
    pub fn current(&self) -> Arc<State> {
        let mut known = lock(&self.known);
        let now = self.stamp();
        if known.stamp != now {
            *known = self.load().unwrap_or_else(|cause| {
                error!("{cause:#}");
                // A failed system call may work the next time.
                let stamp = now.filter(|_| !cause.is::<io::Error>());
                Known { stamp, is_broken: true, ..Known::default() }
            });
        }
        known.state.clone()
    }

    pub fn is_readable(&self) -> bool {
        self.current();
        !lock(&self.known).is_broken
    }

    /// Stores what `edit` makes of the state, and waits for the disk. `approve` runs when only the swap
    /// of the files is left to do. Nothing is stored if either fails.
    pub fn change<T>(
        &self,
        edit: impl FnOnce(&mut State) -> Result<T>,
        approve: impl FnOnce(&T) -> Result<()>,
    ) -> Result<T> {
        let failure = || format!("cannot write {}", self.folder.join(FILE).display());
        in_turn(&self.folder, || {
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
        })
    }

    /// Takes the space that the next change will need, for a folder that has no spare file yet.
    pub fn reserve(&self) -> Result<()> {
        in_turn(&self.folder, || {
            self.grow_spare();
            Ok(())
        })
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

    fn swap(&self) -> io::Result<()> {
        let spare = self.folder.join(SPARE);
        let file = self.folder.join(FILE);
        // The first change has nothing to swap with, and NFS cannot swap.
        renameat_with(CWD, &spare, CWD, &file, RenameFlags::EXCHANGE)
            .or_else(|_| fs::rename(&spare, &file))?;
        File::open(&self.folder)?.sync_all()
    }

    /// On a full disk this fails, and the spare file keeps the space of the state that it has held.
    fn grow_spare(&self) {
        let length = fs::metadata(self.folder.join(FILE)).map_or(0, |file| file.len());
        if let Ok(spare) = self.open_spare() {
            let _ = fallocate(spare, FallocateFlags::empty(), 0, length + STATE_SLACK_BYTES);
        }
    }

    fn stamp(&self) -> Option<Stamp> {
        fs::metadata(self.folder.join(FILE)).ok().map(stamp)
    }

    fn load(&self) -> Result<Known> {
        let path = self.folder.join(FILE);
        let read = || loop {
            let file = match File::open(&path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Known::default()),
                file => file?,
            };
            let stamp = Some(stamp(file.metadata()?));
            let bytes = read_all(&file, MAX_STATE_BYTES)?;
            // Otherwise the file has become the spare, and a writer may have been at it.
            if self.stamp() == stamp {
                let state = Arc::new(parse(&decode_text(bytes)?)?);
                return anyhow::Ok(Known { state, stamp, is_broken: false });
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
