//! Files that are safe to map, though another process has them too.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::fs::{FileType, MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

/// Checks that `file` has `length` bytes from `offset`. Touching a mapping past the end of its file
/// would kill the process with SIGBUS.
pub fn check_memory_file(file: impl AsFd, offset: u64, length: u64) -> io::Result<()> {
    let status = rustix::fs::fstat(file)?;
    if FileType::from_raw_mode(status.st_mode).is_file()
        && offset.saturating_add(length) > status.st_size.cast_unsigned()
    {
        return Err(io::Error::other("a region of memory is longer than its file"));
    }
    Ok(())
}

/// Makes a file in memory whose `length` no process can change.
pub fn sealed_file(name: &str, length: u64) -> io::Result<File> {
    let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.set_len(length)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}
