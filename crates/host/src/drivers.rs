//! What a GPU's driver needs of a sandbox, and of its environment.

use std::path::PathBuf;
use std::{env, fs};

use virtgpud_ipc::renderer::{HostDevice, Route};
use virtgpud_sandbox::{Access, Profile};

use crate::inventory::nvidia_uuid;

/// What drivers may read. They load libraries and read about the hardware at any time.
#[rustfmt::skip]
const DRIVER_FILES: &[&str] = &[
    "/usr", "/lib", "/lib64", "/nix/store", "/run/opengl-driver", "/opt/amdgpu", "/opt/amdgpu-pro",
    "/etc/ld.so.cache", "/etc/drirc", "/etc/glvnd", "/etc/egl", "/etc/vulkan", "/etc/amd", "/etc/nvidia",
    "/sys", "/proc/cpuinfo", "/proc/meminfo", "/proc/self", "/proc/modules", "/proc/driver", "/proc/sys/vm",
    "/dev/urandom",
];
/// The environment variables by which users choose their own build of a driver. Each is a list of
/// further paths that drivers may read.
const DRIVER_VARIABLES: &[&str] = &[
    "LD_LIBRARY_PATH",
    "LIBGL_DRIVERS_PATH",
    "GBM_BACKENDS_PATH",
    "__EGL_VENDOR_LIBRARY_FILENAMES",
    "__EGL_VENDOR_LIBRARY_DIRS",
    "LIBVA_DRIVERS_PATH",
    "VK_DRIVER_FILES",
    "VK_ICD_FILENAMES",
];

/// Lets a process load drivers, and use `gpu` with them.
pub fn allow(profile: &mut Profile, gpu: Option<&HostDevice>) {
    profile.allow(Access::Read, DRIVER_FILES);
    for list in DRIVER_VARIABLES.iter().filter_map(env::var_os) {
        profile.allow(Access::Read, env::split_paths(&list));
    }
    profile.allow(Access::Device, ["/dev/null"]);
    if let Some(gpu) = gpu {
        profile.allow(Access::List, ["/dev"]);
        profile.allow(Access::Device, device_files(&gpu.route));
    }
}

/// The variables that have CUDA use only `gpu`, where its UUID is known, and write no cache.
pub fn cuda_environment(gpu: &HostDevice) -> Vec<(&'static str, String)> {
    let mut variables = vec![("CUDA_CACHE_DISABLE", "1".into())];
    // CUDA takes the first group of a UUID for the whole.
    if let Some(first_group) = nvidia_uuid(&gpu.id).as_ref().and_then(|uuid| uuid.get(..8)) {
        variables.push(("CUDA_VISIBLE_DEVICES", format!("GPU-{first_group}")));
    }
    variables
}

/// The device files that a driver opens to reach a GPU by `route`.
fn device_files(route: &Route) -> Vec<PathBuf> {
    match route {
        Route::Node(node) => vec![node.clone()],
        // NVIDIA's driver opens every GPU to list them.
        Route::EglDevice(_) => {
            let mut files = vec!["/dev/dri".into()];
            for entry in fs::read_dir("/dev").into_iter().flatten().flatten() {
                if entry.file_name().as_encoded_bytes().starts_with(b"nvidia") {
                    files.push(entry.path());
                }
            }
            files
        }
    }
}
