//! Resources that rutabaga_gfx cannot make, and so does not know of. Every call for one is here.
//!
//! One kind is a slice of a shared-memory file, which Venus contexts can import. Only our patched
//! virglrenderer has those; see `8-memory-slices.patch`. The other is a dma-buf from another process.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};

/// Whether this build can make slices.
pub const HAS_SLICES: bool = cfg!(has_slices);
/// With this environment variable, the render server keeps all mappable memory ready to move into slices.
pub const SLICES_VARIABLE: &str = "VKR_SLICES";

const VIRGL_RENDERER_BLOB_MEM_HOST3D: u32 = 2;
const VIRGL_RENDERER_BLOB_FD_TYPE_DMABUF: u32 = 1;

/// `struct virgl_renderer_resource_import_blob_args`
#[repr(C)]
struct BlobImport {
    resource: u32,
    blob_memory: u32,
    fd_type: u32,
    fd: c_int,
    size: u64,
}

unsafe extern "C" {
    fn virgl_renderer_resource_import_blob(import: &BlobImport) -> c_int;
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

/// Dropping this destroys the resource, and for a slice waits until each context has unmapped it.
///
/// It stays on the thread that has started virglrenderer.
pub struct RawResource {
    resource: u32,
    _not_send: std::marker::PhantomData<*const ()>,
}

impl RawResource {
    /// Makes `resource` of `length` bytes of `file` from `offset`, and attaches it to `context`. Both
    /// must be whole pages. Unless `blob_id` is 0, that memory of the context moves there with its contents.
    ///
    /// # Safety
    ///
    /// virglrenderer must have been started by this thread, and must outlive the result.
    pub unsafe fn of_slice(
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
        Self::made(resource, status)
    }

    /// Makes `resource` of a dma-buf of `length` bytes. An OpenGL context can then say what picture it holds.
    ///
    /// # Safety
    ///
    /// As for [`Self::of_slice`].
    pub unsafe fn of_dmabuf(resource: u32, dmabuf: OwnedFd, length: u64) -> io::Result<Self> {
        let import = BlobImport {
            resource,
            blob_memory: VIRGL_RENDERER_BLOB_MEM_HOST3D,
            fd_type: VIRGL_RENDERER_BLOB_FD_TYPE_DMABUF,
            fd: dmabuf.as_raw_fd(),
            size: length,
        };
        // SAFETY: the caller says that virglrenderer may be called, and the descriptor is open.
        let made = Self::made(resource, unsafe { virgl_renderer_resource_import_blob(&import) })?;
        // The descriptor is virglrenderer's now.
        let _ = dmabuf.into_raw_fd();
        Ok(made)
    }

    fn made(resource: u32, status: c_int) -> io::Result<Self> {
        if status != 0 {
            return Err(io::Error::from_raw_os_error(-status));
        }
        Ok(Self { resource, _not_send: std::marker::PhantomData })
    }

    pub fn attach(&self, context: u32) {
        // SAFETY: virglrenderer may be called, and ignores a context that does not exist.
        unsafe { virgl_renderer_ctx_attach_resource(context, self.resource) }
    }

    /// For a slice, this waits until the context has unmapped it.
    pub fn detach(&self, context: u32) {
        // SAFETY: virglrenderer may be called, and ignores a context that does not exist.
        unsafe { virgl_renderer_ctx_detach_resource(context, self.resource) }
    }
}

impl Drop for RawResource {
    fn drop(&mut self) {
        // SAFETY: virglrenderer may be called, and the resource is ours.
        unsafe { virgl_renderer_resource_unref(self.resource) }
    }
}
