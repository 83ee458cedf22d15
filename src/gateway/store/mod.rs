//! The gateway's folder, and the file in it with users, logins and share links.
//!
//! The gateway and the command line both change the file. They take turns by a lock on the folder,
//! and replace the file whole, so a reader needs no lock and a kill leaves the old one or the new.

mod state;

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use log::error;
use serde::Deserialize;

pub use self::state::*;
use crate::files::{decode_text, read_all};
use crate::limits::MAX_STATE_BYTES;
use crate::sync::lock;

const FILE: &str = "state.json";

pub struct Store {
    folder: PathBuf,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    state: Arc<State>,
    stamp: Option<Stamp>,
    /// While it is open, no newer file can get its inode.
    _file: Option<File>,
}

type Stamp = (u64, u64, i64, i64);

fn stamp(file: Metadata) -> Stamp {
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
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
        let (mut known, now) =
            (lock(&self.known), fs::metadata(self.folder.join(FILE)).ok().map(stamp));
        if known.stamp != now {
            *known = self.load().unwrap_or_else(|cause| {
                error!("{cause:#}");
                // A failed system call may work the next time.
                Known { stamp: now.filter(|_| !cause.is::<io::Error>()), ..Known::default() }
            });
        }
        known.state.clone()
    }

    /// Nothing is written if `edit` fails. It waits for the disk.
    pub fn change<T>(&self, edit: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        in_turn(&self.folder, || {
            let mut state = Arc::into_inner(self.load()?.state).unwrap_or_default();
            state.drop_expired();
            let outcome = edit(&mut state)?;
            let text = serde_json::to_string_pretty(&state)? + "\n";
            ensure!(text.len() <= MAX_STATE_BYTES, "the gateway has too many logins and links");
            replace(&self.folder, FILE, text.as_bytes()).map(|()| outcome)
        })
    }

    fn load(&self) -> Result<Known> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = self.folder.join(FILE);
        let read = || {
            let file = match File::open(&path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Known::default()),
                file => file?,
            };
            let stamp = Some(stamp(file.metadata()?));
            let text = decode_text(read_all(&file, MAX_STATE_BYTES)?)?;
            let Versioned { version } = serde_json::from_str(&text)?;
            ensure!(version == VERSION, "it is of version {version}, which needs a newer virtgpud");
            Ok(Known { state: Arc::new(serde_json::from_str(&text)?), stamp, _file: Some(file) })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}
