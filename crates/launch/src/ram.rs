//! A guest's memory, in a file of ours that QEMU maps.
//!
//! QEMU's `memory-backend-memfd` would make the same kind of file. But QEMU can leave only a `memory-backend-file`
//! out of its migration stream, and a saved guest's memory can be loaded into our own file before QEMU runs.

use std::os::fd::AsRawFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::process::Command;
use virtgpud_saved::Ram;

use crate::qemu::Arguments;

/// QEMU opens the file by its descriptor's number, so that is far above those of its disks. If a wrapper around
/// QEMU has closed it, QEMU then fails, and does not take a disk for its memory.
const LEAST_DESCRIPTOR: i32 = 200;

pub struct GuestRam(pub Arc<Ram>);

impl GuestRam {
    pub fn new(bytes: u64) -> Result<Self> {
        let make = || {
            let file = virtgpud_memory::sealed_file("guest-memory", bytes)?;
            Ram::new(rustix::io::fcntl_dupfd_cloexec(file, LEAST_DESCRIPTOR)?.into())
        };
        Ok(Self(Arc::new(make().context("cannot make the guest's memory")?)))
    }

    /// Makes this the machine's memory. `qemu` is the command that will get the `arguments`.
    pub fn add_to(&self, arguments: &mut Arguments, qemu: &mut Command) {
        let descriptor = self.0.file().as_raw_fd();
        virtgpud_base::sys::pass_descriptor(qemu.as_std_mut(), descriptor);
        let backend = format!("memory-backend-file,mem-path=/proc/self/fd/{descriptor}");
        arguments.add_memory(&backend, &self.0.bytes().to_string());
    }
}
