//! Keeping a list of virglrenderer's EGL contexts, so that another thread can destroy them while
//! virglrenderer is stuck.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};

use virtgpud_base::sync::lock;

use crate::egl::{Handle, LoadError, function};
use crate::epoxy::replace;

const EGL_FALSE: u32 = 0;

/// The real functions of EGL.
struct Calls {
    create: unsafe extern "C" fn(Handle, Handle, Handle, *const i32) -> Handle,
    destroy: unsafe extern "C" fn(Handle, Handle) -> u32,
}

#[derive(PartialEq)]
struct Context {
    display: Handle,
    context: Handle,
}

// SAFETY: any thread may use EGL's handles.
unsafe impl Send for Context {}

static CALLS: OnceLock<Calls> = OnceLock::new();
static CONTEXTS: Mutex<Vec<Context>> = Mutex::new(Vec::new());

/// Makes [`destroy_all`] work.
///
/// # Safety
///
/// virglrenderer must not have started.
pub unsafe fn watch() -> Result<(), LoadError> {
    // SAFETY: the types agree, and the caller says that virglrenderer has not started.
    unsafe {
        let create = function(c"eglCreateContext")?;
        let _ = CALLS.set(Calls { create, destroy: function(c"eglDestroyContext")? });
        replace(c"epoxy_eglCreateContext", create_context as *mut c_void)?;
        replace(c"epoxy_eglDestroyContext", destroy_context as *mut c_void).map(drop)
    }
}

/// Destroys virglrenderer's contexts, after which it can never draw again. EGL leaves those that are
/// current in some thread as they are.
pub fn destroy_all() {
    let Some(calls) = CALLS.get() else { return };
    let contexts = std::mem::take(&mut *lock(&CONTEXTS));
    for Context { display, context } in contexts {
        // SAFETY: the handles are EGL's, which refuses any later use of them.
        unsafe { (calls.destroy)(display, context) };
    }
}

/// Stands in for `eglCreateContext`.
unsafe extern "C" fn create_context(
    display: Handle,
    config: Handle,
    shared: Handle,
    attributes: *const i32,
) -> Handle {
    let Some(calls) = CALLS.get() else { return null_mut() };
    // SAFETY: the arguments are the caller's.
    let context = unsafe { (calls.create)(display, config, shared, attributes) };
    if !context.is_null() {
        lock(&CONTEXTS).push(Context { display, context });
    }
    context
}

/// Stands in for `eglDestroyContext`.
unsafe extern "C" fn destroy_context(display: Handle, context: Handle) -> u32 {
    let Some(calls) = CALLS.get() else { return EGL_FALSE };
    lock(&CONTEXTS).retain(|known| *known != Context { display, context });
    // SAFETY: the arguments are the caller's.
    unsafe { (calls.destroy)(display, context) }
}
