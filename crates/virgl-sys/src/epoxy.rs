//! Steering virglrenderer's calls to EGL and OpenGL.
//!
//! virglrenderer makes each such call through a function pointer of libepoxy's, named `epoxy_` and the
//! function's name. By changing one of those pointers, we get a behaviour that virglrenderer has no
//! setting for. `build.rs` has the linker export the pointers, so that they are found even where
//! libepoxy is static.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

use crate::egl::{self, Handle, LoadError, function};

const EGL_FALSE: u32 = 0;
const EGL_PLATFORM_DEVICE_EXT: u32 = 0x313f;

/// The device that was given to [`use_device`].
static DEVICE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
/// The real functions that [`finish_and_make_current`] calls.
static CONTEXT_CALLS: OnceLock<ContextCalls> = OnceLock::new();

struct ContextCalls {
    get_current_context: unsafe extern "C" fn() -> Handle,
    finish: unsafe extern "C" fn(),
    make_current: unsafe extern "C" fn(Handle, Handle, Handle, Handle) -> u32,
}

/// Loads the libraries that libepoxy needs. libepoxy itself would abort the process if one is missing.
pub fn load_libraries() -> Result<(), LoadError> {
    egl::load(egl::LIBRARY)?;
    // The system's libepoxy needs libGL too. The one from `scripts/setup` is linked in, and does not.
    if is_shared_library() {
        egl::load(c"libGL.so.1")?;
    }
    Ok(())
}

fn is_shared_library() -> bool {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
    // SAFETY: the name is a C string, and with that flag nothing is loaded.
    let library = unsafe { libc::dlopen(c"libepoxy.so.0".as_ptr(), flags) };
    !library.is_null()
}

/// Makes virglrenderer open `device`, whichever display it asks EGL for.
///
/// # Safety
///
/// `device` must be an `EGLDeviceEXT` from EGL, and virglrenderer must not have started.
pub unsafe fn use_device(device: Handle) -> Result<(), LoadError> {
    DEVICE.store(device, SeqCst);
    // SAFETY: the types agree, and the caller says that virglrenderer has not started.
    unsafe { replace(c"epoxy_eglGetProcAddress", get_proc_address as *mut c_void) }.map(drop)
}

/// Makes each OpenGL context finish its work before another takes over.
///
/// A guest takes its GPU for one queue, and so do our readbacks and fences. Mesa's drivers order the
/// work of different contexts on a shared texture by themselves, but OpenGL does not promise that.
///
/// # Safety
///
/// virglrenderer must not have started.
pub unsafe fn finish_at_context_switches() -> Result<(), LoadError> {
    // SAFETY: the types agree, and the caller says that virglrenderer has not started.
    unsafe {
        let _ = CONTEXT_CALLS.set(ContextCalls {
            get_current_context: function(c"eglGetCurrentContext")?,
            finish: function(c"glFinish")?,
            make_current: function(c"eglMakeCurrent")?,
        });
        replace(c"epoxy_eglMakeCurrent", finish_and_make_current as *mut c_void).map(drop)
    }
}

/// Points libepoxy's function pointer `symbol` at `replacement`, and returns what it pointed at.
///
/// # Safety
///
/// `replacement` must have that function's type, and no other thread may be using that pointer.
pub(crate) unsafe fn replace(
    symbol: &CStr,
    replacement: *mut c_void,
) -> Result<*mut c_void, LoadError> {
    // SAFETY: the symbol is a variable that holds a pointer, and no other thread uses it.
    let pointer =
        unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()).cast::<*mut c_void>().as_mut() };
    Ok(std::mem::replace(pointer.ok_or(LoadError::NoEpoxy)?, replacement))
}

/// Stands in for `eglGetProcAddress`, by which virglrenderer finds the function that opens a display.
unsafe extern "C" fn get_proc_address(name: *const c_char) -> *mut c_void {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    if name == c"eglGetPlatformDisplayEXT" {
        return get_platform_display as *mut c_void;
    }
    // SAFETY: the caller gives the pointer its real type.
    unsafe { function(name) }.unwrap_or(null_mut())
}

/// Stands in for `eglGetPlatformDisplayEXT`, and opens [`DEVICE`].
unsafe extern "C" fn get_platform_display(
    _platform: u32,
    _native_display: *mut c_void,
    attributes: *const i32,
) -> Handle {
    type GetPlatformDisplay = unsafe extern "C" fn(u32, Handle, *const i32) -> Handle;
    // SAFETY: that is the function's type, and the arguments are EGL's device and the caller's list.
    unsafe {
        match function::<GetPlatformDisplay>(c"eglGetPlatformDisplayEXT") {
            Ok(open) => open(EGL_PLATFORM_DEVICE_EXT, DEVICE.load(SeqCst), attributes),
            Err(_) => null_mut(),
        }
    }
}

/// Stands in for `eglMakeCurrent`.
unsafe extern "C" fn finish_and_make_current(
    display: Handle,
    draw: Handle,
    read: Handle,
    next: Handle,
) -> u32 {
    let Some(calls) = CONTEXT_CALLS.get() else { return EGL_FALSE };
    // SAFETY: the arguments are the caller's, and OpenGL is called only with a context.
    unsafe {
        let current = (calls.get_current_context)();
        if !current.is_null() && current != next {
            (calls.finish)();
        }
        (calls.make_current)(display, draw, read, next)
    }
}
