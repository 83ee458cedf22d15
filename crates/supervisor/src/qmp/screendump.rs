//! The boot screen: what QEMU's first card shows, which is where firmware draws.
//!
//! QEMU's VNC server could show it too, but refuses vhost-user-vga, which is the one card that hands
//! over from firmware to Linux by itself. So QEMU is asked for a `screendump` each time.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;

use serde_json::json;

use super::connection::{Answer, Connection};

/// The id of our descriptor set in QEMU. It is far from those of libvirt, which counts from 0.
const DESCRIPTOR_SET: u32 = u32::from_be_bytes(*b"vgpu");

/// Hands `file` to QEMU, if the machine has a boot screen. Returns whether it has.
pub async fn prepare(qemu: &Connection, file: &File) -> io::Result<bool> {
    let Some(card) = qemu.property("/backend/console[0]", "device").await? else {
        return Ok(false);
    };
    // A virtio GPU without VGA shows nothing that we do not.
    if qemu.property(&card, "type").await?.is_none_or(|driver| driver.starts_with("vhost-user-gpu"))
    {
        return Ok(false);
    }
    let set = json!({ "fdset-id": DESCRIPTOR_SET });
    Ok(qemu.call_with("add-fd", set, &[file.as_fd()]).await?.is_ok())
}

/// Has QEMU write the boot screen into `file`, which [`prepare`] has handed to it.
pub async fn take(qemu: &Connection, mut file: &File) -> io::Result<Answer> {
    // QEMU empties the file, but writes from where it stopped the last time.
    file.rewind()?;
    qemu.call("screendump", json!({ "filename": format!("/dev/fdset/{DESCRIPTOR_SET}") })).await
}
