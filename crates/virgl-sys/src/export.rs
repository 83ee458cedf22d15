//! Exporting a texture as a dma-buf, when a window wants it and no sooner.
//!
//! rutabaga_gfx tries to export each new resource. That would cost a descriptor for every texture, and
//! it crashes the llvmpipe of Mesa 22.3. So `build.rs` has the linker send its first call on that way,
//! `virgl_renderer_resource_get_info_ext`, to a function of ours that fails. Only [`export`] calls the
//! real one.

use std::ffi::{c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};

/// The flag of a resource whose first row is its top one.
const VIRGL_RESOURCE_Y_0_TOP: u32 = 1;

/// A texture as a dma-buf of one plane, which begins at the start of the buffer.
pub struct ExportedTexture {
    pub fd: OwnedFd,
    pub width: u32,
    pub height: u32,
    /// The bytes from one row to the next.
    pub stride: u32,
    /// DRM's code for the format of the pixels.
    pub fourcc: u32,
    /// DRM's code for their tiling and compression.
    pub modifier: u64,
    /// Whether the first row is the top one.
    pub y_0_top: bool,
}

/// Why a resource cannot be had as an [`ExportedTexture`].
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("the driver cannot export it")]
    NotExportable,
    #[error("it has several planes")]
    SeveralPlanes,
    #[error("the export has failed")]
    Failed,
    #[error("it does not begin its buffer")]
    HasOffset,
}

/// `struct virgl_renderer_resource_info_ext`
#[repr(C)]
#[derive(Default)]
struct Info {
    version: c_int,
    handle: u32,
    format: u32,
    width: u32,
    height: u32,
    depth: u32,
    flags: u32,
    texture: u32,
    stride: u32,
    fourcc: u32,
    fd: c_int,
    can_export: bool,
    planes: c_int,
    modifier: u64,
    d3d_texture: usize,
}

unsafe extern "C" {
    fn __real_virgl_renderer_resource_get_info_ext(resource: u32, info: &mut Info) -> c_int;
    fn virgl_renderer_get_fd_for_texture2(
        texture: u32,
        fd: &mut c_int,
        stride: &mut u32,
        offset: &mut u32,
    ) -> c_int;
}

/// What every other caller of `virgl_renderer_resource_get_info_ext` gets.
#[unsafe(no_mangle)]
extern "C" fn __wrap_virgl_renderer_resource_get_info_ext(
    _resource: c_int,
    _info: *mut c_void,
) -> c_int {
    libc::EINVAL
}

/// Exports the texture behind `resource`.
///
/// # Safety
///
/// virglrenderer must have been started by this thread, and one of its OpenGL contexts must be current.
pub unsafe fn export(resource: u32) -> Result<ExportedTexture, ExportError> {
    let mut info = Info::default();
    // SAFETY: the caller says that virglrenderer may be called, and `Info` has the C layout.
    let status = unsafe { __real_virgl_renderer_resource_get_info_ext(resource, &mut info) };
    if status != 0 || !info.can_export {
        return Err(ExportError::NotExportable);
    }
    // The next call has room for one plane, and so has QEMU.
    if info.planes != 1 {
        return Err(ExportError::SeveralPlanes);
    }
    let (mut fd, mut stride, mut offset) = (-1, 0, 0);
    // SAFETY: virglrenderer may be called, and writes one value for each plane.
    let status = unsafe {
        virgl_renderer_get_fd_for_texture2(info.texture, &mut fd, &mut stride, &mut offset)
    };
    if status != 0 || fd < 0 {
        return Err(ExportError::Failed);
    }
    // SAFETY: EGL has just made the descriptor for us.
    let fd = unsafe { OwnedFd::from_raw_fd(fd) };
    if offset != 0 {
        return Err(ExportError::HasOffset);
    }
    let Info { width, height, fourcc, modifier, flags, .. } = info;
    let y_0_top = flags & VIRGL_RESOURCE_Y_0_TOP != 0;
    Ok(ExportedTexture { fd, width, height, stride, fourcc, modifier, y_0_top })
}
