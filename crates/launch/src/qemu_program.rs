//! Asking an installed QEMU for its version and its devices, and choosing among those.

use std::ffi::OsStr;
use std::process::Stdio;

use anyhow::{Result, bail};
use tokio::process::Command;
use tokio::sync::OnceCell;
use virtgpud_host::version_numbers;

use crate::arch::ARCH;
use crate::child::spawn;
use crate::gpu_device::{GpuDevice, Requirements, Version};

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

    pub async fn desktop_devices(&self) -> Result<DesktopDevices> {
        let has_milliseconds = self.version().await? >= RECONNECT_MS_SINCE;
        Ok(DesktopDevices {
            has_sound: self.has_driver(DesktopDevices::SOUND_DRIVER).await?,
            reconnect: if has_milliseconds { "reconnect-ms=200" } else { "reconnect=1" },
        })
    }

    /// The best of this QEMU's devices that meets the requirements. Unless the user has declined
    /// Vulkan, a device that offers it goes first.
    pub async fn choose_gpu(&self, required: Requirements) -> Result<GpuDevice> {
        let mut allowed = GpuDevice::BY_PREFERENCE.to_vec();
        allowed.retain(|&device| required.allow(device));
        let Some(&last_resort) = allowed.last() else {
            bail!(
                "QEMU's window needs the device vhost-user-gpu, and --vulkan the generic one; leave out one of them"
            );
        };
        let mut best = None;
        for device in allowed {
            if !self.has_device(device).await? {
                continue;
            }
            if !required.declines_vulkan && self.has_vulkan_on(device).await? {
                return Ok(device);
            }
            best.get_or_insert(device);
        }
        let qemu = self.path.display();
        let facts = last_resort.facts();
        let release = facts.needs_release.unwrap_or_default();
        match best {
            None => bail!("{qemu} has no device {}; that needs QEMU {release}", facts.driver),
            Some(_) if required.needs_vulkan => {
                bail!(
                    "the generic device of {qemu} has no shared memory; --vulkan needs QEMU {release}"
                )
            }
            Some(device) => Ok(device),
        }
    }

    /// Whether a guest can have Vulkan through `device`, if this QEMU has that device.
    pub async fn has_vulkan_on(&self, device: GpuDevice) -> Result<bool> {
        match device.facts().vulkan_since {
            Some(first) => Ok(self.version().await? >= first),
            None => Ok(false),
        }
    }

    async fn has_device(&self, device: GpuDevice) -> Result<bool> {
        let facts = device.facts();
        Ok(facts.needs_release.is_none() || self.has_driver(facts.driver).await?)
    }

    /// Whether QEMU takes `-device DRIVER`.
    pub async fn has_driver(&self, driver: &str) -> Result<bool> {
        let list = self.device_list.get_or_try_init(|| self.ask(&["-device", "help"])).await?;
        Ok(list.contains(&format!("\"{driver}\"")))
    }

    async fn version(&self) -> Result<Version> {
        let text = self.version_text.get_or_try_init(|| self.ask(&["--version"])).await?;
        Ok(version_numbers(text))
    }

    /// Runs QEMU with `arguments`, and returns what it prints.
    async fn ask(&self, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(self.path);
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let output = spawn(&mut command, ARCH.qemu_package)?.wait_with_output().await?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
