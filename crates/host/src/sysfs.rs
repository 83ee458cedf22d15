//! Reading sysfs, where a file that is missing or unreadable just means "no".

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The driver that holds a PCI device for passing it through to a VM.
pub const VFIO_DRIVER: &str = "vfio-pci";

/// The last part of the path that a symbolic link leads to.
pub fn link_name(link: impl AsRef<Path>) -> Option<String> {
    let target = fs::read_link(link).ok()?;
    Some(target.file_name()?.to_string_lossy().into_owned())
}

/// Reads a file that holds one number, in decimal or with `0x`.
pub fn number(file: impl AsRef<Path>) -> Option<u32> {
    let text = fs::read_to_string(file).ok()?;
    let text = text.trim();
    match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// The entries of a folder, sorted. A folder that cannot be read has none.
pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    entries_with_prefix(folder, "")
}

/// The entries of a folder whose names begin with `prefix`, sorted.
pub fn entries_with_prefix(folder: impl AsRef<Path>, prefix: &str) -> Vec<PathBuf> {
    let Ok(listing) = fs::read_dir(folder) else { return Vec::new() };
    let mut paths: Vec<_> = listing
        .flatten()
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

/// The entry in sysfs of the character device that has this metadata.
pub fn entry_of_device(device: &fs::Metadata) -> PathBuf {
    let major = rustix::fs::major(device.rdev());
    let minor = rustix::fs::minor(device.rdev());
    format!("/sys/dev/char/{major}:{minor}").into()
}

/// Whether the PCI device in `folder` is a display controller of any kind.
pub fn is_display_controller(folder: &Path) -> bool {
    const PCI_BASE_CLASS_DISPLAY: u32 = 0x03;
    number(folder.join("class")).is_some_and(|class| class >> 16 == PCI_BASE_CLASS_DISPLAY)
}

/// Whether the PCI device in `folder` is a bridge to another PCI bus.
pub fn is_bridge(folder: &Path) -> bool {
    const PCI_CLASS_BRIDGE_PCI: u32 = 0x0604;
    number(folder.join("class")).is_some_and(|class| class >> 8 == PCI_CLASS_BRIDGE_PCI)
}
