//! EGL's devices: listing them, and seeing which one virglrenderer is on.

use std::ffi::{CStr, c_char};
use std::path::PathBuf;
use std::ptr::null_mut;

use virtgpud_ipc::renderer::EglDevice;
use virtgpud_virgl_sys::egl::{Handle, function};

use crate::error::{RenderError, Result};

const EGL_FALSE: u32 = 0;
const EGL_EXTENSIONS: i32 = 0x3055;
const EGL_DEVICE_EXT: i32 = 0x322c;
const EGL_DEVICE_UUID_EXT: i32 = 0x335c;
const EGL_DRM_RENDER_NODE_FILE_EXT: i32 = 0x3377;
const UUID_BYTES: usize = 16;
/// The most devices that we ask EGL for.
const MAX_DEVICES: usize = 256;

type GetCurrentDisplay = unsafe extern "C" fn() -> Handle;
type QueryDevices = unsafe extern "C" fn(i32, *mut Handle, &mut i32) -> u32;
type QueryDeviceString = unsafe extern "C" fn(Handle, i32) -> *const c_char;
type QueryDeviceBinary =
    unsafe extern "C" fn(Handle, i32, i32, &mut [u8; UUID_BYTES], &mut i32) -> u32;
type QueryDisplayAttrib = unsafe extern "C" fn(Handle, i32, &mut Handle) -> u32;

/// An `EGLDeviceEXT` that EGL has given us. It stays valid for as long as the process runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Device(Handle);

/// Describes all of EGL's devices, in EGL's order. This loads every vendor's driver.
pub fn egl_devices() -> Result<Vec<EglDevice>> {
    Device::all()?.into_iter().map(Device::describe).collect()
}

impl Device {
    /// All of EGL's devices, in EGL's order. This loads every vendor's driver.
    pub fn all() -> Result<Vec<Self>> {
        let mut handles = vec![null_mut(); MAX_DEVICES];
        let mut count = 0;
        // SAFETY: that is the function's type, and it writes no more than there is room for.
        unsafe {
            let query: QueryDevices = function(c"eglQueryDevicesEXT")?;
            query(MAX_DEVICES as i32, handles.as_mut_ptr(), &mut count);
        }
        Ok(handles.into_iter().take(count as usize).map(Self).collect())
    }

    /// The device behind this thread's OpenGL context.
    pub fn current() -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: those are the functions' types, and an attribute has the size of a pointer.
        let is_known = unsafe {
            let display: GetCurrentDisplay = function(c"eglGetCurrentDisplay")?;
            let query: QueryDisplayAttrib = function(c"eglQueryDisplayAttribEXT")?;
            query(display(), EGL_DEVICE_EXT, &mut handle) != EGL_FALSE
        };
        if !is_known {
            return Err(RenderError::failed(
                "EGL does not say which device it has chosen; update the driver",
            ));
        }
        Ok(Self(handle))
    }

    pub fn handle(self) -> Handle {
        self.0
    }

    /// This device's place among [`Self::all`].
    pub fn index(self) -> Result<Option<usize>> {
        Ok(Self::all()?.iter().position(|&device| device == self))
    }

    /// Asks EGL for what tells this device from others.
    pub fn describe(self) -> Result<EglDevice> {
        let extensions = self.string(EGL_EXTENSIONS)?.unwrap_or_default();
        let has = |extension| extensions.split(' ').any(|name| name == extension);
        let uuid = if has("EGL_EXT_device_persistent_id") { self.uuid()? } else { None };
        let render_node = self.string(EGL_DRM_RENDER_NODE_FILE_EXT)?.map(PathBuf::from);
        Ok(EglDevice { render_node, uuid, is_software: has("EGL_MESA_device_software") })
    }

    /// The device's string with this `name`, if it has one.
    fn string(self, name: i32) -> Result<Option<String>> {
        // SAFETY: that is the function's type, the device is from EGL, and the result is null or a C
        // string that is never freed.
        unsafe {
            let query: QueryDeviceString = function(c"eglQueryDeviceStringEXT")?;
            let text = query(self.0, name);
            Ok((!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned()))
        }
    }

    /// The device's UUID, as 32 hexadecimal digits.
    fn uuid(self) -> Result<Option<String>> {
        let mut bytes = [0; UUID_BYTES];
        let mut length = 0;
        // SAFETY: that is the function's type, the device is from EGL, and `bytes` has that much room.
        let is_known = unsafe {
            let query: QueryDeviceBinary = function(c"eglQueryDeviceBinaryEXT")?;
            query(self.0, EGL_DEVICE_UUID_EXT, UUID_BYTES as i32, &mut bytes, &mut length)
                != EGL_FALSE
        };
        Ok(is_known.then(|| format!("{:032x}", u128::from_be_bytes(bytes))))
    }
}
