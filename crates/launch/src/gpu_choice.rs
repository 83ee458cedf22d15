//! Choosing the device that carries the GPU, among those of an installed QEMU.

use anyhow::{Result, bail, ensure};
use virtgpud_config::Config;
use virtgpud_control::VulkanProblem;

use crate::backend::Backend;
use crate::gpu_device::GpuDevice;
use crate::qemu_program::QemuProgram;

/// What the user needs of the device.
#[derive(Clone, Copy, Default)]
pub struct Requirements {
    /// The device that the user has named.
    pub device: Option<GpuDevice>,
    /// QEMU is to show the screen itself.
    pub window: bool,
    pub needs_vulkan: bool,
    /// Another part of the VM would lose something beside a vfio-user device.
    pub avoids_vfio_user: bool,
}

impl Requirements {
    /// The devices that could meet the requirements in a QEMU that is new enough, from the best one down.
    fn candidates(&self) -> Vec<GpuDevice> {
        let mut devices = match self.device {
            Some(named) => vec![named],
            None if self.needs_vulkan => vec![GpuDevice::VfioUser, GpuDevice::Generic],
            None if self.avoids_vfio_user => vec![GpuDevice::VhostUserGpu],
            // The generic device is never taken unasked: Xorg fails on it, and a reset can crash QEMU.
            None => vec![GpuDevice::VfioUser, GpuDevice::VhostUserGpu],
        };
        devices.retain(|device| {
            let facts = device.facts();
            (facts.has_window || !self.window)
                && (facts.vulkan_since.is_some() || !self.needs_vulkan)
        });
        devices
    }

    /// The best device of `qemu` that meets the requirements, for a backend with this `config`.
    pub async fn choose(&self, qemu: &QemuProgram<'_>, config: &Config) -> Result<GpuDevice> {
        let candidates = self.candidates();
        let Some(first_choice) = candidates.first() else {
            match (self.window, self.needs_vulkan) {
                (true, true) => bail!(
                    "QEMU's window needs the device vhost-user-gpu, which has no Vulkan; leave out one of them"
                ),
                (true, false) => {
                    bail!("QEMU's window needs the device vhost-user-gpu; leave out --gpu-device")
                }
                (false, _) => {
                    bail!("the device vhost-user-gpu has no Vulkan; leave out one of them")
                }
            }
        };
        let mut usable = Vec::new();
        for &device in &candidates {
            if qemu.has_device(device).await?
                && (!self.needs_vulkan || qemu.has_vulkan_on(device).await?)
            {
                usable.push(device);
            }
        }
        let facts = first_choice.facts();
        ensure!(
            !usable.is_empty(),
            "{} has no device {}{}; that needs QEMU {}",
            qemu.path.display(),
            facts.driver,
            if self.needs_vulkan { " with Vulkan" } else { "" },
            facts.needs_release.unwrap_or_default()
        );
        if usable == [GpuDevice::VfioUser, GpuDevice::Generic] && lacks_import(config).await {
            return Ok(GpuDevice::Generic);
        }
        Ok(usable[0])
    }
}

/// Whether the host's Vulkan driver fails in the one way that is particular to vfio-user. Any other
/// failure is for the real start to report.
async fn lacks_import(config: &Config) -> bool {
    let mut trial = Config::default();
    trial.vm.general.sandbox = config.vm.general.sandbox;
    trial.vm.rendering = config.vm.rendering.clone();
    // The trial must start without Vulkan too, to say why it has none.
    trial.vm.rendering.vulkan = false;
    let renderer = Backend::try_renderer(trial, GpuDevice::VfioUser).await;
    renderer.is_ok_and(|renderer| renderer.vulkan.code == Some(VulkanProblem::NoImport))
}
