//! Leases on a GPU: byte-range locks on its own device file.
//!
//! Because a lease is a lock, the kernel frees it however its holder ends. And all who can use a GPU,
//! in whatever account, see the same leases without sharing a folder. A container sees them if it has
//! the host's own file, by a mount, and not a new node with the same numbers.
//!
//! A device file has no contents, so a lease says who holds it with more locks. The file's offsets are
//! divided into rows, one for each lease, and a row into fields. The length of the lock at the start of
//! a field stands for a number. The first field has the process id, and the others have the VM's name,
//! four bytes in each.

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Instant;

use serde::Serialize;
use virtgpud_base::limits::CHILD_POLL;
use virtgpud_base::sys::{lock_length, try_lock_range, unlock_range};
use virtgpud_ipc::renderer::{HostDevice, Route};

use crate::limits::{MAX_LEASES, POOL_DEADLINE};
use crate::sysfs;

/// The bytes of one field. They exceed the longest lock, so that neighbouring locks never merge.
const FIELD_BYTES: u64 = 1 << 33;
const FIELDS_PER_ROW: u64 = 32;
const PID_FIELD: u64 = 0;
const NAME_FIELDS: Range<u64> = 1..FIELDS_PER_ROW;
/// The row after the leases, which holds the lock of [`Leases::exclusively`].
const MUTEX_ROW: u32 = MAX_LEASES;
const ROWS_PER_GPU: u64 = MUTEX_ROW as u64 + 1;

/// The backend that holds a lease.
#[derive(Serialize)]
pub struct Holder {
    pub pid: u32,
    /// The name of its VM.
    pub name: Option<String>,
}

impl fmt::Display for Holder {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} (process {})", self.name.as_deref().unwrap_or("unnamed"), self.pid)
    }
}

/// One GPU's leases. A lease that was taken through this value lasts until the value is dropped.
pub struct Leases {
    file: File,
    /// Where this GPU's rows begin. NVIDIA's GPUs share one file, so each has its own block of rows.
    first_row: u64,
    /// The device file's entry in sysfs, if it has one.
    entry: Option<PathBuf>,
}

/// The number of a GPU's block of rows in a shared file, from the domain and bus of its PCI address.
///
/// Its index among EGL's devices would not do, since that is 0 in each container that has one GPU.
fn block_of(address: &str) -> Option<u64> {
    const BUSES: u64 = 256;
    /// With more domains than this, the last row would lie past the largest file offset.
    const DOMAINS: u64 = 63;
    let mut parts = address.split(':');
    let domain = u64::from_str_radix(parts.next()?, 16).ok()?;
    let bus = u64::from_str_radix(parts.next()?, 16).ok()?;
    Some(domain % DOMAINS * BUSES + bus % BUSES)
}

impl Leases {
    /// The leases on `device`, whose device file is `file`. This takes none yet.
    pub fn new(device: &HostDevice, file: File) -> Self {
        let block = match device.route {
            Route::Node(_) => 0,
            Route::EglDevice(index) => block_of(&device.id).unwrap_or(index as u64),
        };
        let entry = file.metadata().ok().map(|metadata| sysfs::entry_of_device(&metadata));
        Self { file, first_row: block * ROWS_PER_GPU, entry: entry.filter(|entry| entry.exists()) }
    }

    /// Whether the GPU has been unplugged, or its driver unbound.
    pub fn is_gone(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| !entry.exists())
    }

    /// The holders of the GPU's leases, apart from a lease that was taken through this value.
    pub fn holders(&self) -> Vec<Holder> {
        (0..MAX_LEASES).filter_map(|row| self.holder(row)).collect()
    }

    /// Takes a lease for the VM `name`. Returns false if the first `limit` leases are all taken.
    pub fn take(&self, limit: u32, name: &str) -> bool {
        let Some(row) = (0..limit).find(|&row| self.write(row, PID_FIELD, std::process::id()))
        else {
            return false;
        };
        for (field, bytes) in NAME_FIELDS.zip(name.as_bytes().chunks(4)) {
            let mut word = [0; 4];
            word[..bytes.len()].copy_from_slice(bytes);
            self.write(row, field, u32::from_le_bytes(word));
        }
        true
    }

    /// Runs `action` while no other process runs its own for this GPU.
    ///
    /// That spreads VMs that start at the same time evenly over the GPUs. The limit on leases does not
    /// depend on it, so a process that is stuck in its action is waited for only briefly.
    pub(crate) fn exclusively<T>(&self, action: impl FnOnce() -> T) -> T {
        let mutex = self.offset(MUTEX_ROW, 0);
        let began = Instant::now();
        while !try_lock_range(&self.file, mutex, 1) && began.elapsed() < POOL_DEADLINE {
            std::thread::sleep(CHILD_POLL);
        }
        let outcome = action();
        unlock_range(&self.file, mutex, 1);
        outcome
    }

    fn holder(&self, row: u32) -> Option<Holder> {
        let pid = self.read(row, PID_FIELD)?;
        let words = NAME_FIELDS.map_while(|field| self.read(row, field));
        let mut bytes: Vec<u8> = words.flat_map(u32::to_le_bytes).collect();
        // This drops the padding, and whatever another user may have put there to drive our terminal.
        bytes.retain(|byte| !byte.is_ascii_control());
        let name = (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned());
        Some(Holder { pid, name })
    }

    /// Where in the file a field begins.
    fn offset(&self, row: u32, field: u64) -> u64 {
        ((self.first_row + u64::from(row)) * FIELDS_PER_ROW + field) * FIELD_BYTES
    }

    /// Puts `number` in a field. Returns false if another holder has that field.
    fn write(&self, row: u32, field: u64, number: u32) -> bool {
        // A lock of length 0 would reach to the end of the file, so the length is one more.
        try_lock_range(&self.file, self.offset(row, field), u64::from(number) + 1)
    }

    /// The number that another holder has put in a field.
    fn read(&self, row: u32, field: u64) -> Option<u32> {
        let length = lock_length(&self.file, self.offset(row, field))?;
        Some(length.wrapping_sub(1) as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_that_are_each_the_first_in_their_container_have_leases_of_their_own() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let open = |id: &str| {
            Leases::new(
                &HostDevice { id: id.into(), route: Route::EglDevice(0), model: None },
                file.reopen().unwrap(),
            )
        };
        let all = ["0000:18:00.0", "0000:2a:00.0", "003e:ff:00.0", "0000:18:00.0"].map(open);
        assert_eq!(all.each_ref().map(|leases| leases.take(1, "vm")), [true, true, true, false]);
    }

    #[test]
    fn leases_carry_names_stop_at_the_limit_and_end_with_their_file() {
        let device = tempfile::NamedTempFile::new().unwrap();
        let open = |first_row| Leases { file: device.reopen().unwrap(), first_row, entry: None };
        let [first, second, third, other_gpu] = [0, 0, 0, ROWS_PER_GPU].map(open);
        assert!(first.take(2, "größer als vier") && second.take(2, "") && !third.take(2, "late"));
        assert!(other_gpu.take(1, "elsewhere"));
        let names = || third.holders().into_iter().map(|holder| holder.name).collect::<Vec<_>>();
        assert_eq!(names(), [Some("größer als vier".into()), None]);
        assert_eq!(third.holders()[0].pid, std::process::id());
        drop(first);
        assert_eq!(names(), [None]);
        assert!(third.take(2, "late"));
    }
}
