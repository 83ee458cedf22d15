//! A slice of a shared-memory file, as a resource that Venus contexts can import.
//!
//! Only our patched virglrenderer has such resources; see `8-memory-slices.patch`. rutabaga_gfx does not
//! know of them, so every call for one is here.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Whether this build can make slices.
pub const IS_BUILT_IN: bool = cfg!(has_slices);
/// With this environment variable, the render server keeps all mappable memory ready to move into slices.
pub const SERVER_VARIABLE: &str = "VKR_SLICES";

unsafe extern "C" {
    #[cfg(has_slices)]
    fn virgl_renderer_context_import_slice(
        context: u32,
        resource: u32,
        blob_id: u64,
        fd: c_int,
        offset: u64,
        size: u64,
    ) -> c_int;
    fn virgl_renderer_ctx_attach_resource(context: u32, resource: u32);
    fn virgl_renderer_ctx_detach_resource(context: u32, resource: u32);
    fn virgl_renderer_resource_unref(resource: u32);
}

#[cfg(not(has_slices))]
unsafe fn virgl_renderer_context_import_slice(
    _: u32,
    _: u32,
    _: u64,
    _: c_int,
    _: u64,
    _: u64,
) -> c_int {
    -libc::ENOSYS
}

/// A resource that is a slice. Dropping this destroys it, and waits until each context has unmapped it.
///
/// It stays on the thread that has started virglrenderer.
pub struct Slice {
    resource: u32,
    _not_send: std::marker::PhantomData<*const ()>,
}

impl Slice {
    /// Makes `resource` of `length` bytes of `file` from `offset`, and attaches it to `context`. Both
    /// must be whole pages. Unless `blob_id` is 0, that memory of the context moves there with its contents.
    ///
    /// # Safety
    ///
    /// virglrenderer must have been started by this thread, and must outlive the result.
    pub unsafe fn new(
        context: u32,
        resource: u32,
        blob_id: u64,
        file: BorrowedFd,
        offset: u64,
        length: u64,
    ) -> io::Result<Self> {
        let fd = file.as_raw_fd();
        // SAFETY: the caller says that virglrenderer may be called, and the descriptor is open.
        let status = unsafe {
            virgl_renderer_context_import_slice(context, resource, blob_id, fd, offset, length)
        };
        if status != 0 {
            return Err(io::Error::from_raw_os_error(-status));
        }
        Ok(Self { resource, _not_send: std::marker::PhantomData })
    }

    /// Has a context map the slice.
    pub fn attach(&self, context: u32) {
        // SAFETY: virglrenderer may be called, and ignores a context that does not exist.
        unsafe { virgl_renderer_ctx_attach_resource(context, self.resource) }
    }

    /// Waits until a context has unmapped the slice.
    pub fn detach(&self, context: u32) {
        // SAFETY: virglrenderer may be called, and ignores a context that does not exist.
        unsafe { virgl_renderer_ctx_detach_resource(context, self.resource) }
    }
}

impl Drop for Slice {
    fn drop(&mut self) {
        // SAFETY: virglrenderer may be called, and the resource is ours.
        unsafe { virgl_renderer_resource_unref(self.resource) }
    }
}
