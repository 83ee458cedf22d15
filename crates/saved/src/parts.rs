//! What is saved of a VM beside the states of QEMU and of the GPU.

use serde::{Deserialize, Serialize};

/// What a VM must be like to take a saved state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// QEMU's machine type with its version, such as `pc-q35-11.1`.
    pub machine_type: String,
    pub memory_bytes: u64,
    /// That memory is in records of its own, and QEMU's stream leaves it out.
    pub has_memory_records: bool,
    /// The ids of our devices in QEMU, in alphabetical order.
    pub devices: Vec<String>,
    /// The backend's `instance`. A migrated VM keeps it, so that a gateway's links to the VM hold.
    pub instance: String,
    /// For a guest of `run` or `start`, the options that have made it what it is. Empty for a VM of the user's own.
    pub guest_options: Vec<String>,
}

/// What is known only once QEMU has written its state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rest {
    /// The VM was not paused.
    pub was_running: bool,
    pub disks: Vec<Disk>,
    pub pci: Vec<PciSetup>,
    pub functions: Vec<Function>,
}

/// A file or a block device that holds a disk, or one layer of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    /// The path that QEMU had for it.
    pub path: String,
    pub fingerprint: Fingerprint,
}

/// What changes whenever a disk is written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fingerprint {
    /// A file's length, and the time of its last write in seconds and nanoseconds.
    File { bytes: u64, modified: (i64, u32) },
    /// The XXH3 of all of a block device, which has no such time.
    Contents(u64),
    /// The size of a block device. A migration has no time to read it.
    Size(u64),
}

/// What QEMU holds of one of our PCI functions, and leaves out of its own state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PciSetup {
    /// The device's id in QEMU.
    pub id: String,
    /// The bus, the slot and the function.
    pub address: [u8; 3],
    pub command: u16,
    pub interrupt_line: u8,
    pub bars: [u32; 6],
    pub msix_control: u16,
    /// Each entry of the MSI-X table. It is empty while the function answers no access to memory.
    pub msix_table: Vec<[u32; 4]>,
}

/// What a guest's driver has set up in one of our PCI functions. The registers have virtio's names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    /// As [`PciSetup::id`].
    pub id: String,
    pub config_space: Vec<u8>,
    pub device_feature_select: u32,
    pub driver_feature_select: u32,
    pub driver_features: u64,
    pub config_msix_vector: u16,
    pub device_status: u8,
    pub config_generation: u8,
    pub queue_select: u16,
    pub isr_status: u8,
    /// The driver has started the device by a kick.
    pub has_kicked: bool,
    pub queues: Vec<Queue>,
    pub device: Device,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queue {
    pub size: u16,
    pub is_enabled: bool,
    pub msix_vector: u16,
    /// The guest addresses of the descriptor table, the available ring and the used ring.
    pub addresses: [u64; 3],
    pub next_avail: u16,
    pub next_used: u16,
}

/// What a device holds beside its queues.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Device {
    /// The rest of the GPU's state has records of its own.
    Gpu {
        has_display_event: bool,
    },
    Input {
        /// The config space's `select` and `subsel`.
        selection: [u8; 2],
        /// Num Lock, Caps Lock and Scroll Lock.
        leds: [bool; 3],
        /// The keys and buttons that the guest takes to be down.
        pressed: Vec<u16>,
    },
    Sound {
        is_playing: bool,
        is_recording: bool,
    },
    AgentPort {
        is_open: bool,
    },
}
