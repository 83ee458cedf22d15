//! Choosing among the devices that a QEMU has.

use std::ffi::OsStr;
use std::process::Stdio;

use anyhow::{Result, bail};
use tokio::process::Command;
use tokio::sync::OnceCell;
use virtgpud_host::version_numbers;

use super::arch::ARCH;

/// The generic device is in QEMU from 10.2, but has shared memory only from 11.1. Builds on the way
/// to that release are numbered from 11.0.50.
const SHARED_MEMORY_VERSION: [u32; 3] = [11, 0, 50];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum GpuDevice {
    /// vhost-user-vga or -gpu-pci: in every QEMU, and the only one with a window; no blobs or Vulkan
    VhostUserGpu,
    /// vhost-user-test-device-pci, from QEMU 11.1: resizing, blobs and Vulkan
    Generic,
    /// vfio-user-pci, from QEMU 10.1: resizing and blobs, as a PCI display controller
    VfioUser,
}

/// What the user has asked for.
#[derive(Clone, Copy, Default)]
pub struct Requirements {
    pub device: Option<GpuDevice>,
    pub window: bool,
    pub needs_vulkan: bool,
    pub declines_vulkan: bool,
    /// Unless Vulkan is needed, the device must be of PCI's display class.
    pub is_desktop: bool,
}

/// What a QEMU can do for a desktop.
#[derive(Clone, Copy)]
pub struct DesktopDevices {
    pub has_sound: bool,
    /// The setting that has a socket connect again, as it must after a console has been restarted.
    pub reconnect: &'static str,
}

impl DesktopDevices {
    pub const SOUND_DRIVER: &str = "vhost-user-snd-pci";
}

impl GpuDevice {
    pub fn driver(self) -> &'static str {
        match self {
            Self::VhostUserGpu => "vhost-user-gpu-pci",
            Self::Generic => "vhost-user-test-device-pci",
            Self::VfioUser => "vfio-user-pci",
        }
    }
}

/// What a QEMU says of itself. It is asked only when that matters, and then once.
pub struct Abilities<'a> {
    qemu: &'a OsStr,
    devices: OnceCell<String>,
    version: OnceCell<String>,
}

impl<'a> Abilities<'a> {
    pub fn of(qemu: &'a OsStr) -> Self {
        Self { qemu, devices: OnceCell::new(), version: OnceCell::new() }
    }

    pub async fn desktop(&self) -> Result<DesktopDevices> {
        let has_milliseconds = self.version().await? >= [9, 2, 0];
        Ok(DesktopDevices {
            has_sound: self.has(DesktopDevices::SOUND_DRIVER).await?,
            reconnect: if has_milliseconds { "reconnect-ms=200" } else { "reconnect=1" },
        })
    }

    /// The best device that meets the requirements.
    pub async fn choose_gpu(&self, required: Requirements) -> Result<GpuDevice> {
        use GpuDevice::{Generic, VfioUser, VhostUserGpu};
        let needed = [
            required.device,
            required.window.then_some(VhostUserGpu),
            required.needs_vulkan.then_some(Generic),
        ];
        let mut needed = needed.into_iter().flatten();
        let first = needed.next();
        if needed.any(|other| Some(other) != first) {
            bail!(
                "QEMU's window needs the device vhost-user-gpu, and --vulkan the generic one; leave out one of them"
            );
        }
        if first == Some(VhostUserGpu) {
            return Ok(VhostUserGpu);
        }
        let (qemu, has_generic) = (self.qemu.display(), self.has(Generic.driver()).await?);
        let has_vulkan = has_generic && self.has_vulkan_on(Generic).await?;
        match first {
            Some(device) if !self.has(device.driver()).await? => {
                let release = if device == VfioUser { "10.1" } else { "11.1" };
                bail!("{qemu} has no device {}; that needs QEMU {release}", device.driver())
            }
            Some(_) if required.needs_vulkan && !has_vulkan => {
                bail!("the generic device of {qemu} has no shared memory; --vulkan needs QEMU 11.1")
            }
            Some(device) => Ok(device),
            None if self.has(VfioUser.driver()).await?
                && (required.declines_vulkan || required.is_desktop || !has_vulkan) =>
            {
                Ok(VfioUser)
            }
            None if has_generic && !required.is_desktop => Ok(Generic),
            None => Ok(VhostUserGpu),
        }
    }

    pub async fn has_vulkan_on(&self, device: GpuDevice) -> Result<bool> {
        Ok(device == GpuDevice::Generic && self.version().await? >= SHARED_MEMORY_VERSION)
    }

    async fn has(&self, driver: &str) -> Result<bool> {
        let list = self.devices.get_or_try_init(|| self.ask(&["-device", "help"])).await?;
        Ok(list.contains(&format!("\"{driver}\"")))
    }

    async fn version(&self) -> Result<[u32; 3]> {
        Ok(version_numbers(self.version.get_or_try_init(|| self.ask(&["--version"])).await?))
    }

    async fn ask(&self, question: &[&str]) -> Result<String> {
        let mut command = Command::new(self.qemu);
        command.args(question).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let answer =
            super::spawn(&mut command, ARCH.qemu_package)?.wait_with_output().await?.stdout;
        Ok(String::from_utf8_lossy(&answer).into_owned())
    }
}
