//! Finding all VMs that are running, for `virtgpud list` and for commands that name none.
//!
//! There are three sources. A VM with a name has a socket in the list's folder, which it may share
//! with other users and the gateway. A guest of `run` or `start` is in its user's registry. And each
//! backend holds a *marker*, a file in memory that its own user can find through /proc. So a VM
//! without a name shows to nobody else, and leaves nothing behind when it is killed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{PathBuf, absolute};

use procfs::process::{FDTarget, Process, all_processes};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use virtgpud_base::files::read_all;
use virtgpud_config::GeneralOptions;
use virtgpud_control::list;

use crate::registry::Guest;
use crate::service::Description;

/// The name of a supervisor's process, and of its marker.
const PROGRAM: &str = "virtgpud";
/// A marker holds a name and two paths.
const MAX_MARKER_BYTES: usize = 16 << 10;

/// What a backend says about itself in its marker.
#[derive(Serialize, Deserialize)]
struct Marker {
    /// A process that the backend has just forked holds the file too, and is told apart by this.
    pid: u32,
    name: Option<String>,
    control: Option<OsString>,
    /// The folder of the list that the backend belongs to.
    list: OsString,
}

/// Makes this process, a backend with these options, visible to [`all`] while it holds the returned file.
pub fn mark_this_process(options: &GeneralOptions) -> io::Result<File> {
    let marker = Marker {
        pid: std::process::id(),
        name: options.name.clone(),
        control: options.control.as_ref().map(absolute).transpose()?.map(OsString::from),
        list: list_folders().into_iter().next().unwrap_or_default().into(),
    };
    let mut file = File::from(memfd_create(PROGRAM, MemfdFlags::CLOEXEC)?);
    file.write_all(&postcard::to_stdvec(&marker).map_err(io::Error::other)?)?;
    Ok(file)
}

fn list_folders() -> Vec<PathBuf> {
    list::folders().iter().flat_map(absolute).collect()
}

/// Reads the marker of `process`, if that is a backend of this user. Also returns its parent's pid.
fn read_marker(process: &Process) -> Option<(Marker, u32)> {
    let stat = process.stat().ok()?;
    if stat.comm != PROGRAM || process.uid().ok()? != rustix::process::geteuid().as_raw() {
        return None;
    }
    let marker_name = format!("{PROGRAM} (deleted)");
    let is_marker = |target: &FDTarget| matches!(target, FDTarget::MemFD(it) if *it == marker_name);
    let descriptor = process.fd().ok()?.flatten().find(|it| is_marker(&it.target))?;
    let path = format!("/proc/{}/fd/{}", process.pid, descriptor.fd);
    // The number could name a pipe by now.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let marker: Marker = postcard::from_bytes(&read_all(file, MAX_MARKER_BYTES).ok()?).ok()?;
    (marker.pid == process.pid.cast_unsigned()).then_some((marker, stat.ppid.cast_unsigned()))
}

/// A VM that is running.
#[derive(Default)]
pub struct RunningVm {
    pub name: Option<String>,
    /// The backend's process, if that belongs to this user.
    pub pid: Option<u32>,
    /// A socket with its control API. A backend without a name need not have one.
    pub control: Option<PathBuf>,
    /// Set for a guest of this user's `run` or `start`.
    pub guest: Option<(Guest, Description)>,
}

/// The VMs that this user can see: those with a name first and by name, then the others by pid.
pub async fn all() -> Vec<RunningVm> {
    let folders = list_folders();
    let mut named = list::all(&folders);
    let mut guests = Guest::all().await;
    let mut vms = Vec::new();

    let processes = all_processes().into_iter().flatten().flatten();
    for (marker, parent) in processes.filter_map(|process| read_marker(&process)) {
        let launcher = guests.iter().position(|(_, description)| description.pid == parent);
        if launcher.is_none() && !folders.contains(&PathBuf::from(marker.list)) {
            continue;
        }
        let listed_socket = marker.name.as_ref().and_then(|name| named.remove(name));
        vms.push(RunningVm {
            name: marker.name,
            pid: Some(marker.pid),
            control: listed_socket.or(marker.control.map(PathBuf::from)),
            guest: launcher.map(|index| guests.remove(index)),
        });
    }
    // What is left are other users' VMs, and guests that were started with `--unlisted`.
    for (name, socket) in named {
        vms.push(RunningVm { name: Some(name), control: Some(socket), ..RunningVm::default() });
    }
    for (guest, description) in guests {
        let control = Some(PathBuf::from(&description.control));
        vms.push(RunningVm { control, guest: Some((guest, description)), ..RunningVm::default() });
    }
    vms.sort_by_key(|vm| (vm.name.is_none(), vm.name.clone(), vm.pid));
    vms
}
