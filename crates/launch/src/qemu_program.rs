//! Asking an installed QEMU for its version and its devices.

use std::ffi::OsStr;
use std::process::Stdio;

use anyhow::Result;
use tokio::process::Command;
use tokio::sync::OnceCell;
use virtgpud_host::version_numbers;

use crate::arch::ARCH;
use crate::child::spawn;
use crate::gpu_device::{GpuDevice, VFIO_USER_SINCE, Version};

/// The first QEMU whose sockets take their pause before reconnecting in milliseconds.
const RECONNECT_MS_SINCE: Version = [9, 2, 0];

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

/// An installed QEMU. Each question is put to it only when the answer matters, and then once.
pub struct QemuProgram<'a> {
    pub path: &'a OsStr,
    device_list: OnceCell<String>,
    version_text: OnceCell<String>,
}

impl<'a> QemuProgram<'a> {
    pub fn new(path: &'a OsStr) -> Self {
        Self { path, device_list: OnceCell::new(), version_text: OnceCell::new() }
    }

    /// A QEMU that is taken to have vfio-user and no other device of ours, without being asked.
    pub fn with_vfio_user(path: &'a OsStr) -> Self {
        let list = format!("\"{}\"", GpuDevice::VfioUser.facts().driver);
        Self { device_list: list.into(), ..Self::new(path) }
    }

    pub async fn desktop_devices(&self) -> Result<DesktopDevices> {
        let has_milliseconds = self.is_at_least(RECONNECT_MS_SINCE).await?;
        Ok(DesktopDevices {
            has_sound: self.has_driver(DesktopDevices::SOUND_DRIVER).await?,
            reconnect: if has_milliseconds { "reconnect-ms=200" } else { "reconnect=1" },
        })
    }

    /// Whether a guest can have Vulkan through `device`, if this QEMU has that device.
    pub async fn has_vulkan_on(&self, device: GpuDevice) -> Result<bool> {
        match device.facts().vulkan_since {
            Some(first) => self.is_at_least(first).await,
            None => Ok(false),
        }
    }

    pub async fn has_device(&self, device: GpuDevice) -> Result<bool> {
        let facts = device.facts();
        Ok(facts.needs_release.is_none() || self.has_driver(facts.driver).await?)
    }

    /// Whether QEMU takes `-device DRIVER`.
    pub async fn has_driver(&self, driver: &str) -> Result<bool> {
        let list = self.device_list.get_or_try_init(|| self.ask(&["-device", "help"])).await?;
        Ok(list.contains(&format!("\"{driver}\"")))
    }

    async fn is_at_least(&self, version: Version) -> Result<bool> {
        // The list of devices is needed anyway, and so this often saves a start of QEMU.
        if version <= VFIO_USER_SINCE && self.has_device(GpuDevice::VfioUser).await? {
            return Ok(true);
        }
        Ok(version_numbers(self.version_text().await?) >= version)
    }

    pub async fn version_text(&self) -> Result<&str> {
        Ok(self.version_text.get_or_try_init(|| self.ask(&["--version"])).await?)
    }

    /// Runs QEMU with `arguments`, and returns what it prints.
    async fn ask(&self, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(self.path);
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let output = spawn(&mut command, ARCH.qemu_package)?.wait_with_output().await?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
