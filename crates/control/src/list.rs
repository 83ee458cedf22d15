//! The list of this host's VMs: a folder with a socket for each backend that has a name.
//!
//! The socket serves the control API, and the web viewer's routes for a gateway. It takes connections
//! for just as long as its backend lives, so nothing in the list can be out of date.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{Access, Mode, access};
use rustix::process::geteuid;
use virtgpud_net::{
    BindError, BoundSocket, MAX_SOCKET_PATH_BYTES, SocketFiles, SocketMode, is_live,
};

pub const FOLDER_VARIABLE: &str = "VIRTGPUD_LIST_DIR";
/// The folder for root's VMs, and for those of the group `virtgpud` once the package has made it.
const HOST_FOLDER: &str = "/run/virtgpud-vms";
const SUFFIX: &str = ".sock";

/// Checks a VM's name. It goes into paths, so it must not lead out of their folder.
pub fn parse_name(name: &str) -> Result<String, String> {
    if name.is_empty()
        || name.starts_with('.')
        || name.contains(|c: char| c == '/' || c.is_control())
    {
        return Err("a name has no slash, and does not start with a dot".into());
    }
    Ok(name.to_owned())
}

/// The folders that this user looks in. Their own backends announce themselves in the first.
pub fn folders() -> Vec<PathBuf> {
    if let Some(folder) = std::env::var_os(FOLDER_VARIABLE).filter(|it| !it.is_empty()) {
        return vec![folder.into()];
    }
    let may_share = geteuid().is_root() || access(HOST_FOLDER, Access::WRITE_OK).is_ok();
    // `su` leaves the variable as it was, and cron sets none.
    let session = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|it| is_own(it));
    let last_resort =
        Some(last_resort()).filter(|it| is_own(it) || fs::symlink_metadata(it).is_err());
    let folders = [
        may_share.then(|| HOST_FOLDER.into()),
        session.map(|it| it.join("virtgpud-vms")),
        last_resort,
    ];
    folders.into_iter().flatten().collect()
}

/// The folder of a user who has no other. While it is missing, any other user could make it, so it
/// is trusted only if it is our own.
fn last_resort() -> PathBuf {
    format!("/tmp/virtgpud-vms-{}", geteuid().as_raw()).into()
}

fn is_own(folder: &Path) -> bool {
    fs::symlink_metadata(folder).is_ok_and(|it| it.is_dir() && it.uid() == geteuid().as_raw())
}

fn socket_in(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}{SUFFIX}"))
}

/// Makes a folder of the list, for this user alone, unless it exists.
pub fn make(folder: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot make {}; set {FOLDER_VARIABLE}", folder.display()))
}

/// Makes the first of [`folders`] if it is missing, and returns it.
pub fn own_folder() -> Result<PathBuf> {
    let none = || format!("another user owns its folder in /tmp; set {FOLDER_VARIABLE}");
    let folder = folders().into_iter().next().with_context(none)?;
    make(&folder)?;
    // Another user may have been quicker to make it.
    ensure!(folders().first() == Some(&folder), none());
    Ok(folder)
}

/// Why a name cannot be listed.
#[derive(Debug, thiserror::Error)]
pub enum NameError {
    #[error("a VM named {0} is running already")]
    Taken(String),
    #[error("the name {name} is too long for the list of VMs, which has room for {room} bytes")]
    TooLong { name: String, room: usize },
}

/// Puts a backend on the list. The process must have only one thread.
pub fn announce(name: &str, files: &mut SocketFiles) -> Result<BoundSocket> {
    let folder = own_folder()?;
    let socket = socket_in(&folder, name);
    let room = MAX_SOCKET_PATH_BYTES.saturating_sub(socket_in(&folder, "").as_os_str().len());
    ensure!(name.len() <= room, NameError::TooLong { name: name.into(), room });
    let other_folders: Vec<_> = folders().into_iter().skip(1).collect();
    ensure!(find(&other_folders, name).is_none(), NameError::Taken(name.into()));
    // A folder that hands its group down is one that the group shares.
    let is_shared = Mode::from_raw_mode(fs::metadata(&folder)?.mode()).contains(Mode::SGID);
    let mode = if is_shared { SocketMode::Group } else { SocketMode::User };
    match files.bind_with_mode(&socket, mode) {
        Err(BindError::InUse(_)) => bail!(NameError::Taken(name.into())),
        Err(_) if find(&[folder], name).is_some() => bail!(NameError::Taken(name.into())),
        outcome => Ok(BoundSocket::unix(outcome?, socket)),
    }
}

/// The socket of the VM with this name, or else the path at which it would appear.
pub fn socket_of(name: &str) -> PathBuf {
    let folders = folders();
    find(&folders, name)
        .unwrap_or_else(|| socket_in(folders.first().map_or(HOST_FOLDER.as_ref(), |it| it), name))
}

/// The socket of the live backend with this name, in the first of `folders` that has one.
pub fn find(folders: &[PathBuf], name: &str) -> Option<PathBuf> {
    let name = parse_name(name).ok()?;
    let is_there = |socket: &PathBuf| {
        is_live(socket).unwrap_or_else(|cause| cause.kind() == ErrorKind::PermissionDenied)
    };
    let trusted = folders.iter().filter(|folder| **folder != last_resort() || is_own(folder));
    trusted.map(|folder| socket_in(folder, &name)).find(is_there)
}

/// The socket of each live backend, by its name.
pub fn all(folders: &[PathBuf]) -> BTreeMap<String, PathBuf> {
    let files = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    let names =
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(SUFFIX)?.to_owned()));
    names.filter_map(|name| find(folders, &name).map(|socket| (name, socket))).collect()
}

/// Whether a connection has failed because its backend has ended.
pub fn is_dead(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
}

/// The error for a name that no running VM has.
pub fn missing(name: &str) -> anyhow::Error {
    anyhow!("no VM named {name} is running; `virtgpud list` shows those that are")
}
