//! Reading a dma-buf through OpenGL, which works wherever its memory is and however it is tiled.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;

use virtgpud_ipc::renderer::BufferLayout;
use virtgpud_virgl_sys::egl::{Handle, function};

use super::gl;
use crate::error::{RenderError, Result};

const EGL_NONE: u32 = 0x3038;
const EGL_HEIGHT: u32 = 0x3056;
const EGL_WIDTH: u32 = 0x3057;
const EGL_LINUX_DMA_BUF_EXT: u32 = 0x3270;
const EGL_LINUX_DRM_FOURCC_EXT: u32 = 0x3271;
const EGL_DMA_BUF_PLANE0_FD_EXT: u32 = 0x3272;
const EGL_DMA_BUF_PLANE0_OFFSET_EXT: u32 = 0x3273;
const EGL_DMA_BUF_PLANE0_PITCH_EXT: u32 = 0x3274;
const EGL_DMA_BUF_PLANE0_MODIFIER_LO_EXT: u32 = 0x3443;
const EGL_DMA_BUF_PLANE0_MODIFIER_HI_EXT: u32 = 0x3444;
const DRM_FORMAT_MOD_INVALID: u64 = (1 << 56) - 1;

/// Returns the pixels of a dma-buf, first row first. It fails unless this thread has an OpenGL context.
pub fn import(fd: BorrowedFd, layout: BufferLayout) -> Result<Vec<u32>> {
    let attributes = image_attributes(fd, layout);
    let refusal = || RenderError::failed("the driver cannot import this dma-buf");
    let mut pixels = vec![0u32; layout.size.area()];
    // SAFETY: those are the functions' types, the list has its end, and the texture has as many
    // pixels as there is room for.
    unsafe {
        let current_display: unsafe extern "C" fn() -> Handle = function(c"eglGetCurrentDisplay")?;
        let create_image: unsafe extern "C" fn(Handle, Handle, u32, Handle, *const u32) -> Handle =
            function(c"eglCreateImageKHR")?;
        let destroy_image: unsafe extern "C" fn(Handle, Handle) -> u32 =
            function(c"eglDestroyImageKHR")?;
        let get_error: unsafe extern "C" fn() -> u32 = function(c"glGetError")?;
        let gen_textures: unsafe extern "C" fn(i32, &mut u32) = function(c"glGenTextures")?;
        let delete_textures: unsafe extern "C" fn(i32, &u32) = function(c"glDeleteTextures")?;
        let bind_texture: unsafe extern "C" fn(u32, u32) = function(c"glBindTexture")?;
        let attach_image: unsafe extern "C" fn(u32, Handle) =
            function(c"glEGLImageTargetTexture2DOES")?;
        let get_tex_image: unsafe extern "C" fn(u32, i32, u32, u32, *mut c_void) =
            function(c"glGetTexImage")?;

        let display = current_display();
        let image = create_image(
            display,
            null_mut(),
            EGL_LINUX_DMA_BUF_EXT,
            null_mut(),
            attributes.as_ptr(),
        );
        if image.is_null() {
            return Err(refusal());
        }
        // This clears an error of some earlier call, which would be taken for ours.
        get_error();
        let mut texture = 0;
        gen_textures(1, &mut texture);
        bind_texture(gl::TEXTURE_2D, texture);
        attach_image(gl::TEXTURE_2D, image);
        get_tex_image(gl::TEXTURE_2D, 0, gl::BGRA, gl::UNSIGNED_BYTE, pixels.as_mut_ptr().cast());
        delete_textures(1, &texture);
        destroy_image(display, image);
        if get_error() != gl::NO_ERROR {
            return Err(refusal());
        }
    }
    Ok(pixels)
}

/// The list of names and values that describes a dma-buf to `eglCreateImageKHR`.
fn image_attributes(fd: BorrowedFd, layout: BufferLayout) -> Vec<u32> {
    let BufferLayout { size, stride, offset, fourcc, modifier } = layout;
    let mut pairs = vec![
        [EGL_WIDTH, size.width],
        [EGL_HEIGHT, size.height],
        [EGL_LINUX_DRM_FOURCC_EXT, fourcc],
        [EGL_DMA_BUF_PLANE0_FD_EXT, fd.as_raw_fd().cast_unsigned()],
        [EGL_DMA_BUF_PLANE0_OFFSET_EXT, offset],
        [EGL_DMA_BUF_PLANE0_PITCH_EXT, stride],
    ];
    if modifier != DRM_FORMAT_MOD_INVALID {
        pairs.push([EGL_DMA_BUF_PLANE0_MODIFIER_LO_EXT, modifier as u32]);
        pairs.push([EGL_DMA_BUF_PLANE0_MODIFIER_HI_EXT, (modifier >> 32) as u32]);
    }
    let mut attributes = pairs.into_flattened();
    attributes.push(EGL_NONE);
    attributes
}
