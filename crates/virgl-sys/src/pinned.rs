//! An OpenGL buffer whose storage is memory of ours, as a resource of virglrenderer.
//!
//! virglrenderer gives each buffer storage of the driver's, which no VMM can map. So we make the
//! buffer ourselves, with GL_AMD_pinned_memory. While virglrenderer creates the resource, its call for
//! a new buffer then returns ours, and its call for storage does nothing.

use std::cell::Cell;
use std::ffi::c_void;

use crate::egl::{LoadError, function};
use crate::epoxy::replace;

const GL_NO_ERROR: u32 = 0;
const GL_STREAM_DRAW: u32 = 0x88e0;
const GL_EXTERNAL_VIRTUAL_MEMORY_BUFFER_AMD: u32 = 0x9160;
/// OpenGL's name for no buffer.
const NO_BUFFER: u32 = 0;

thread_local! {
    /// The buffer that [`hand_over_buffer`] has yet to give to virglrenderer.
    static OFFERED: Cell<u32> = const { Cell::new(NO_BUFFER) };
}

/// Why memory cannot be the storage of a resource.
#[derive(Debug, thiserror::Error)]
pub enum PinError {
    #[error("the host's driver cannot use shared memory as a buffer (GL_AMD_pinned_memory)")]
    Refused,
    #[error("virglrenderer has made no OpenGL buffer")]
    NotTaken,
    #[error(transparent)]
    Load(#[from] LoadError),
}

/// Runs `create`, which must have virglrenderer make one buffer, so that the storage of that buffer is
/// the `length` bytes at `memory`.
///
/// # Safety
///
/// virglrenderer must have been started by this thread, and one of its OpenGL contexts must be current.
/// The memory must be no shorter than the buffer, and stay mapped while any context can reach it.
pub unsafe fn with_storage<T>(
    memory: *mut u8,
    length: usize,
    create: impl FnOnce() -> T,
) -> Result<T, PinError> {
    // SAFETY: the types agree, and only this thread makes buffers. The caller answers for the rest.
    unsafe {
        let delete_buffers: unsafe extern "C" fn(i32, &u32) = function(c"glDeleteBuffers")?;
        OFFERED.set(pin(memory, length)?);
        let gen_buffers = replace(c"epoxy_glGenBuffersARB", hand_over_buffer as *mut c_void)?;
        let buffer_data = replace(c"epoxy_glBufferData", keep_storage as *mut c_void)?;
        let outcome = create();
        replace(c"epoxy_glGenBuffersARB", gen_buffers)?;
        replace(c"epoxy_glBufferData", buffer_data)?;

        let left_over = OFFERED.replace(NO_BUFFER);
        if left_over != NO_BUFFER {
            delete_buffers(1, &left_over);
            return Err(PinError::NotTaken);
        }
        Ok(outcome)
    }
}

/// Makes an OpenGL buffer of `memory`, and returns its name.
///
/// # Safety
///
/// As for [`with_storage`].
unsafe fn pin(memory: *mut u8, length: usize) -> Result<u32, PinError> {
    // SAFETY: those are the functions' types, and the caller says that there is a context.
    unsafe {
        let get_error: unsafe extern "C" fn() -> u32 = function(c"glGetError")?;
        let gen_buffers: unsafe extern "C" fn(i32, &mut u32) = function(c"glGenBuffers")?;
        let delete_buffers: unsafe extern "C" fn(i32, &u32) = function(c"glDeleteBuffers")?;
        let bind_buffer: unsafe extern "C" fn(u32, u32) = function(c"glBindBuffer")?;
        let buffer_data: unsafe extern "C" fn(u32, usize, *mut u8, u32) =
            function(c"glBufferData")?;

        // This clears an error of some earlier call, which would be taken for ours.
        get_error();
        let mut buffer = NO_BUFFER;
        gen_buffers(1, &mut buffer);
        bind_buffer(GL_EXTERNAL_VIRTUAL_MEMORY_BUFFER_AMD, buffer);
        buffer_data(GL_EXTERNAL_VIRTUAL_MEMORY_BUFFER_AMD, length, memory, GL_STREAM_DRAW);
        bind_buffer(GL_EXTERNAL_VIRTUAL_MEMORY_BUFFER_AMD, NO_BUFFER);
        if get_error() != GL_NO_ERROR {
            delete_buffers(1, &buffer);
            return Err(PinError::Refused);
        }
        Ok(buffer)
    }
}

/// Stands in for `glGenBuffersARB`.
extern "C" fn hand_over_buffer(_count: i32, buffer: &mut u32) {
    *buffer = OFFERED.replace(NO_BUFFER);
}

/// Stands in for `glBufferData`.
extern "C" fn keep_storage(_target: u32, _size: usize, _data: *const c_void, _usage: u32) {}
