//! OpenGL's constants, and the functions with which resources are saved, loaded and mirrored.

use std::ffi::c_void;

use virtgpud_virgl_sys::egl::{Handle, LoadError, function};

use crate::error::RenderError;

pub const NO_ERROR: u32 = 0;
pub const PACK_ALIGNMENT: u32 = 0xd05;
pub const UNPACK_ALIGNMENT: u32 = 0xcf5;
pub const NEAREST: u32 = 0x2600;

// Targets
pub const TEXTURE_1D: u32 = 0xde0;
pub const TEXTURE_2D: u32 = 0xde1;
pub const TEXTURE_RECTANGLE: u32 = 0x84f5;
pub const TEXTURE_1D_ARRAY: u32 = 0x8c18;
pub const TEXTURE_2D_ARRAY: u32 = 0x8c1a;
pub const TEXTURE_2D_MULTISAMPLE: u32 = 0x9100;
pub const TEXTURE_2D_MULTISAMPLE_ARRAY: u32 = 0x9102;

// The parts of a framebuffer
pub const COLOR_ATTACHMENT0: u32 = 0x8ce0;
pub const DEPTH_ATTACHMENT: u32 = 0x8d00;
pub const STENCIL_ATTACHMENT: u32 = 0x8d20;
pub const DEPTH_STENCIL_ATTACHMENT: u32 = 0x821a;
pub const COLOR_BUFFER_BIT: u32 = 0x4000;
pub const DEPTH_BUFFER_BIT: u32 = 0x100;
pub const STENCIL_BUFFER_BIT: u32 = 0x400;

// What can be asked about a texture
pub const TEXTURE_TARGET: u32 = 0x1006;
pub const TEXTURE_INTERNAL_FORMAT: u32 = 0x1003;
pub const TEXTURE_COMPRESSED: u32 = 0x86a1;
/// The size and the type of red, green, blue and alpha.
pub const TEXTURE_CHANNEL_SIZES: [u32; 4] = [0x805c, 0x805d, 0x805e, 0x805f];
pub const TEXTURE_CHANNEL_TYPES: [u32; 4] = [0x8c10, 0x8c11, 0x8c12, 0x8c13];
pub const TEXTURE_DEPTH_SIZE: u32 = 0x884a;
pub const TEXTURE_DEPTH_TYPE: u32 = 0x8c16;
pub const TEXTURE_STENCIL_SIZE: u32 = 0x88f1;

// Formats
pub const R11F_G11F_B10F: u32 = 0x8c3a;
pub const RGB9_E5: u32 = 0x8c3d;
pub const STENCIL_INDEX: u32 = 0x1901;
pub const DEPTH_COMPONENT: u32 = 0x1902;
pub const DEPTH_STENCIL: u32 = 0x84f9;
pub const RED: u32 = 0x1903;
pub const RG: u32 = 0x8227;
pub const RGB: u32 = 0x1907;
pub const RGBA8: u32 = 0x8058;
pub const RGBA: u32 = 0x1908;
pub const BGRA: u32 = 0x80e1;
pub const RED_INTEGER: u32 = 0x8d94;
pub const RG_INTEGER: u32 = 0x8228;
pub const RGBA_INTEGER: u32 = 0x8d99;

// Types
pub const BYTE: u32 = 0x1400;
pub const UNSIGNED_BYTE: u32 = 0x1401;
pub const SHORT: u32 = 0x1402;
pub const UNSIGNED_SHORT: u32 = 0x1403;
pub const INT: u32 = 0x1404;
pub const UNSIGNED_INT: u32 = 0x1405;
pub const FLOAT: u32 = 0x1406;
pub const HALF_FLOAT: u32 = 0x140b;
pub const UNSIGNED_INT_10F_11F_11F_REV: u32 = 0x8c3b;
pub const UNSIGNED_INT_5_9_9_9_REV: u32 = 0x8c3e;
pub const UNSIGNED_INT_24_8: u32 = 0x84fa;
pub const FLOAT_32_UNSIGNED_INT_24_8_REV: u32 = 0x8dad;
pub const SIGNED_NORMALIZED: u32 = 0x8f9c;

// Compute shaders and their buffers
pub const COMPUTE_SHADER: u32 = 0x91b9;
pub const LINK_STATUS: u32 = 0x8b82;
pub const SHADER_STORAGE_BUFFER: u32 = 0x90d2;
pub const ALL_BARRIER_BITS: u32 = 0xffff_ffff;
pub const MAP_READ_BIT: u32 = 0x1;
pub const DYNAMIC_STORAGE_BIT: u32 = 0x100;
pub const CLIENT_STORAGE_BIT: u32 = 0x200;

// Fences
pub const SYNC_GPU_COMMANDS_COMPLETE: u32 = 0x9117;
pub const SYNC_FLUSH_COMMANDS_BIT: u32 = 1;
pub const TIMEOUT_EXPIRED: u32 = 0x911b;

macro_rules! functions {
    ($($field:ident = $name:literal($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The functions, looked up in advance: a process that has crashed may be unable to.
        #[derive(Clone, Copy)]
        pub struct Functions {
            $(pub $field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Functions {
            pub fn load() -> Result<Self, LoadError> {
                // SAFETY: those are the functions' types.
                unsafe { Ok(Self { $($field: function($name)?,)* }) }
            }
        }
    };
}

impl Functions {
    /// Fails if a call has since this was last asked.
    ///
    /// # Safety
    ///
    /// The thread must have an OpenGL context.
    pub unsafe fn check_error(&self) -> Result<(), RenderError> {
        // SAFETY: the caller says that there is a context.
        match unsafe { (self.get_error)() } {
            NO_ERROR => Ok(()),
            error => Err(RenderError::Failed(format!("OpenGL reports error {error:#x}"))),
        }
    }

    /// One of the parameters of a texture's first level.
    ///
    /// # Safety
    ///
    /// The thread must have an OpenGL context, and the parameter must be one value.
    pub unsafe fn level_parameter(&self, texture: u32, parameter: u32) -> u32 {
        let mut value = 0;
        // SAFETY: the caller says so.
        unsafe { (self.get_level_parameter)(texture, 0, parameter, &mut value) };
        value
    }

    /// # Safety
    ///
    /// The thread must have an OpenGL context.
    pub unsafe fn target_of(&self, texture: u32) -> u32 {
        let mut target = 0;
        // SAFETY: the caller says that there is a context, and the parameter is one value.
        unsafe { (self.get_texture_parameter)(texture, TEXTURE_TARGET, &mut target) };
        target
    }
}

type Source = *const u8;
type Destination = *mut u8;

functions! {
    egl_bind_api = c"eglBindAPI"(u32) -> u32;
    egl_create_context = c"eglCreateContext"(Handle, Handle, Handle, *const i32) -> Handle;
    egl_current_context = c"eglGetCurrentContext"() -> Handle;
    egl_current_display = c"eglGetCurrentDisplay"() -> Handle;
    egl_make_current = c"eglMakeCurrent"(Handle, Handle, Handle, Handle) -> u32;

    client_wait_sync = c"glClientWaitSync"(*mut c_void, u32, u64) -> u32;
    fence_sync = c"glFenceSync"(u32, u32) -> *mut c_void;
    finish = c"glFinish"();
    get_error = c"glGetError"() -> u32;
    pixel_store = c"glPixelStorei"(u32, i32);

    attach = c"glNamedFramebufferTexture"(u32, u32, u32, u32);
    attach_layer = c"glNamedFramebufferTextureLayer"(u32, u32, u32, u32, u32);
    blit = c"glBlitNamedFramebuffer"(u32, u32, u32, u32, u32, u32, u32, u32, u32, u32, u32, u32);
    create_framebuffers = c"glCreateFramebuffers"(i32, *mut u32);
    create_textures = c"glCreateTextures"(u32, i32, *mut u32);
    delete_framebuffers = c"glDeleteFramebuffers"(i32, *const u32);
    delete_textures = c"glDeleteTextures"(i32, *const u32);
    set_storage_2d = c"glTextureStorage2D"(u32, u32, u32, u32, u32);
    set_storage_3d = c"glTextureStorage3D"(u32, u32, u32, u32, u32, u32);

    bind_buffers = c"glBindBuffersBase"(u32, u32, i32, *const u32);
    bind_texture_unit = c"glBindTextureUnit"(u32, u32);
    create_buffers = c"glCreateBuffers"(i32, *mut u32);
    create_program = c"glCreateShaderProgramv"(u32, i32, *const Source) -> u32;
    delete_buffers = c"glDeleteBuffers"(i32, *const u32);
    dispatch_compute = c"glDispatchCompute"(u32, u32, u32);
    get_program_parameter = c"glGetProgramiv"(u32, u32, &mut u32);
    memory_barrier = c"glMemoryBarrier"(u32);
    set_buffer_storage = c"glNamedBufferStorage"(u32, usize, Source, u32);
    set_uniform = c"glUniform4uiv"(i32, i32, *const u32);
    use_program = c"glUseProgram"(u32);

    get_buffer_data = c"glGetNamedBufferSubData"(u32, usize, usize, Destination);
    get_compressed_image = c"glGetCompressedTextureImage"(u32, u32, i32, Destination);
    get_image = c"glGetTextureImage"(u32, u32, u32, u32, i32, Destination);
    get_level_parameter = c"glGetTextureLevelParameteriv"(u32, u32, u32, &mut u32);
    get_texture_parameter = c"glGetTextureParameteriv"(u32, u32, &mut u32);

    set_buffer_data = c"glNamedBufferSubData"(u32, usize, usize, Source);
    set_compressed_image_2d = c"glCompressedTextureSubImage2D"(u32, u32, u32, u32, u32, u32, u32, i32, Source);
    set_compressed_image_3d = c"glCompressedTextureSubImage3D"(u32, u32, u32, u32, u32, u32, u32, u32, u32, i32, Source);
    set_image_1d = c"glTextureSubImage1D"(u32, u32, u32, u32, u32, u32, Source);
    set_image_2d = c"glTextureSubImage2D"(u32, u32, u32, u32, u32, u32, u32, u32, Source);
    set_image_3d = c"glTextureSubImage3D"(u32, u32, u32, u32, u32, u32, u32, u32, u32, u32, Source);
}
