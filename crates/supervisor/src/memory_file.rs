//! A file in memory, of which each process gets only the access that it needs.

use std::fs::{File, OpenOptions};
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Result, anyhow};
use rustix::fs::{MemfdFlags, memfd_create};

/// A memfd, which can be opened again with less access.
pub struct MemoryFile(OwnedFd);

impl MemoryFile {
    pub fn new(name: &str) -> Result<Self> {
        Ok(Self(memfd_create(name, MemfdFlags::CLOEXEC)?))
    }

    /// The descriptor that can both read and write.
    pub fn into_fd(self) -> OwnedFd {
        self.0
    }

    pub fn read_only(&self) -> Result<File> {
        self.reopen(File::options().read(true))
    }

    pub fn write_only(&self) -> Result<File> {
        self.reopen(File::options().write(true))
    }

    fn reopen(&self, access: &OpenOptions) -> Result<File> {
        let file = access.open(format!("/proc/self/fd/{}", self.0.as_raw_fd()));
        file.map_err(|cause| anyhow!("/proc must be mounted: {cause}"))
    }
}
