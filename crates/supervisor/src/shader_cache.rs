//! The folder in which a VM's drivers keep compiled shaders.
//!
//! A cache holds machine code that its readers run, so no two VMs may share one. Only the list of VMs
//! makes sure that a name is one VM's, so a VM that is not listed has no cache.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use virtgpud_base::paths;

/// Mesa's index has a counter, and a table of 65,536 SHA-1 hashes.
const INDEX_BYTES: u64 = 8 + 20 * 65_536;

/// A VM's cache folder, which is made if it is missing. `None` if that fails.
pub fn folder(vm: &str) -> Option<PathBuf> {
    // The user's own programs may have their cache there too.
    let chosen = std::env::var_os("MESA_SHADER_CACHE_DIR").filter(|path| !path.is_empty());
    let parent = match chosen {
        Some(path) => Path::new(&path).join("virtgpud"),
        None => paths::cache_home()?.join("virtgpud/shaders"),
    };
    let folder = parent.join(vm);
    fs::create_dir_all(&folder).ok()?;
    Some(folder)
}

/// Gives Mesa's index its room on the disk. Mesa 22.3 maps it as a sparse file, and on a full disk
/// gets SIGBUS at each new shader.
pub fn reserve_index(cache: &Path) -> io::Result<()> {
    let folder = cache.join("mesa_shader_cache");
    fs::create_dir_all(&folder)?;
    let index = File::options().append(true).create(true).open(folder.join("index"))?;
    Ok(fallocate(index, FallocateFlags::empty(), 0, INDEX_BYTES)?)
}
