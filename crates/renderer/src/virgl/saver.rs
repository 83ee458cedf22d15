//! The [`Saver`] for virglrenderer. It never calls that library, whose own thread may be stuck inside it.
//! It reads through an OpenGL context of its own, which shares virglrenderer's textures and buffers.

use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use virtgpud_base::sync::lock;
use virtgpud_virgl_sys::contexts;
use virtgpud_virgl_sys::egl::Handle;

use super::contents::Object;
use super::gl::{self, Functions};
use crate::backend::Saver;
use crate::error::{RenderError, Result};
use crate::limits::STUCK_AFTER;

const EGL_NONE: i32 = 0x3038;
const EGL_CONTEXT_MAJOR_VERSION: i32 = 0x3098;
const EGL_CONTEXT_MINOR_VERSION: i32 = 0x30fb;
const EGL_OPENGL_API: u32 = 0x30a2;
const EGL_NO_CONFIG: Handle = null_mut();
const EGL_NO_SURFACE: Handle = null_mut();
/// The oldest version that has the core profile. A driver gives the extensions of its newest.
const CORE_PROFILE: [i32; 5] =
    [EGL_CONTEXT_MAJOR_VERSION, 3, EGL_CONTEXT_MINOR_VERSION, 2, EGL_NONE];

/// The texture or buffer of each resource that has one, by the resource's id.
pub type Objects = Arc<Mutex<HashMap<u32, Object>>>;

pub struct SharedContextSaver {
    gl: Functions,
    objects: Objects,
    display: Handle,
    /// One of virglrenderer's contexts.
    shared: Handle,
    has_context: bool,
    /// Whether a draw that never ends holds up all further drawing.
    is_stuck: bool,
}

// SAFETY: any thread may use EGL's handles.
unsafe impl Send for SharedContextSaver {}

impl SharedContextSaver {
    /// The calling thread's context must be virglrenderer's own, which lives as long as the process.
    pub fn new(gl: Functions, objects: Objects) -> Self {
        // SAFETY: these calls have no conditions.
        let (display, shared) = unsafe { ((gl.egl_current_display)(), (gl.egl_current_context)()) };
        Self { gl, objects, display, shared, has_context: false, is_stuck: false }
    }
}

impl Saver for SharedContextSaver {
    fn begin(&mut self) -> Result<()> {
        let Self { gl, display, shared, .. } = *self;
        // SAFETY: the handles are EGL's, the list has its end, and OpenGL is called only with a context.
        self.is_stuck = unsafe {
            (gl.egl_bind_api)(EGL_OPENGL_API);
            let context =
                (gl.egl_create_context)(display, EGL_NO_CONFIG, shared, CORE_PROFILE.as_ptr());
            self.has_context = !context.is_null()
                && (gl.egl_make_current)(display, EGL_NO_SURFACE, EGL_NO_SURFACE, context) != 0;
            if !self.has_context {
                return Err(RenderError::failed("the driver gives no further context"));
            }
            let fence = (gl.fence_sync)(gl::SYNC_GPU_COMMANDS_COMPLETE, 0);
            let patience = STUCK_AFTER.as_nanos() as u64;
            (gl.client_wait_sync)(fence, gl::SYNC_FLUSH_COMMANDS_BIT, patience)
                == gl::TIMEOUT_EXPIRED
        };
        // Before llvmpipe reads a texture that any context has bound, it waits for all of its drawing. Only
        // the context that is stuck has unfinished work, and that one is current and so stays.
        if self.is_stuck {
            contexts::destroy_all();
        }
        Ok(())
    }

    fn save(&mut self, resource: u32, room: &mut [u8]) -> Result<usize> {
        let object = lock(&self.objects).get(&resource).copied().filter(|_| self.has_context);
        let object = object.ok_or_else(|| RenderError::failed("it has no texture or buffer"))?;
        if self.is_stuck && object.texture.samples() > 1 {
            return Err(RenderError::failed("reading its samples takes a draw"));
        }
        // SAFETY: `begin` has made a context, on the one thread that saves.
        unsafe { object.save(&self.gl, room) }
    }
}
