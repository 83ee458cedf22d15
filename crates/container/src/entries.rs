//! Going through an untrusted tar file.
//!
//! The `tar` crate reads an entry's long name and PAX header into memory, whatever size they claim.
//! Its source therefore gets an allowance of bytes while it looks for the next entry.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

use anyhow::{Result, anyhow, bail};
use tar::{Archive, Entries, Entry};

use crate::limits::{MAX_HEADER_BYTES, MAX_PATH_BYTES};
use crate::quote::quote;

/// Calls `visit` for each entry of a stream. `visit` must read the entry to its end.
pub fn read_entries<R: Read>(
    source: R,
    visit: impl FnMut(&mut Entry<Rationed<R>>) -> Result<()>,
) -> Result<()> {
    let allowance = Cell::new(0);
    visit_all(
        Archive::new(Rationed { source, allowance: &allowance }).entries()?,
        &allowance,
        visit,
    )
}

/// Calls `visit` for each entry of a file, and seeks past the contents.
pub fn list_entries<R: Read + Seek>(
    source: R,
    visit: impl FnMut(&mut Entry<Rationed<R>>) -> Result<()>,
) -> Result<()> {
    let allowance = Cell::new(0);
    let mut archive = Archive::new(Rationed { source, allowance: &allowance });
    visit_all(archive.entries_with_seek()?, &allowance, visit)
}

fn visit_all<R: Read>(
    mut entries: Entries<R>,
    allowance: &Cell<u64>,
    mut visit: impl FnMut(&mut Entry<R>) -> Result<()>,
) -> Result<()> {
    loop {
        allowance.set(MAX_HEADER_BYTES);
        let Some(entry) = entries.next() else { return Ok(()) };
        let mut entry = entry
            .map_err(|cause| anyhow!("cannot read it as tar: {}", quote(cause.to_string())))?;
        allowance.set(u64::MAX);
        check_path(&entry.path_bytes())?;
        check_path(&entry.link_name_bytes().unwrap_or_default())?;
        visit(&mut entry)?;
    }
}

fn check_path(path: &[u8]) -> Result<()> {
    if path.len() > MAX_PATH_BYTES {
        bail!("the path {} is longer than {MAX_PATH_BYTES} bytes", quote(path));
    }
    if path.contains(&0) {
        bail!("the path {} has a zero byte", quote(path));
    }
    Ok(())
}

/// The names along `path`, without `.` and `..`. As in a chroot, nothing is above the root.
pub fn clean_path(path: &[u8]) -> Vec<&[u8]> {
    let mut names = Vec::new();
    for name in path.split(|&byte| byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." => drop(names.pop()),
            _ => names.push(name),
        }
    }
    names
}

pub struct Rationed<'a, R> {
    source: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let Some(left) = self.allowance.get().checked_sub(count as u64) else {
            let limit = MAX_HEADER_BYTES >> 20;
            return Err(io::Error::other(format!("an entry has more than {limit} MiB of headers")));
        };
        self.allowance.set(left);
        Ok(count)
    }
}

impl<R: Seek> Seek for Rationed<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.source.seek(position)
    }
}
