//! Choosing which of QEMU's devices carries the GPU.

use std::ffi::OsStr;
use std::process::Stdio;

use anyhow::{Result, bail};
use tokio::process::Command;

use super::qemu::PACKAGE;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum GpuDevice {
    /// vhost-user-gpu-pci: in every QEMU, and the only one with a window; no resizing, blobs or Vulkan
    VhostUserGpu,
    /// vhost-user-test-device-pci, from QEMU 11.1: resizing, blobs and Vulkan
    Generic,
    /// vfio-user-pci, from QEMU 10.1: resizing and blobs, as a PCI display controller
    VfioUser,
}

/// What the user has asked for.
#[derive(Clone, Copy, Default)]
pub struct Wishes {
    pub device: Option<GpuDevice>,
    pub window: bool,
    pub needs_vulkan: bool,
    pub declines_vulkan: bool,
}

impl GpuDevice {
    pub fn driver(self) -> &'static str {
        match self {
            Self::VhostUserGpu => "vhost-user-gpu-pci",
            Self::Generic => "vhost-user-test-device-pci",
            Self::VfioUser => "vfio-user-pci",
        }
    }

    /// The best device of the program `qemu` that meets the wishes.
    pub async fn choose(qemu: &OsStr, wishes: Wishes) -> Result<Self> {
        let needed = [
            wishes.device,
            wishes.window.then_some(Self::VhostUserGpu),
            wishes.needs_vulkan.then_some(Self::Generic),
        ];
        let mut needed = needed.into_iter().flatten();
        let first = needed.next();
        if needed.any(|other| Some(other) != first) {
            bail!(
                "QEMU's window needs the device vhost-user-gpu, and --vulkan the generic one; give up one wish"
            );
        }
        if first == Some(Self::VhostUserGpu) {
            return Ok(Self::VhostUserGpu);
        }
        let offered = Self::offered_by(qemu).await?;
        match first {
            Some(device) if offered.contains(&device) => Ok(device),
            Some(device) => {
                bail!("{} has no device {}; that needs QEMU 11.1", qemu.display(), device.driver())
            }
            None if wishes.declines_vulkan && offered.contains(&Self::VfioUser) => {
                Ok(Self::VfioUser)
            }
            None => Ok(offered.first().copied().unwrap_or(Self::VhostUserGpu)),
        }
    }

    /// The newer devices that `qemu` has, the best first.
    async fn offered_by(qemu: &OsStr) -> Result<Vec<Self>> {
        let mut command = Command::new(qemu);
        command
            .args(["-device", "help"])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let list = super::spawn(&mut command, PACKAGE)?.wait_with_output().await?.stdout;
        let list = String::from_utf8_lossy(&list);
        let is_offered = |device: &Self| list.contains(&format!("\"{}\"", device.driver()));
        Ok([Self::Generic, Self::VfioUser].into_iter().filter(is_offered).collect())
    }
}
