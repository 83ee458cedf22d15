//! EGL's devices: listing them, running virglrenderer on one, and seeing which one it is on.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

use virtgpud_host::MESA_CURE;
use virtgpud_ipc::renderer::EglDevice;

use super::backend::{RenderError, Result};

const EXTENSIONS: i32 = 0x3055;
const PLATFORM_DEVICE: u32 = 0x313f;
const DEVICE: i32 = 0x322c;
const DEVICE_UUID: i32 = 0x335c;
const RENDER_NODE_FILE: i32 = 0x3377;
const MAX_DEVICES: usize = 256;

pub type Pointer = *mut c_void;

/// The device that [`steer_to`] has chosen.
static CHOSEN: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// Loads a library for good. libepoxy aborts the process when it cannot, so we look first.
pub fn load(name: &CStr) -> Result<Pointer> {
    // SAFETY: `name` is a C string, and virglrenderer would load the same library.
    let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) };
    if library.is_null() {
        return Err(RenderError(format!("{} is missing; {MESA_CURE}", name.to_string_lossy())));
    }
    Ok(library)
}

/// The system's libepoxy needs libGL. The one from `scripts/setup` is linked in, and does not.
pub fn has_system_epoxy() -> bool {
    // SAFETY: it is a C string, and nothing is loaded.
    !unsafe { libc::dlopen(c"libepoxy.so.0".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
        .is_null()
}

/// # Safety
///
/// `F` must be the type of a pointer to `name`, a function of EGL or OpenGL.
pub unsafe fn function<F>(name: &CStr) -> Result<F> {
    let missing = || RenderError(format!("EGL has no {}; {MESA_CURE}", name.to_string_lossy()));
    // SAFETY: the library stays loaded, and that is the function's type. A null pointer is `None`.
    unsafe {
        let find = libc::dlsym(load(c"libEGL.so.1")?, c"eglGetProcAddress".as_ptr());
        let find: Option<unsafe extern "C" fn(*const c_char) -> Pointer> =
            std::mem::transmute(find);
        let found = find.ok_or_else(missing)?(name.as_ptr());
        if found.is_null() { Err(missing()) } else { Ok(std::mem::transmute_copy(&found)) }
    }
}

fn handles() -> Result<Vec<Pointer>> {
    let (mut devices, mut count) = (vec![null_mut(); MAX_DEVICES], 0);
    // SAFETY: that is the function's type, and it writes no more than there is room for.
    unsafe {
        let query: unsafe extern "C" fn(i32, *mut Pointer, &mut i32) -> u32 =
            function(c"eglQueryDevicesEXT")?;
        query(MAX_DEVICES as i32, devices.as_mut_ptr(), &mut count);
    }
    devices.truncate(count as usize);
    Ok(devices)
}

fn describe(device: Pointer) -> Result<EglDevice> {
    // SAFETY: those are the functions' types, `device` is from EGL, and its strings are never freed.
    unsafe {
        let query: unsafe extern "C" fn(Pointer, i32) -> *const c_char =
            function(c"eglQueryDeviceStringEXT")?;
        let text =
            |name| query(device, name).as_ref().map(|text| CStr::from_ptr(text).to_string_lossy());
        let has = |extension| {
            text(EXTENSIONS).is_some_and(|list| list.split(' ').any(|name| name == extension))
        };
        let mut uuid = None;
        if has("EGL_EXT_device_persistent_id") {
            let query: unsafe extern "C" fn(Pointer, i32, i32, &mut [u8; 16], &mut i32) -> u32 =
                function(c"eglQueryDeviceBinaryEXT")?;
            let mut bytes = [0; 16];
            let is_known = query(device, DEVICE_UUID, 16, &mut bytes, &mut 0) != 0;
            uuid = is_known.then(|| format!("{:032x}", u128::from_be_bytes(bytes)));
        }
        let render_node = text(RENDER_NODE_FILE).map(|path| path.into_owned().into());
        Ok(EglDevice { render_node, uuid, is_software: has("EGL_MESA_device_software") })
    }
}

/// This loads every vendor's driver.
pub fn devices() -> Result<Vec<EglDevice>> {
    handles()?.into_iter().map(describe).collect()
}

/// The device behind this thread's GL context, and its place among [`devices`].
pub fn current_device() -> Result<(EglDevice, Option<usize>)> {
    let mut device = null_mut();
    // SAFETY: those are the functions' types, and an attribute has the size of a pointer.
    let is_known = unsafe {
        let display: unsafe extern "C" fn() -> Pointer = function(c"eglGetCurrentDisplay")?;
        let query: unsafe extern "C" fn(Pointer, i32, &mut Pointer) -> u32 =
            function(c"eglQueryDisplayAttribEXT")?;
        query(display(), DEVICE, &mut device) != 0
    };
    if !is_known {
        return Err(RenderError(
            "EGL does not say which device it has chosen; update the driver".into(),
        ));
    }
    Ok((describe(device)?, handles()?.iter().position(|&known| known == device)))
}

/// Has virglrenderer call `ours` for a function of EGL, by changing libepoxy's pointer `symbol`.
/// `build.rs` names each such symbol.
///
/// # Safety
///
/// `ours` must have that function's type, and no thread may use EGL yet.
unsafe fn replace(symbol: &CStr, ours: Pointer) -> Result<()> {
    // SAFETY: the symbol is a pointer to a function.
    let slot =
        unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()).cast::<Pointer>().as_mut() };
    *slot.ok_or(RenderError("virglrenderer does not use libepoxy".into()))? = ours;
    Ok(())
}

/// Has virglrenderer open one of [`devices`], for which it has no setting, whatever it asks for.
pub fn steer_to(index: usize) -> Result<()> {
    let device = handles()?.get(index).copied();
    CHOSEN.store(device.ok_or(RenderError(format!("EGL has no device {index}")))?, SeqCst);
    // SAFETY: the types agree, and virglrenderer has not started.
    unsafe { replace(c"epoxy_eglGetProcAddress", find_function as Pointer) }
}

unsafe extern "C" fn find_function(name: *const c_char) -> Pointer {
    // SAFETY: the caller passes a C string, and gives the pointer its real type.
    unsafe {
        match CStr::from_ptr(name) {
            name if name == c"eglGetPlatformDisplayEXT" => open_chosen as Pointer,
            name => function(name).unwrap_or(null_mut()),
        }
    }
}

extern "C" fn open_chosen(_platform: u32, _native: Pointer, attributes: *const i32) -> Pointer {
    type Open = unsafe extern "C" fn(u32, Pointer, *const i32) -> Pointer;
    // SAFETY: that is the function's type, and the arguments are EGL's device and the caller's list.
    unsafe {
        function::<Open>(c"eglGetPlatformDisplayEXT")
            .map_or(null_mut(), |open| open(PLATFORM_DEVICE, CHOSEN.load(SeqCst), attributes))
    }
}

/// Has each OpenGL context finish its work before another takes over.
///
/// A guest takes its GPU for one queue, and so do our readbacks and fences. Mesa's drivers order the
/// work of different contexts on a shared texture by themselves, but OpenGL does not promise that.
pub fn keep_order() -> Result<()> {
    // SAFETY: the types agree, and virglrenderer has not started.
    unsafe {
        let _ = SWITCHING.set(Switching {
            current: function(c"eglGetCurrentContext")?,
            finish: function(c"glFinish")?,
            switch: function(c"eglMakeCurrent")?,
        });
        replace(c"epoxy_eglMakeCurrent", finish_and_switch as Pointer)
    }
}

struct Switching {
    current: unsafe extern "C" fn() -> Pointer,
    finish: unsafe extern "C" fn(),
    switch: unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer) -> u32,
}

static SWITCHING: OnceLock<Switching> = OnceLock::new();

extern "C" fn finish_and_switch(
    display: Pointer,
    draw: Pointer,
    read: Pointer,
    next: Pointer,
) -> u32 {
    let Some(calls) = SWITCHING.get() else { return 0 };
    // SAFETY: the arguments are the caller's, and OpenGL is called only with a context.
    unsafe {
        let current = (calls.current)();
        if !current.is_null() && current != next {
            (calls.finish)();
        }
        (calls.switch)(display, draw, read, next)
    }
}
