//! Choosing among the devices that a QEMU has.

use std::ffi::OsStr;
use std::process::Stdio;

use anyhow::{Result, bail};
use tokio::process::Command;

use super::qemu::PACKAGE;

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

    pub async fn of(qemu: &OsStr) -> Result<Self> {
        let has_sound = ask(qemu, &["-device", "help"]).await?.contains(Self::SOUND_DRIVER);
        let has_milliseconds = version(qemu).await? >= [9, 2, 0];
        Ok(Self {
            has_sound,
            reconnect: if has_milliseconds { "reconnect-ms=200" } else { "reconnect=1" },
        })
    }
}

impl GpuDevice {
    pub fn driver(self) -> &'static str {
        match self {
            Self::VhostUserGpu => "vhost-user-gpu-pci",
            Self::Generic => "vhost-user-test-device-pci",
            Self::VfioUser => "vfio-user-pci",
        }
    }

    /// The best device of the program `qemu` that meets the requirements.
    pub async fn choose(qemu: &OsStr, required: Requirements) -> Result<Self> {
        let needed = [
            required.device,
            required.window.then_some(Self::VhostUserGpu),
            required.needs_vulkan.then_some(Self::Generic),
        ];
        let mut needed = needed.into_iter().flatten();
        let first = needed.next();
        if needed.any(|other| Some(other) != first) {
            bail!(
                "QEMU's window needs the device vhost-user-gpu, and --vulkan the generic one; leave out one of them"
            );
        }
        if first == Some(Self::VhostUserGpu) {
            return Ok(Self::VhostUserGpu);
        }
        let list = ask(qemu, &["-device", "help"]).await?;
        let has = |device: Self| list.contains(&format!("\"{}\"", device.driver()));
        let has_vulkan = has(Self::Generic) && version(qemu).await? >= SHARED_MEMORY_VERSION;
        match first {
            Some(device) if !has(device) => {
                bail!("{} has no device {}; that needs QEMU 11.1", qemu.display(), device.driver())
            }
            Some(_) if required.needs_vulkan && !has_vulkan => bail!(
                "the generic device of {} has no shared memory; --vulkan needs QEMU 11.1",
                qemu.display()
            ),
            Some(device) => Ok(device),
            None if has(Self::VfioUser)
                && (required.declines_vulkan || required.is_desktop || !has_vulkan) =>
            {
                Ok(Self::VfioUser)
            }
            None if has(Self::Generic) && !required.is_desktop => Ok(Self::Generic),
            None => Ok(Self::VhostUserGpu),
        }
    }
}

async fn ask(qemu: &OsStr, question: &[&str]) -> Result<String> {
    let mut command = Command::new(qemu);
    command.args(question).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let answer = super::spawn(&mut command, PACKAGE)?.wait_with_output().await?.stdout;
    Ok(String::from_utf8_lossy(&answer).into_owned())
}

async fn version(qemu: &OsStr) -> Result<[u32; 3]> {
    let text = ask(qemu, &["--version"]).await?;
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
    Ok([(); 3].map(|()| numbers.next().unwrap_or(0)))
}
