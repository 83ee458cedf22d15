//! Memory like that of an imported blob, for trying at the start whether a driver can use such.

use std::io;
use std::sync::Arc;

use virtgpud_base::sys::page_bytes;
use virtgpud_ipc::renderer::SharedMemory;
use virtgpud_memory::sealed_file;

/// Returns one page of a new file. Like most blobs, it does not lie at the start of its file.
pub fn trial_memory() -> io::Result<SharedMemory> {
    let page = page_bytes();
    let file = sealed_file("trial", 2 * page)?;
    Ok(SharedMemory {
        file: Arc::new(file),
        offset: page,
        length: page,
        caching: SharedMemory::CACHED,
    })
}
