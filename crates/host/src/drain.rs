//! The marks of drained GPUs. No backend takes such a GPU, and those that are on it leave if they may.
//!
//! A mark is an empty file, and not a lock as a lease is, since nothing may hold the GPU open while it is
//! passed through or its driver is replaced.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::geteuid;
use virtgpud_control::list;

/// Where root's marks hold for every user. Anyone's marks hold for those who share their list of VMs.
const HOST_FOLDER: &str = "/run/virtgpud-drained";

pub fn is_drained(gpu: &str) -> bool {
    places(gpu).any(|mark| mark.exists())
}

/// Marks the GPU whose id is `gpu`.
pub fn mark(gpu: &str) -> Result<()> {
    let mut folders = vec![list::own_folder()?];
    if geteuid().is_root() {
        fs::create_dir_all(HOST_FOLDER)
            .and_then(|()| fs::set_permissions(HOST_FOLDER, Permissions::from_mode(0o755)))
            .with_context(|| format!("cannot make {HOST_FOLDER}"))?;
        folders.push(HOST_FOLDER.into());
    }
    for mark in folders.iter().map(|folder| mark_in(folder, gpu)) {
        // Others may write to a list's folder, so no link there is followed.
        match fs::File::create_new(&mark) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => {
                return Err(cause).with_context(|| format!("cannot make {}", mark.display()));
            }
            _ => {}
        }
    }
    Ok(())
}

pub fn unmark(gpu: &str) -> Result<()> {
    for mark in places(gpu).filter(|mark| mark.exists()) {
        fs::remove_file(&mark).with_context(|| format!("cannot remove {}", mark.display()))?;
    }
    Ok(())
}

/// Each path at which this user looks for a GPU's mark.
fn places(gpu: &str) -> impl Iterator<Item = PathBuf> {
    let folders = list::folders().into_iter().chain([HOST_FOLDER.into()]);
    folders.map(move |folder| mark_in(&folder, gpu))
}

fn mark_in(folder: &Path, gpu: &str) -> PathBuf {
    folder.join(format!("{gpu}.drained"))
}
