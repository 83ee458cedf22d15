//! Exporting a texture as a dma-buf, when a window wants it and no sooner.

use std::ffi::{c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};

use virtgpud_base::descriptor::Fd;
use virtgpud_screen::{DmaBuf, Size};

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
    safe fn __real_virgl_renderer_resource_get_info_ext(resource: u32, info: &mut Info) -> c_int;
    safe fn virgl_renderer_get_fd_for_texture2(
        texture: u32,
        fd: &mut c_int,
        stride: &mut u32,
        offset: &mut u32,
    ) -> c_int;
}

/// Takes the place of `virgl_renderer_resource_get_info_ext`; `build.rs` tells the linker so.
///
/// rutabaga_gfx calls it on the way to exporting each new resource. That would cost a descriptor for
/// every texture, and it crashes the llvmpipe of Mesa 22.3, so the call fails.
#[unsafe(no_mangle)]
extern "C" fn __wrap_virgl_renderer_resource_get_info_ext(
    _resource: c_int,
    _info: *mut c_void,
) -> c_int {
    libc::EINVAL
}

pub fn export(resource: u32) -> Result<DmaBuf, &'static str> {
    let (mut info, mut fd, mut stride, mut offset) = (Info::default(), -1, 0, 0);
    if __real_virgl_renderer_resource_get_info_ext(resource, &mut info) != 0 || !info.can_export {
        return Err("the driver cannot export it");
    }
    // The next call has room for one plane, and so has QEMU.
    if info.planes != 1 {
        return Err("it has several planes");
    }
    if virgl_renderer_get_fd_for_texture2(info.texture, &mut fd, &mut stride, &mut offset) != 0
        || fd < 0
    {
        return Err("the export has failed");
    }
    // SAFETY: EGL has just made the descriptor for us.
    let fd = unsafe { OwnedFd::from_raw_fd(fd) };
    if offset != 0 {
        return Err("it does not begin its buffer");
    }
    let Info { width, height, fourcc, modifier, flags, .. } = info;
    Ok(DmaBuf {
        fd: Fd(fd),
        size: Size::new(width, height),
        stride,
        fourcc,
        modifier,
        y_0_top: flags & 1 != 0,
    })
}
