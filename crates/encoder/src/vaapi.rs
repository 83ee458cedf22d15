//! VA-API's surfaces. Its encoder takes only pictures that are on the GPU already.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use ffmpeg_next::encoder::video;
use ffmpeg_next::ffi::{self, AVHWDeviceType, AVPixelFormat};
use ffmpeg_next::frame;
use ffmpeg_next::util::format::Pixel;

use crate::codec::check;

/// Gives `encoder` a pool of surfaces of its size, on the GPU with this render node.
pub fn add_surfaces(encoder: &mut video::Video, node: &Path) -> Result<()> {
    let path = CString::new(node.as_os_str().as_bytes())?;
    let mut device = null_mut();
    let kind = AVHWDeviceType::AV_HWDEVICE_TYPE_VAAPI;
    // SAFETY: the path ends in zero, and no options are given.
    check(unsafe {
        ffi::av_hwdevice_ctx_create(&raw mut device, kind, path.as_ptr(), null_mut(), 0)
    })
    .with_context(|| format!("VA-API cannot open {}", node.display()))?;
    // Not `Pixel::VAAPI`, which is a C name that only older versions have.
    encoder.set_format(Pixel::from(AVPixelFormat::AV_PIX_FMT_VAAPI));
    // SAFETY: the pool takes a reference of its own to the device, and the encoder takes the pool over. A pool's
    // data is an `AVHWFramesContext`, which may be filled in until it is initialised.
    unsafe {
        let pool = ffi::av_hwframe_ctx_alloc(device);
        ffi::av_buffer_unref(&raw mut device);
        ensure!(!pool.is_null(), "there is no memory for surfaces");
        (*encoder.as_mut_ptr()).hw_frames_ctx = pool;
        let surfaces = &mut *(*pool).data.cast::<ffi::AVHWFramesContext>();
        surfaces.format = AVPixelFormat::AV_PIX_FMT_VAAPI;
        surfaces.sw_format = AVPixelFormat::AV_PIX_FMT_NV12;
        surfaces.width = encoder.width().cast_signed();
        surfaces.height = encoder.height().cast_signed();
        check(ffi::av_hwframe_ctx_init(pool)).context("VA-API has no surfaces of this size")
    }
}

/// Copies `picture` into a surface, if `encoder` has surfaces. Otherwise returns it as it is.
pub fn upload(encoder: &video::Encoder, picture: frame::Video) -> Result<frame::Video> {
    // SAFETY: the context is alive.
    let pool = unsafe { (*encoder.as_ptr()).hw_frames_ctx };
    if pool.is_null() {
        return Ok(picture);
    }
    let mut surface = frame::Video::empty();
    // SAFETY: the pool is initialised, and both frames are allocated.
    unsafe {
        check(ffi::av_hwframe_get_buffer(pool, surface.as_mut_ptr(), 0))?;
        check(ffi::av_hwframe_transfer_data(surface.as_mut_ptr(), picture.as_ptr(), 0))?;
    }
    Ok(surface)
}
