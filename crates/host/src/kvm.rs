//! What the host's KVM can do.

use std::fs::{self, File};

use virtgpud_control::RendererInfo;

use super::version_numbers;

/// The setting of `-accel kvm` without which an Intel CPU caches a GPU's memory whatever the guest asks.
/// QEMU has it from 11.0. Its help calls `auto` the default, which is `off`.
pub const HONOR_PAT: &str = "honor-guest-pat";
/// Before this, KVM fails on the pages in which Linux keeps the memory of AMD's GPUs and others.
const MAPPING_KERNEL: [u32; 2] = [6, 13];
const CAP_DISABLE_QUIRKS2: u32 = 213;
const QUIRK_IGNORE_GUEST_PAT: i32 = 1 << 9;

fn cpu_has(word: &str) -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpu.split_whitespace().any(|flag| flag == word)
}

/// Whether KVM can run a guest here; if not, the reason and the cure.
pub fn open() -> Result<File, String> {
    // Some virtual machines have the device node and no virtualisation behind it.
    if cfg!(target_arch = "x86_64") && !cpu_has("vmx") && !cpu_has("svm") {
        return Err("the CPU has neither vmx nor svm; enable virtualisation in the firmware, or nesting in the hypervisor".into());
    }
    File::options().read(true).write(true).open("/dev/kvm").map_err(|cause| match cause.kind() {
        std::io::ErrorKind::PermissionDenied => "you may not open /dev/kvm; join the group kvm".into(),
        _ => format!("/dev/kvm does not open ({cause}); load KVM's module, or pass the device to this container"),
    })
}

/// What it takes to give a guest the Vulkan memory of a GPU. That of the CPU takes nothing.
pub struct GpuMemory {
    kernel: [u32; 2],
    /// Only Intel's CPUs disregard how a guest wants its memory cached.
    pub needs_pat: bool,
    can_honor_pat: bool,
}

impl GpuMemory {
    /// `None` without KVM, or unless the renderer has Vulkan on a GPU.
    pub fn of(renderer: &RendererInfo) -> Option<Self> {
        renderer.gpu.as_ref().and(renderer.vulkan.device.as_ref())?;
        Self::of_host()
    }

    /// `None` without KVM.
    pub fn of_host() -> Option<Self> {
        let quirks = virtgpud_base::sys::kvm_extension(&open().ok()?, CAP_DISABLE_QUIRKS2);
        let system = rustix::system::uname();
        Some(Self {
            kernel: version_numbers(&system.release().to_string_lossy()),
            needs_pat: cpu_has("vmx"),
            can_honor_pat: quirks.max(0) & QUIRK_IGNORE_GUEST_PAT != 0,
        })
    }

    /// What stands in the way, if anything. `is_honored` says that QEMU has [`HONOR_PAT`].
    pub fn problem(&self, is_honored: bool) -> Option<String> {
        let risk = "Vulkan on this GPU may draw wrongly or stop the VM";
        if self.needs_pat && !self.can_honor_pat {
            Some(format!("{risk}, as KVM on an Intel CPU needs Linux 6.16 for it"))
        } else if self.kernel < MAPPING_KERNEL {
            Some(format!("{risk}, as KVM needs Linux 6.13 for it"))
        } else if self.needs_pat && !is_honored {
            Some(format!("{risk}, unless QEMU has `-accel kvm,{HONOR_PAT}=on`"))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_is_told_its_own_cure() {
        let problem = |kernel, needs_pat, can_honor_pat, is_honored| {
            let kernel = version_numbers(kernel);
            GpuMemory { kernel, needs_pat, can_honor_pat }.problem(is_honored).unwrap_or_default()
        };
        assert!(problem("6.12.48+deb13-amd64", true, false, true).contains("6.16"));
        assert!(problem("6.8.0-45-generic", false, false, true).contains("6.13"));
        assert!(problem("6.16.0", true, true, false).contains("honor-guest-pat=on"));
        assert_eq!(problem("6.16.0", true, true, true), "");
        assert_eq!(problem("7.1-rc2", false, false, false), "");
    }
}
