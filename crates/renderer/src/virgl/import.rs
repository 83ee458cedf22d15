//! Reading a dma-buf through OpenGL, which works wherever its memory is and however it is tiled.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;

use virtgpud_ipc::renderer::BufferLayout;

use crate::backend::{RenderError, Result};
use crate::egl::{Pointer, function};

const LINUX_DMA_BUF: u32 = 0x3270;
const WIDTH: u32 = 0x3057;
const HEIGHT: u32 = 0x3056;
const FOURCC: u32 = 0x3271;
const FD: u32 = 0x3272;
const OFFSET: u32 = 0x3273;
const PITCH: u32 = 0x3274;
const MODIFIER_LOW: u32 = 0x3443;
const MODIFIER_HIGH: u32 = 0x3444;
const END: u32 = 0x3038;
const NO_MODIFIER: u64 = (1 << 56) - 1;
const TEXTURE_2D: u32 = 0xde1;
const BGRA: u32 = 0x80e1;
const UNSIGNED_BYTE: u32 = 0x1401;

/// Returns its pixels, first row first. This thread must have an OpenGL context.
pub fn import(fd: BorrowedFd, layout: BufferLayout) -> Result<Vec<u32>> {
    let BufferLayout { size, stride, offset, fourcc, modifier } = layout;
    let mut attributes = vec![WIDTH, size.width, HEIGHT, size.height, FOURCC, fourcc];
    attributes.extend([FD, fd.as_raw_fd().cast_unsigned(), OFFSET, offset, PITCH, stride]);
    if modifier != NO_MODIFIER {
        attributes.extend([MODIFIER_LOW, modifier as u32, MODIFIER_HIGH, (modifier >> 32) as u32]);
    }
    attributes.push(END);
    let refusal = || RenderError("the driver cannot import this dma-buf".into());
    let mut pixels = vec![0u32; size.area()];
    // SAFETY: those are the functions' types, the list has its end, and the texture has as many
    // pixels as there is room for.
    unsafe {
        let display: unsafe extern "C" fn() -> Pointer = function(c"eglGetCurrentDisplay")?;
        let create: unsafe extern "C" fn(Pointer, Pointer, u32, Pointer, *const u32) -> Pointer =
            function(c"eglCreateImageKHR")?;
        let destroy: unsafe extern "C" fn(Pointer, Pointer) -> u32 =
            function(c"eglDestroyImageKHR")?;
        let delete: unsafe extern "C" fn(i32, &u32) = function(c"glDeleteTextures")?;
        let error: unsafe extern "C" fn() -> u32 = function(c"glGetError")?;
        let generate: unsafe extern "C" fn(i32, &mut u32) = function(c"glGenTextures")?;
        let bind: unsafe extern "C" fn(u32, u32) = function(c"glBindTexture")?;
        let attach: unsafe extern "C" fn(u32, Pointer) = function(c"glEGLImageTargetTexture2DOES")?;
        let read: unsafe extern "C" fn(u32, i32, u32, u32, *mut c_void) =
            function(c"glGetTexImage")?;

        let image = create(display(), null_mut(), LINUX_DMA_BUF, null_mut(), attributes.as_ptr());
        if image.is_null() {
            return Err(refusal());
        }
        let (mut texture, _earlier) = (0, error());
        generate(1, &mut texture);
        bind(TEXTURE_2D, texture);
        attach(TEXTURE_2D, image);
        read(TEXTURE_2D, 0, BGRA, UNSIGNED_BYTE, pixels.as_mut_ptr().cast());
        delete(1, &texture);
        destroy(display(), image);
        (error() == 0).then_some(pixels).ok_or_else(refusal)
    }
}
