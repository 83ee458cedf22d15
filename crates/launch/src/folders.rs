//! Which folders of the host a guest gets, and where they are in a throw-away one.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use virtgpud_ipc::files::Kind;

use crate::limits::MAX_SHARED_FOLDERS;
use crate::share::{self, Export};

/// Where commands start in a guest that does not have the working folder.
const EMPTY_FOLDER: &str = "/scratch";
/// The file in a launcher's private folder from which other processes learn its [`Folders`].
const TABLE: &str = "folders";

/// The value of a `--share`: a path, which may end in `:ro` or `:rw`.
#[derive(Clone)]
pub struct ShareRequest {
    path: PathBuf,
    is_writable: bool,
}

impl From<OsString> for ShareRequest {
    fn from(text: OsString) -> Self {
        let (path, is_writable) = match text.as_bytes().split_last_chunk::<3>() {
            Some((path, suffix)) if suffix.eq_ignore_ascii_case(b":ro") => (path, false),
            Some((path, suffix)) if suffix.eq_ignore_ascii_case(b":rw") => (path, true),
            _ => (text.as_bytes(), true),
        };
        Self { path: OsStr::from_bytes(path).into(), is_writable }
    }
}

/// A folder of the host that the guest mounts.
pub struct SharedFolder {
    /// The folder's path on the host, without symbolic links.
    pub host: PathBuf,
    /// Where the guest mounts the folder.
    pub guest: PathBuf,
    pub is_writable: bool,
}

/// All the folders that a guest shares with the host, and its working folder.
pub struct Folders {
    /// In the order of mounting: a folder comes before the folders that lie in it.
    pub shared: Vec<SharedFolder>,
    /// Where commands start, as a path in the guest.
    pub start: PathBuf,
}

/// [`Folders`] as it is stored, with `OsString`s because serde takes a `PathBuf` only if it is UTF-8.
type Table = (Vec<(OsString, OsString, bool)>, OsString);

impl Folders {
    /// Checks the requested folders, and gives each its place in the guest.
    ///
    /// With `shares_working_folder`, the folder `working` is shared too, unless it holds a home folder.
    pub fn choose(
        working: &Path,
        shares_working_folder: bool,
        requests: &[ShareRequest],
    ) -> Result<Self> {
        let mut wanted = BTreeMap::new();
        for ShareRequest { path, is_writable } in requests {
            let context = || format!("cannot share {}", path.display());
            let host = path.canonicalize().with_context(context)?;
            ensure!(host.is_dir(), "{}: it is no folder", context());
            wanted.insert(host, *is_writable);
        }
        if shares_working_folder && !holds_a_home(working) {
            wanted.entry(working.into()).or_insert(true);
        } else if shares_working_folder && requests.is_empty() {
            bail!(
                "the guest could change everything in {}, which is or holds a home folder; start it in a \
                 project's folder, name what it needs with --share, or give --no-share",
                working.display()
            );
        }
        ensure!(
            wanted.len() <= MAX_SHARED_FOLDERS,
            "a guest can share {MAX_SHARED_FOLDERS} folders at most"
        );

        let mut folders = Self { shared: Vec::new(), start: EMPTY_FOLDER.into() };
        for (host, is_writable) in wanted {
            let writable_parent = folders.writable().find(|parent| host.starts_with(parent));
            match writable_parent {
                Some(_) if is_writable => continue,
                Some(parent) => bail!(
                    "{} cannot be read-only, since the guest may write all of {}",
                    host.display(),
                    parent.display()
                ),
                None => {}
            }
            let guest = folders.in_guest(&host).unwrap_or_else(|| place_in_guest(&host, working));
            folders.shared.push(SharedFolder { host, guest, is_writable });
        }
        if let Some(start) = folders.in_guest(working) {
            folders.start = start;
        }
        Ok(folders)
    }

    /// Where the guest sees a folder of the host, if it does.
    pub fn in_guest(&self, host: &Path) -> Option<PathBuf> {
        self.shared.iter().find_map(|folder| {
            let inside = host.strip_prefix(&folder.host).ok()?;
            Some(folder.guest.components().chain(inside.components()).collect())
        })
    }

    /// The folder of the host in which commands start, if they start in a shared one.
    pub fn working_folder(&self) -> Option<PathBuf> {
        self.shared.iter().find_map(|folder| {
            let inside = self.start.strip_prefix(&folder.guest).ok()?;
            Some(folder.host.components().chain(inside.components()).collect())
        })
    }

    /// The folders of the host that the guest can change.
    pub fn writable(&self) -> impl Iterator<Item = PathBuf> {
        self.shared.iter().filter(|folder| folder.is_writable).map(|folder| folder.host.clone())
    }

    pub(crate) fn exports(&self) -> impl Iterator<Item = Export> {
        self.shared.iter().enumerate().map(|(index, folder)| Export {
            tag: share::tag(index),
            folder: folder.host.clone(),
            kind: if folder.is_writable { Kind::Writable } else { Kind::ReadOnly },
        })
    }

    /// Stores the folders in a launcher's private folder, for [`Self::load`] in other processes.
    pub fn save(&self, private_folder: &Path) -> Result<()> {
        let row = |it: &SharedFolder| ((&it.host).into(), (&it.guest).into(), it.is_writable);
        let table: Table = (self.shared.iter().map(row).collect(), (&self.start).into());
        Ok(fs::write(private_folder.join(TABLE), postcard::to_stdvec(&table)?)?)
    }

    /// Reads the folders of the launcher that has this private folder.
    pub fn load(private_folder: &Path) -> Result<Self> {
        let (rows, start): Table = postcard::from_bytes(&fs::read(private_folder.join(TABLE))?)?;
        let folder = |(host, guest, is_writable): (OsString, OsString, bool)| SharedFolder {
            host: host.into(),
            guest: guest.into(),
            is_writable,
        };
        Ok(Self { shared: rows.into_iter().map(folder).collect(), start: start.into() })
    }
}

/// Whether `folder` is somebody's home, or has one in it.
///
/// Everybody's home counts, because under sudo `HOME` is root's and not the user's.
pub fn holds_a_home(folder: &Path) -> bool {
    let own = std::env::home_dir().filter(|home| home.is_absolute());
    let others = fs::read_dir("/home").into_iter().flatten().flatten().map(|entry| entry.path());
    let homes = own.into_iter().chain(["/root".into(), "/home".into()]).chain(others);
    homes.map(|home| home.canonicalize().unwrap_or(home)).any(|home| home.starts_with(folder))
}

/// Chooses where the guest mounts a folder: at its path on the host, unless it would there hide a part
/// of the guest's own system.
fn place_in_guest(host: &Path, working: &Path) -> PathBuf {
    /// A mount may lie inside these folders, but not cover one.
    const NO_MOUNT_AT: [&str; 4] = ["/tmp", "/var", "/host", EMPTY_FOLDER];
    /// A mount may neither lie inside these folders nor cover one.
    const NO_MOUNT_NEAR: [&str; 8] =
        ["/dev", "/proc", "/sys", "/run", "/etc", "/usr/bin", "/usr/lib", "/usr/sbin"];
    let overlaps = |system: &str| host.starts_with(system) || Path::new(system).starts_with(host);
    if !NO_MOUNT_AT.map(Path::new).contains(&host) && !NO_MOUNT_NEAR.into_iter().any(overlaps) {
        host.into()
    } else if host == working {
        "/work".into()
    } else {
        Path::new("/mnt").components().chain(host.components().skip(1)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(working: &str, shares_it: bool, requests: &[&str]) -> Result<Folders> {
        let requests: Vec<_> = requests.iter().map(|text| OsString::from(text).into()).collect();
        Folders::choose(working.as_ref(), shares_it, &requests)
    }

    #[test]
    fn a_folder_that_would_hide_the_guests_own_goes_elsewhere() {
        let folders = choose("/tmp", true, &["/etc:RO", "/usr/share:ro"]).unwrap();
        let places = ["/tmp/a", "/etc/apt", "/usr/share"].map(|it| folders.in_guest(it.as_ref()));
        assert_eq!(places, ["/work/a", "/mnt/etc/apt", "/usr/share"].map(|it| Some(it.into())));
        assert_eq!(folders.in_guest("/tmp2".as_ref()), None);
        assert_eq!(folders.writable().collect::<Vec<_>>(), [Path::new("/tmp")]);
        assert_eq!(folders.working_folder(), Some("/tmp".into()));
    }

    #[test]
    fn a_home_is_shared_only_by_name() {
        for working in ["/", "/root", "/home"] {
            assert!(choose(working, true, &[]).is_err(), "{working}");
            assert_eq!(choose(working, true, &["/tmp"]).unwrap().working_folder(), None);
        }
        assert_eq!(choose("/", true, &["/:ro"]).unwrap().start, Path::new("/work"));
        assert!(choose("/", false, &[]).unwrap().shared.is_empty());
    }

    #[test]
    fn nothing_in_a_writable_folder_passes_for_read_only() {
        assert!(choose("/usr", true, &["/usr/share:ro"]).is_err());
        let folders = choose("/usr/share", true, &["/usr:ro"]).unwrap();
        assert_eq!(folders.writable().collect::<Vec<_>>(), [Path::new("/usr/share")]);
        assert_eq!(folders.start, Path::new("/mnt/usr/share"));
    }
}
