//! The renderer's sandbox: what drivers read, the GPU's device, and the shader cache.

use std::path::{Path, PathBuf};
use std::{env, fs};

use virtgpud_host::loader_folder;
use virtgpud_ipc::renderer::{Route, Target};
use virtgpud_sandbox::{Access, Calls, Profile};
use virtgpud_virgl_sys::render_server;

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
    "VK_DRIVER_FILES",
    "VK_ICD_FILENAMES",
];

/// The calls that remain once the renderer has started.
pub fn serving(target: &Target) -> Vec<Calls> {
    let mut calls = vec![Calls::Sharing, Calls::Rendering];
    if let Target::Gpu(_) = target {
        calls.push(Calls::Gpu);
    }
    calls
}

/// The sandbox in which the renderer starts. Beyond [`serving`], it lets the renderer start Venus's
/// render server, which inherits it.
pub fn starting(target: &Target, shader_cache: Option<&Path>) -> Profile {
    let mut profile = Profile { calls: serving(target), files: Vec::new() };
    profile.calls.push(Calls::Spawning);
    profile.allow(Access::Read, DRIVER_FILES);
    for list in DRIVER_VARIABLES.iter().filter_map(env::var_os) {
        profile.allow(Access::Read, env::split_paths(&list));
    }
    profile.allow(Access::Run, render_server::path());
    profile.allow(Access::Run, loader_folder());
    profile.allow(Access::Device, ["/dev/null"]);
    if let Target::Gpu(gpu) = target {
        profile.allow(Access::List, ["/dev"]);
        profile.allow(Access::Device, device_files(&gpu.route));
    }
    profile.allow(Access::Write, shader_cache);
    profile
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
