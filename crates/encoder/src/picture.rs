//! A picture that the console has written into a shared file, as a frame of FFmpeg's.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::sync::Arc;

use anyhow::{Result, ensure};
use ffmpeg_next::util::format::Pixel;
use ffmpeg_next::{ffi, frame};
use memmap2::{MmapOptions, MmapRaw};
use virtgpud_screen::{Nv12, Size};

pub struct Picture {
    layout: Nv12,
    mapping: Arc<MmapRaw>,
}

impl Picture {
    pub fn map(file: &File, layout: Nv12) -> Result<Self> {
        let mapping = MmapOptions::new().len(layout.bytes()).map_raw_read_only(file)?;
        Ok(Self { layout, mapping: Arc::new(mapping) })
    }

    pub fn size(&self) -> Size {
        self.layout.0
    }

    /// A frame that refers to the file. libavcodec would copy one that has no counted buffer.
    pub fn frame(&self) -> Result<frame::Video> {
        unsafe extern "C" fn release(mapping: *mut c_void, _: *mut u8) {
            // SAFETY: this is the reference that the buffer was made with, and FFmpeg releases it once.
            drop(unsafe { Arc::from_raw(mapping.cast::<MmapRaw>()) });
        }
        let mut frame = frame::Video::empty();
        frame.set_format(Pixel::NV12);
        frame.set_width(self.size().width);
        frame.set_height(self.size().height);
        let start = self.mapping.as_mut_ptr();
        let reference = Arc::into_raw(self.mapping.clone()).cast_mut().cast();
        // SAFETY: the buffer keeps the mapping alive, both planes lie in that, and the frame takes the buffer over.
        unsafe {
            let read_only = ffi::AV_BUFFER_FLAG_READONLY;
            let length = self.mapping.len();
            let buffer = ffi::av_buffer_create(start, length, Some(release), reference, read_only);
            ensure!(!buffer.is_null(), "there is no memory for a frame");
            let raw = &mut *frame.as_mut_ptr();
            raw.buf[0] = buffer;
            raw.data[0] = start;
            raw.data[1] = start.add(self.layout.luma_bytes());
            raw.linesize[..2].fill(self.layout.stride() as i32);
        }
        Ok(frame)
    }
}
