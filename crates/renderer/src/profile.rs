//! The renderer's sandbox: what drivers read, the GPU's device, and the shader cache.

use std::path::{Path, PathBuf};

use virtgpud_ipc::renderer::{Route, Target};
use virtgpud_sandbox::{Access, Calls, Profile};

/// Drivers load libraries and read about the hardware at any time.
const DRIVER_FILES: &str = "/usr /lib /lib64 /nix/store /run/opengl-driver /opt/amdgpu /opt/amdgpu-pro \
    /etc/ld.so.cache /etc/drirc /etc/glvnd /etc/egl /etc/vulkan /etc/amd /etc/nvidia \
    /sys /proc/cpuinfo /proc/meminfo /proc/self /proc/modules /proc/driver /proc/sys/vm /dev/urandom";
/// Lists of further places, by which users choose their own build of a driver.
const DRIVER_VARIABLES: &str = "LD_LIBRARY_PATH LIBGL_DRIVERS_PATH GBM_BACKENDS_PATH __EGL_VENDOR_LIBRARY_FILENAMES \
    __EGL_VENDOR_LIBRARY_DIRS VK_DRIVER_FILES VK_ICD_FILENAMES";

/// The calls that remain once the renderer has started.
pub fn serving(target: &Target) -> Vec<Calls> {
    let gpu = matches!(target, Target::Gpu(_)).then_some(Calls::Gpu);
    [Calls::Sharing, Calls::Rendering].into_iter().chain(gpu).collect()
}

/// It still lets the renderer start Venus's render server, which inherits it.
pub fn starting(target: &Target, cache: Option<&Path>) -> Profile {
    let mut profile = Profile { calls: serving(target), files: Vec::new() };
    profile.calls.push(Calls::Spawning);
    let lists: Vec<_> = DRIVER_VARIABLES.split(' ').filter_map(std::env::var_os).collect();
    profile.allow(Access::Read, DRIVER_FILES.split(' '));
    profile.allow(Access::Read, lists.iter().flat_map(std::env::split_paths));
    profile.allow(
        Access::Run,
        virtgpud_virgl_sys::render_server::path().into_iter().chain(virtgpud_host::loader_folder()),
    );
    profile.allow(Access::List, matches!(target, Target::Gpu(_)).then_some("/dev"));
    profile.allow(Access::Device, devices(target));
    profile.allow(Access::Write, cache);
    profile
}

fn devices(target: &Target) -> Vec<PathBuf> {
    let mut devices = vec!["/dev/null".into()];
    match target {
        Target::Software | Target::SoftwareEglDevice => {}
        Target::Gpu(gpu) => match &gpu.route {
            Route::Node(node) => devices.push(node.clone()),
            // NVIDIA's driver opens every GPU to list them.
            Route::EglDevice(_) => {
                let all = std::fs::read_dir("/dev")
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path());
                devices
                    .extend(all.filter(|path| path.to_string_lossy().starts_with("/dev/nvidia")));
                devices.push("/dev/dri".into());
            }
        },
    }
    devices
}
