//! Learning OpenGL's name for the texture or the buffer behind a resource.
//!
//! virglrenderer's own call for that also exports the texture, which `export` says why to avoid. So we
//! watch it ask OpenGL for new names.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;

use crate::egl::{LoadError, function};
use crate::epoxy::replace;

type Generate = unsafe extern "C" fn(i32, *mut u32);

static GEN_TEXTURES: OnceLock<Generate> = OnceLock::new();
static GEN_BUFFERS: OnceLock<Generate> = OnceLock::new();

thread_local! {
    /// The last name that virglrenderer was given.
    static LAST_NAME: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Makes [`name_made_by`] work.
///
/// # Safety
///
/// virglrenderer must not have started.
pub unsafe fn watch() -> Result<(), LoadError> {
    // SAFETY: the types agree, and the caller says that virglrenderer has not started.
    unsafe {
        let _ = GEN_TEXTURES.set(function(c"glGenTextures")?);
        let _ = GEN_BUFFERS.set(function(c"glGenBuffers")?);
        replace(c"epoxy_glGenTextures", gen_textures as *mut c_void)?;
        replace(c"epoxy_glGenBuffersARB", gen_buffers as *mut c_void).map(drop)
    }
}

/// Runs `create`, which has virglrenderer make one resource. Also returns the name of its texture or
/// buffer, unless it has neither.
pub fn name_made_by<T>(create: impl FnOnce() -> T) -> (T, Option<u32>) {
    LAST_NAME.set(None);
    (create(), LAST_NAME.get())
}

/// Stands in for `glGenTextures`.
unsafe extern "C" fn gen_textures(count: i32, names: *mut u32) {
    // SAFETY: the arguments are the caller's.
    unsafe { generate(&GEN_TEXTURES, count, names) }
}

/// Stands in for `glGenBuffersARB`.
unsafe extern "C" fn gen_buffers(count: i32, names: *mut u32) {
    // SAFETY: the arguments are the caller's.
    unsafe { generate(&GEN_BUFFERS, count, names) }
}

/// # Safety
///
/// `names` must have room for `count` names.
unsafe fn generate(real: &OnceLock<Generate>, count: i32, names: *mut u32) {
    let Some(real) = real.get() else { return };
    // SAFETY: the caller says that there is room, and OpenGL fills it.
    unsafe {
        real(count, names);
        LAST_NAME.set((count == 1).then(|| names.read()));
    }
}
