//! What the host's KVM can do.

use std::fs::File;
use std::io::{self, ErrorKind};

use procfs::{CpuInfo, Current};
use virtgpud_base::sys::kvm_extension;
use virtgpud_control::RendererInfo;
use virtgpud_ipc::renderer::{ApiOptions, BlobMemory, VulkanChoice};

use crate::version::version_numbers;

/// The setting of `-accel kvm` without which an Intel CPU caches a GPU's memory whatever the guest asks.
///
/// QEMU has it from 11.0. QEMU's help calls `auto` the default, but the default is `off`.
pub const HONOR_PAT: &str = "honor-guest-pat";
/// Before this release of Linux, KVM fails on the pages that hold the memory of AMD's GPUs and others.
const FIRST_KERNEL_TO_MAP_GPUS: [u32; 2] = [6, 13];
const KVM_CAP_DISABLE_QUIRKS2: u32 = 213;
const KVM_X86_QUIRK_IGNORE_GUEST_PAT: i32 = 1 << 9;
/// The CPU's flags for Intel's and AMD's virtualisation.
const INTEL_VMX: &str = "vmx";
const AMD_SVM: &str = "svm";

/// Why KVM cannot run a guest here. The text says how to mend that.
#[derive(Debug, thiserror::Error)]
pub enum KvmError {
    #[error(
        "the CPU has neither vmx nor svm; enable virtualisation in the firmware, or nesting in the hypervisor"
    )]
    NoVirtualisation,
    #[error("you may not open /dev/kvm; join the group kvm")]
    Forbidden,
    #[error(
        "/dev/kvm does not open ({0}); load KVM's module, or pass the device to this container"
    )]
    DoesNotOpen(io::Error),
}

/// Whether the CPU has any of the `wanted` flags.
fn cpu_has_any(wanted: &[&str]) -> bool {
    let Ok(cpus) = CpuInfo::current() else { return false };
    let flags = cpus.flags(0).unwrap_or_default();
    wanted.iter().any(|flag| flags.contains(flag))
}

/// Opens `/dev/kvm`, if KVM can run a guest here.
pub fn open() -> Result<File, KvmError> {
    // Some virtual machines have the device node and no virtualisation behind it.
    if cfg!(target_arch = "x86_64") && !cpu_has_any(&[INTEL_VMX, AMD_SVM]) {
        return Err(KvmError::NoVirtualisation);
    }
    File::options().read(true).write(true).open("/dev/kvm").map_err(|cause| match cause.kind() {
        ErrorKind::PermissionDenied => KvmError::Forbidden,
        _ => KvmError::DoesNotOpen(cause),
    })
}

/// What this host's KVM needs, and has, for mapping a GPU's Vulkan memory into a guest.
///
/// The memory of a software renderer is ordinary memory, and needs nothing.
pub struct GpuMemory {
    /// The kernel's major and minor version.
    kernel: [u32; 2],
    /// Whether QEMU needs [`HONOR_PAT`]. Only Intel's CPUs disregard how a guest wants its memory cached.
    pub needs_pat: bool,
    /// Whether KVM can do what [`HONOR_PAT`] asks.
    can_honor_pat: bool,
}

impl GpuMemory {
    /// Examines the host for a VM with this renderer. Returns `None` without KVM, and unless the
    /// renderer has Vulkan on a GPU.
    pub fn of(renderer: &RendererInfo) -> Option<Self> {
        if renderer.gpu.is_none() || renderer.vulkan.device.is_none() {
            return None;
        }
        Self::of_host()
    }

    /// Examines the host. Returns `None` without KVM.
    pub fn of_host() -> Option<Self> {
        let kvm = open().ok()?;
        let optional_quirks = kvm_extension(&kvm, KVM_CAP_DISABLE_QUIRKS2).max(0);
        let system = rustix::system::uname();
        Some(Self {
            kernel: version_numbers(&system.release().to_string_lossy()),
            needs_pat: cpu_has_any(&[INTEL_VMX]),
            can_honor_pat: optional_quirks & KVM_X86_QUIRK_IGNORE_GUEST_PAT != 0,
        })
    }

    /// A warning for the user, if the mapping would be unsafe. `is_honored` says that QEMU is given
    /// [`HONOR_PAT`].
    pub fn problem(&self, is_honored: bool) -> Option<String> {
        let risk = "Vulkan on this GPU may draw wrongly or stop the VM";
        if self.needs_pat && !self.can_honor_pat {
            Some(format!("{risk}, as KVM on an Intel CPU needs Linux 6.16 for it"))
        } else if self.kernel < FIRST_KERNEL_TO_MAP_GPUS {
            Some(format!("{risk}, as KVM needs Linux 6.13 for it"))
        } else if self.needs_pat && !is_honored {
            Some(format!("{risk}, unless QEMU has `-accel kvm,{HONOR_PAT}=on`"))
        } else {
            None
        }
    }
}

/// Turns Vulkan off where KVM cannot map a GPU's memory safely, unless the user has asked for it.
/// Imported memory is ordinary memory, which is safe everywhere.
pub(crate) fn apis_on_gpu(mut apis: ApiOptions) -> ApiOptions {
    if apis.vulkan == VulkanChoice::IfAvailable
        && apis.vulkan_memory == BlobMemory::Exported
        && let Some(problem) = GpuMemory::of_host().and_then(|memory| memory.problem(true))
    {
        apis.vulkan = VulkanChoice::Off(format!("{problem}; --vulkan offers it all the same"));
    }
    apis
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_is_told_what_it_lacks() {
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
