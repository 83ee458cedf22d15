//! Between the supervisor and the device, for saving and restoring a VM. Each request gets one answer.

use serde::{Deserialize, Serialize};
use virtgpud_base::descriptor::Fd;
use virtgpud_saved::Function;

use super::Message;

/// QEMU's id for each of our PCI devices is this, and then the device's name.
pub const DEVICE_ID_PREFIX: &str = "virtgpud-";
/// The id of the object in which QEMU holds the options of a guest of `run` or `start`, as lines of its `data`.
pub const GUEST_OPTIONS: &str = "virtgpud-guest-options";
/// The id of the guest's memory in QEMU, where our launchers make that.
pub const RAM_ID: &str = "virtgpud-ram";
/// QEMU has a character device with this id while a running VM is being saved or migrated, and can run nowhere
/// else. If the backend dies then, its launcher knows by that to have the VM go on.
pub const TRANSFER_MARK: &str = "virtgpud-transfer";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The GPU is to take no further command, and to answer those that it has taken. The guest still runs.
    Hold,
    /// A pass of the GPU's state is to be written here, while the guest runs.
    SaveAhead(Fd),
    /// From now on, the devices are to note the guest's pages that they write to.
    TrackWrites,
    /// All devices are to stop, and the last pass of the GPU's state is to be written here. The guest is paused.
    Save(Fd),
    /// The pages that were noted are to be written here.
    SavePages(Fd),
    /// All passes of the GPU's state are to be read from here.
    RestoreGpu(Fd),
    /// Pages are to be read from here, into the guest's memory.
    RestorePages(Fd),
    /// The devices are to take these registers, and to stay stopped.
    RestoreFunctions(Vec<Function>),
    /// The devices are to go on.
    Release,
    /// Asks for the file that holds the guest's first page.
    RamFile,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// The registers of all devices, for [`Request::Save`].
    Functions(Vec<Function>),
    RamFile(Fd),
    Failed(String),
}

/// What the console asks of the supervisor, which answers with a socket that carries a saved VM.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transfer {
    /// The VM comes out, and then goes on.
    Copy,
    /// The VM comes out. If an `End` record comes back, it is ended, and another such record says so.
    Handover,
    /// A VM goes in, to a QEMU that waits for one. One record comes back, with the outcome.
    Restore,
    /// The VM is migrated. The socket has the sender's side of that conversation.
    MigrateOut,
    /// A VM is migrated to a QEMU that waits for one. The socket has the receiver's side.
    MigrateIn,
    /// A paused VM goes on. One record comes back, with the outcome.
    Resume,
}

/// The environment variable in which a backend gets the `instance` of the VM that will migrate to it.
pub const INSTANCE_VARIABLE: &str = "VIRTGPUD_INCOMING_INSTANCE";

impl Message for Request {
    const MAX_BYTES: usize = virtgpud_saved::PIECE_BYTES;
}
impl Message for Answer {}
