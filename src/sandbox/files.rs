//! Landlock: which files the process may still open, and that it may reach no other process or port.

use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, LandlockStatus, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};

use crate::render::{self, Route, Target};

const WANTED: ABI = ABI::V6;
/// What each version of Landlock adds that we rely on.
const VERSIONS: [(ABI, &str); 3] = [
    (ABI::V1, "files, which needs Landlock (Linux 5.13, with landlock in its lsm= list)"),
    (ABI::V4, "new uses of its TCP sockets, which needs Linux 6.7"),
    (ABI::V6, "signals and abstract sockets, which needs Linux 6.12"),
];
/// Drivers load libraries and read about the hardware at any time.
const DRIVER_FILES: &str = "/usr /lib /lib64 /nix/store /run/opengl-driver /sys /etc/ld.so.cache /etc/drirc /etc/glvnd \
    /etc/egl /etc/vulkan /etc/nvidia /proc/cpuinfo /proc/meminfo /proc/self /proc/modules /proc/driver /proc/sys/vm /dev/urandom";
/// Lists of further places, by which users choose their own build of a driver.
const DRIVER_VARIABLES: &str = "LD_LIBRARY_PATH LIBGL_DRIVERS_PATH GBM_BACKENDS_PATH __EGL_VENDOR_LIBRARY_FILENAMES \
    __EGL_VENDOR_LIBRARY_DIRS VK_DRIVER_FILES VK_ICD_FILENAMES";
const LOADERS: [&str; 2] = ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1"];

/// Gives the VM a shader cache of its own, since a cache holds machine code that its readers run.
/// Call it before starting any thread.
pub fn prepare_shader_cache(vm: Option<&str>) -> Option<PathBuf> {
    let chosen = std::env::var_os("MESA_SHADER_CACHE_DIR").map(PathBuf::from);
    let folder = chosen.or_else(|| {
        Some(crate::paths::cache_home()?.join("virtgpud/shaders").join(vm.unwrap_or("unnamed")))
    });
    let folder = folder.filter(|folder| std::fs::create_dir_all(folder).is_ok());
    render::use_shader_cache(folder.as_deref());
    folder
}

/// Returns what the kernel leaves open.
pub fn restrict(target: Option<&Target>, cache: Option<&Path>) -> Vec<String> {
    let version = match apply(target, cache) {
        Ok(LandlockStatus::Available { effective_abi, .. }) => effective_abi,
        Ok(_) => ABI::Unsupported,
        Err(cause) => return vec![format!("files, as Landlock failed: {cause}")],
    };
    VERSIONS
        .iter()
        .filter(|(needed, _)| version < *needed)
        .map(|(_, gap)| (*gap).to_owned())
        .collect()
}

fn apply(target: Option<&Target>, cache: Option<&Path>) -> Result<LandlockStatus, RulesetError> {
    let mut rules = Ruleset::default()
        .handle_access(AccessFs::from_all(WANTED))?
        .handle_access(AccessNet::from_all(WANTED))?
        .scope(Scope::from_all(WANTED))?
        .create()?;
    if let Some(target) = target {
        let read = AccessFs::ReadFile | AccessFs::ReadDir;
        let lists: Vec<_> = DRIVER_VARIABLES.split(' ').filter_map(std::env::var_os).collect();
        let readable = DRIVER_FILES
            .split(' ')
            .map(PathBuf::from)
            .chain(lists.iter().flat_map(std::env::split_paths));
        let programs = render::render_server().into_iter().chain(LOADERS.map(PathBuf::from));
        let keep = read | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::Refer;
        let keep = keep | AccessFs::MakeReg | AccessFs::MakeDir | AccessFs::RemoveFile;
        rules = rules
            .add_rules(path_beneath_rules(readable, read))?
            .add_rules(path_beneath_rules(programs, AccessFs::ReadFile | AccessFs::Execute))?
            .add_rules(path_beneath_rules(
                matches!(target, Target::Gpu(_)).then_some("/dev"),
                AccessFs::ReadDir,
            ))?
            .add_rules(path_beneath_rules(
                devices(target),
                AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev,
            ))?
            .add_rules(path_beneath_rules(cache, keep))?;
    }
    Ok(rules.restrict_self()?.landlock)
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
