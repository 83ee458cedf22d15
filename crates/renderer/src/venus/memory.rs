//! Finding a blob's bytes in the file that the renderer has exported for it.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use virtgpud_host::venus::{OPAQUE_MEMORY, REBUILD};

use crate::backend::{RenderError, Result};

const LAVAPIPE_FILE: &str = "/memfd:llvmpipe memory fd";
const PAGE: u64 = 4096;

pub enum Export {
    /// Shared memory or a dma-buf, which any process can map from its start.
    Plain,
    /// Meant only for the driver that made it.
    Opaque,
}

/// Returns the offset in `file` of a blob of `length` bytes.
pub fn locate(mut file: &File, export: Export, length: u64) -> Result<u64> {
    let unreadable = |cause| RenderError(format!("cannot examine exported memory: {cause}"));
    let end = file.seek(SeekFrom::End(0)).map_err(unreadable)?;
    let offset = match export {
        Export::Plain => 0,
        Export::Opaque => lavapipe_offset(file, end).ok_or(RenderError(OPAQUE_MEMORY.into()))?,
    };
    if end.saturating_sub(offset) < length {
        return Err(RenderError(format!(
            "virglrenderer before 1.2 allocates less than whole pages; {REBUILD}"
        )));
    }
    Ok(offset)
}

/// lavapipe's file begins with its own size and the offset of its data. That is private to Mesa, so
/// it is believed only of a file with the right name, and only if it adds up.
fn lavapipe_offset(file: &File, end: u64) -> Option<u64> {
    let name = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    let mut header = [0u64; 2];
    file.read_exact_at(bytemuck::cast_slice_mut(&mut header), 0).ok()?;
    let [size, offset] = header;
    let is_known = name.to_str()?.starts_with(LAVAPIPE_FILE) && size == end;
    (is_known && offset > 0 && offset.is_multiple_of(PAGE)).then_some(offset)
}
