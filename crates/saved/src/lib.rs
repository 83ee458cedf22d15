//! The format of a saved VM, in a file or on its way from one process to another.
//!
//! It is a header and then [`Record`]s, in this order:
//!
//! | Record | Holds |
//! |---|---|
//! | `Machine` | What the VM must be like, to take this state |
//! | `Gpu`, any number | The GPU's state in a format of its own, which an empty record ends |
//! | `Memory`, any number | The guest's memory, if [`Machine::has_memory_records`] |
//! | `Vmm`, any number | QEMU's migration stream, with the CPUs, QEMU's devices and all other memory. In a migration it goes beside `Gpu`. |
//! | `Pages`, any number | The guest's pages that our devices have written to behind QEMU's back |
//! | `Rest` | The registers of our devices, and the state of the disks |
//! | `End` | |
//!
//! A migration is a conversation. The receiver answers `Machine` and `Rest` with `Ready`. The sender then gives the
//! VM up with `Run`, the receiver says `End` once the VM is its own, and the sender `End` once it has ended its
//! copy. Either side may give up with a failure in place of any record, and only the sender then runs the VM.
//!
//! Users keep such files, so the types in `parts` never change: a new layout takes a new version, and the
//! old ones go on being read.

mod file;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod parts;
mod ram;
mod records;

pub use file::SavedVm;
pub use parts::*;
pub use ram::Ram;
pub use records::{Error, PIECE_BYTES, Reader, Record, Writer};

/// The media type of a saved VM, and the name of the protocol that hands one over.
pub const MEDIA_TYPE: &str = "application/vnd.virtgpud.vm";
pub const HANDOVER_PROTOCOL: &str = "virtgpud-vm";
