//! Loading EGL at run time, as virglrenderer's libepoxy does, so that a host without it still has 2D.
//!
//! Nearly all that we call is an extension or OpenGL itself, which only `eglGetProcAddress` can find.

use std::ffi::{CStr, c_char, c_void};

/// The library through which every vendor's driver is reached.
pub const LIBRARY: &CStr = c"libEGL.so.1";

/// Any of EGL's opaque handles, such as an `EGLDisplay`, an `EGLContext` or an `EGLDeviceEXT`.
pub type Handle = *mut c_void;

/// Why a function of EGL or OpenGL cannot be had.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{0} is missing")]
    MissingLibrary(String),
    #[error("EGL has no {0}")]
    MissingFunction(String),
    #[error("virglrenderer does not use libepoxy")]
    NoEpoxy,
}

/// Loads one of the libraries of EGL or OpenGL for good, and returns its handle from `dlopen`.
pub(crate) fn load(name: &CStr) -> Result<*mut c_void, LoadError> {
    // SAFETY: `name` is a C string, and virglrenderer would load the same library.
    let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) };
    if library.is_null() {
        return Err(LoadError::MissingLibrary(name.to_string_lossy().into_owned()));
    }
    Ok(library)
}

/// Looks up the function of EGL or OpenGL that has this `name`.
///
/// # Safety
///
/// `F` must be the type of a pointer to that function.
pub unsafe fn function<F>(name: &CStr) -> Result<F, LoadError> {
    type GetProcAddress = unsafe extern "C" fn(*const c_char) -> *mut c_void;
    let missing = || LoadError::MissingFunction(name.to_string_lossy().into_owned());
    let library = load(LIBRARY)?;
    // SAFETY: the library stays loaded, and that is the function's type. A null pointer becomes `None`.
    let get_proc_address: Option<GetProcAddress> =
        unsafe { std::mem::transmute(libc::dlsym(library, c"eglGetProcAddress".as_ptr())) };
    let get_proc_address = get_proc_address.ok_or_else(missing)?;
    // SAFETY: `name` is a C string.
    let address = unsafe { get_proc_address(name.as_ptr()) };
    if address.is_null() {
        return Err(missing());
    }
    // SAFETY: the caller says that `F` is the type of this pointer.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}
