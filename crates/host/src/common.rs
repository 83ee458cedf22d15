//! Finding what all of the host's renderers have in common, so that a VM can move between them.

use virtgpud_ipc::renderer::{ApiOptions, BufferStorageChoice, Target, VulkanChoice};
use virtgpud_sandbox::Mode;
use virtgpud_virgl::capset;

use crate::kvm::apis_on_gpu;
use crate::probe::{self, Features};
use crate::{drain, inventory};

const NOT_COMMON: &str =
    "the VM gets only what all of the host's renderers have, so that it can move";

/// Takes out of `apis` what the CPU or any working GPU lacks. Vulkan stays if the user insists on it. A
/// drained GPU is left alone, and so does not count.
pub fn narrow(apis: &mut ApiOptions, sandbox: Mode) {
    let gpus = inventory::list().into_iter().filter(|gpu| !drain::is_drained(&gpu.id));
    let devices = gpus.filter_map(|gpu| Some(gpu.open().ok()?.0));
    for target in devices.map(Target::Gpu).chain([Target::Software]) {
        let tried =
            if let Target::Gpu(_) = target { apis_on_gpu(apis.clone()) } else { apis.clone() };
        // The answer is within the limit so far.
        if let Ok(features) = probe::features(target, tried, sandbox) {
            limit_to(apis, features);
        }
    }
}

fn limit_to(apis: &mut ApiOptions, features: Features) {
    if !features.has_vulkan && apis.vulkan == VulkanChoice::IfAvailable {
        apis.vulkan = VulkanChoice::Off(NOT_COMMON.into());
    }
    let has_buffer_storage = capset::has_buffer_storage(&features.capset);
    if !has_buffer_storage && apis.buffer_storage == BufferStorageChoice::IfAvailable {
        apis.buffer_storage = BufferStorageChoice::Off(NOT_COMMON.into());
    }
    apis.capset_limit = Some(features.capset);
}
