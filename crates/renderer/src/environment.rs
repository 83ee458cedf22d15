//! The environment variables by which we tell the drivers where to render, and where to cache.

use std::ffi::OsStr;
use std::path::Path;
use std::{env, fs, io, thread};

use virtgpud_host::MESA_VENDOR_FILE;
use virtgpud_ipc::renderer::Target;

/// The variables that make Mesa render on the CPU.
const FORCE_SOFTWARE: [&str; 2] = ["LIBGL_ALWAYS_SOFTWARE", "GBM_ALWAYS_SOFTWARE"];
/// The variable by which Mesa would choose another GPU than the one that we open.
const MESA_GPU: &str = "DRI_PRIME";
const LLVMPIPE_THREADS: &str = "LP_NUM_THREADS";
/// The variable that limits which vendors' EGL drivers libglvnd loads.
const EGL_VENDORS: &str = "__EGL_VENDOR_LIBRARY_FILENAMES";

/// Sets up this process for rendering on `target`, with compiled shaders in `shader_cache`. Without
/// that folder, no shader is cached.
///
/// Fails if the process has started a thread.
pub fn prepare(target: &Target, shader_cache: Option<&Path>) -> io::Result<()> {
    let environment = Environment::of_only_thread()?;
    match target {
        Target::Gpu(_) => allow_gpu(&environment),
        Target::Software | Target::SoftwareEglDevice => force_software(&environment),
    }
    use_shader_cache(&environment, shader_cache);
    Ok(())
}

fn allow_gpu(environment: &Environment) {
    for name in FORCE_SOFTWARE {
        environment.remove(name);
    }
    environment.remove(MESA_GPU);
}

fn force_software(environment: &Environment) {
    for name in FORCE_SOFTWARE {
        environment.set(name, "1");
    }
    // With one thread a core, a frame waits for whichever thread the guest's CPU has displaced.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    if matches!(cores, 2 | 3) && env::var_os(LLVMPIPE_THREADS).is_none() {
        environment.set(LLVMPIPE_THREADS, "4");
    }
    // Another vendor's driver, which ignores Mesa's variables, would otherwise be tried first.
    if env::var_os(EGL_VENDORS).is_none() && Path::new(MESA_VENDOR_FILE).exists() {
        environment.set(EGL_VENDORS, MESA_VENDOR_FILE);
    }
}

/// Each setting is made twice: for Mesa, and for NVIDIA's driver.
fn use_shader_cache(environment: &Environment, folder: Option<&Path>) {
    if let Some(folder) = folder {
        environment.set("MESA_SHADER_CACHE_DIR", folder);
        environment.set("__GL_SHADER_DISK_CACHE_PATH", folder);
    } else {
        environment.set("MESA_SHADER_CACHE_DISABLE", "true");
        environment.set("__GL_SHADER_DISK_CACHE", "0");
    }
}

/// The right to change the environment, which is sound only while no other thread can read it.
///
/// It proves that the process had one thread when it was made. It never leaves this module, which
/// starts none.
struct Environment(());

#[allow(unsafe_code)]
impl Environment {
    fn of_only_thread() -> io::Result<Self> {
        let threads = fs::read_dir("/proc/self/task")?.count();
        if threads != 1 {
            return Err(io::Error::other(format!(
                "cannot set up the drivers in a process that already has {threads} threads"
            )));
        }
        Ok(Self(()))
    }

    fn set(&self, name: &str, value: impl AsRef<OsStr>) {
        // SAFETY: no other thread exists to read the environment.
        unsafe { env::set_var(name, value) };
    }

    fn remove(&self, name: &str) {
        // SAFETY: no other thread exists to read the environment.
        unsafe { env::remove_var(name) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_is_left_alone_once_there_is_a_second_thread() {
        let cache = Path::new("/never/set");
        let outcome = thread::spawn(|| prepare(&Target::Software, Some(cache))).join().unwrap();
        assert!(outcome.is_err());
        assert!(env::vars_os().all(|(_, value)| value != cache));
    }
}
