//! Finding out by trial whether guests can have ARB_buffer_storage.
//!
//! A driver may list GL_AMD_pinned_memory and still refuse shared memory, as AMD's own does.

use std::os::unix::fs::FileExt;

use virtgpud_ipc::renderer::Texture;
use virtgpud_screen::Rect;

use crate::backend::{Backend, HOST_CONTEXT};
use crate::error::{RenderError, Result};
use crate::trial_memory::trial_memory;

const RESOURCE: u32 = 1;
const VIRGL_FORMAT_R8_UNORM: u32 = 64;
const VIRGL_BIND_VERTEX_BUFFER: u32 = 1 << 4;
/// What is written to the memory once the buffer exists.
const SAMPLE: u32 = 0x1234_5678;

/// Checks that a buffer shows what is written to its memory. The backend must have no resource, and has
/// none afterwards.
pub fn probe(backend: &mut dyn Backend) -> Result<()> {
    let memory = trial_memory().map_err(RenderError::failed)?;
    let buffer =
        Texture::buffer(VIRGL_FORMAT_R8_UNORM, VIRGL_BIND_VERTEX_BUFFER, memory.length as u32);
    backend.import_buffer(HOST_CONTEXT, RESOURCE, &memory, &buffer)?;
    let written = memory.file.write_all_at(&SAMPLE.to_ne_bytes(), memory.offset);
    let mut seen = [0];
    // A pixel of a buffer is one byte.
    let read =
        backend.read_pixels(RESOURCE, Rect::new(0, 0, size_of::<u32>() as u32, 1), &mut seen);
    backend.destroy_resource(RESOURCE);
    written.map_err(RenderError::failed)?;
    read?;
    if seen != [SAMPLE] {
        return Err(RenderError::failed(
            "the host's driver does not see writes to a buffer's memory",
        ));
    }
    Ok(())
}
