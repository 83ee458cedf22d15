//! Finding a blob's bytes in the file that the renderer has exported for it.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use super::error::REBUILD_HINT;
use crate::error::{RenderError, Result};

/// How the name of lavapipe's memory files begins, in `/proc/self/fd`.
const LAVAPIPE_FILE: &str = "/memfd:llvmpipe memory fd";
const PAGE_BYTES: u64 = 4096;
const OPAQUE_MEMORY: &str =
    "the Vulkan driver exports memory that no other program can map; use one of Mesa's";

/// The kind of file in which a Vulkan driver exports memory.
pub enum Export {
    /// Shared memory or a dma-buf, which any process can map from its start.
    Plain,
    /// A file whose layout only the driver that made it is meant to know.
    Opaque,
}

/// Returns the offset in `file` of a blob of `length` bytes.
pub fn locate(mut file: &File, export: Export, length: u64) -> Result<u64> {
    let unreadable =
        |cause| RenderError::Failed(format!("cannot examine exported memory: {cause}"));
    let end = file.seek(SeekFrom::End(0)).map_err(unreadable)?;
    let offset = match export {
        Export::Plain => 0,
        Export::Opaque => lavapipe_offset(file, end)
            .ok_or_else(|| RenderError::Unsupported(OPAQUE_MEMORY.into()))?,
    };
    if end.saturating_sub(offset) < length {
        return Err(RenderError::Unsupported(format!(
            "virglrenderer before 1.2 allocates less than whole pages; {REBUILD_HINT}"
        )));
    }
    Ok(offset)
}

/// Returns the offset of the data in `file`, which has `end` bytes, if it is a file of lavapipe's.
///
/// Such a file begins with its own size and the offset of its data. That is private to Mesa, so
/// it is believed only of a file with the right name, and only if it adds up.
fn lavapipe_offset(file: &File, end: u64) -> Option<u64> {
    let name = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    let mut header = [0u64; 2];
    file.read_exact_at(bytemuck::cast_slice_mut(&mut header), 0).ok()?;
    let [size, offset] = header;
    let is_known = name.to_str()?.starts_with(LAVAPIPE_FILE) && size == end;
    (is_known && offset > 0 && offset.is_multiple_of(PAGE_BYTES)).then_some(offset)
}

#[cfg(test)]
mod tests {
    use rustix::fs::{MemfdFlags, memfd_create};
    use virtgpud_control::VulkanProblem;

    use super::*;
    use crate::venus::error::VulkanError;

    /// A file of three pages, whose header puts its data in the last two.
    fn file_named(name: &str) -> File {
        let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC).unwrap());
        file.set_len(3 * PAGE_BYTES).unwrap();
        file.write_all_at(bytemuck::cast_slice(&[3 * PAGE_BYTES, PAGE_BYTES]), 0).unwrap();
        file
    }

    #[test]
    fn memory_that_cannot_be_shared_is_a_lack_and_not_a_failure() {
        let locate = |name, pages: u64| {
            locate(&file_named(name), Export::Opaque, pages * PAGE_BYTES)
                .map_err(|cause| VulkanError::Export(cause).code())
        };
        assert_eq!(locate("llvmpipe memory fd", 2), Ok(PAGE_BYTES));
        assert_eq!(locate("llvmpipe memory fd", 3), Err(VulkanProblem::Unsupported));
        assert_eq!(locate("another driver", 2), Err(VulkanProblem::Unsupported));
    }
}
