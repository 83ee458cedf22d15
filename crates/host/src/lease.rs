//! Leases on a GPU: byte-range locks on its own device file.
//!
//! So the kernel frees a lease however its holder ends, and all who can use a GPU, in whatever
//! account, see the same leases without sharing a folder. A container does if it has the host's own
//! file, by a mount, and not a new node with the same numbers.
//!
//! A device file has no contents, so a lease says who holds it with more locks. It is a row of
//! fields, and the length of the lock at the start of each field is a number: first the process id,
//! and then the VM's name, four bytes a field.

use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use serde::Serialize;
use virtgpud_base::limits::CHILD_POLL;
use virtgpud_base::sys::{lock_length, try_lock_range, unlock_range};
use virtgpud_ipc::renderer::{HostDevice, Route};

use super::inventory::sysfs_entry;
use crate::limits::{MAX_LEASES, POOL_DEADLINE};

/// The bytes of one field. They exceed the longest lock, so that neighbouring locks never merge.
const FIELD: u64 = 1 << 33;
/// The fields of one row.
const FIELDS: u64 = 32;
/// Each lease has a row, and one more row holds the lock of [`Leases::in_turn`].
const ROWS: u64 = MAX_LEASES as u64 + 1;

#[derive(Serialize)]
pub struct Holder {
    pub pid: u32,
    pub name: Option<String>,
}

/// One GPU's leases. A lease that was taken through it lasts until it is dropped.
pub struct Leases {
    file: File,
    /// NVIDIA's GPUs share a file.
    first_row: u64,
    /// The device's entry in sysfs, if it has one.
    entry: Option<PathBuf>,
}

/// A GPU's place among those that share a file, by its PCI domain and bus. Its place among EGL's
/// devices would not do, since that is 0 in each container that has one GPU.
fn block_of(id: &str) -> Option<u64> {
    let mut numbers = id.split(':').map(|part| u64::from_str_radix(part, 16).ok());
    // With more than 63 domains of 256 buses, the last row would lie past the largest file offset.
    Some(numbers.next()?? % 63 * 256 + numbers.next()?? % 256)
}

impl Leases {
    pub fn new(device: &HostDevice, file: File) -> Self {
        let first_row = match device.route {
            Route::Node(_) => 0,
            Route::EglDevice(index) => block_of(&device.id).unwrap_or(index as u64) * ROWS,
        };
        let entry = file.metadata().ok().map(|it| sysfs_entry(&it)).filter(|it| it.exists());
        Self { file, first_row, entry }
    }

    /// Whether the GPU has been unplugged, or its driver unbound.
    pub fn is_gone(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| !entry.exists())
    }

    fn start(&self, row: u32, field: u64) -> u64 {
        ((self.first_row + u64::from(row)) * FIELDS + field) * FIELD
    }

    fn write(&self, row: u32, field: u64, number: u32) -> bool {
        try_lock_range(&self.file, self.start(row, field), u64::from(number) + 1)
    }

    fn read(&self, row: u32, field: u64) -> Option<u32> {
        lock_length(&self.file, self.start(row, field)).map(|length| length.wrapping_sub(1) as u32)
    }

    /// Those of other processes.
    pub fn holders(&self) -> Vec<Holder> {
        let holder = |row| {
            let pid = self.read(row, 0)?;
            let words = (1..FIELDS).map_while(|field| self.read(row, field));
            let name: Vec<u8> =
                words.flat_map(u32::to_le_bytes).filter(|byte| !byte.is_ascii_control()).collect();
            Some(Holder {
                pid,
                name: (!name.is_empty()).then(|| String::from_utf8_lossy(&name).into_owned()),
            })
        };
        (0..MAX_LEASES).filter_map(holder).collect()
    }

    /// Fails if the first `limit` leases are all taken.
    pub fn take(&self, limit: u32, name: &str) -> bool {
        let Some(row) = (0..limit).find(|&row| self.write(row, 0, std::process::id())) else {
            return false;
        };
        for (field, bytes) in (1..FIELDS).zip(name.as_bytes().chunks(4)) {
            self.write(
                row,
                field,
                bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)),
            );
        }
        true
    }

    /// Runs `action` while no other process does. That keeps simultaneous starts even, but the
    /// limit does not depend on it, so a process that is stuck in its turn is not waited for.
    pub fn in_turn<T>(&self, action: impl FnOnce() -> T) -> T {
        let (turn, began) = (self.start(MAX_LEASES, 0), Instant::now());
        while !try_lock_range(&self.file, turn, 1) && began.elapsed() < POOL_DEADLINE {
            std::thread::sleep(CHILD_POLL);
        }
        let outcome = action();
        unlock_range(&self.file, turn, 1);
        outcome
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
        let [first, second, third, other_gpu] = [0, 0, 0, ROWS].map(open);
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
