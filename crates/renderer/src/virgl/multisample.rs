//! Reaching the pixels of a texture of several samples, which OpenGL can only blit from and to.

use virtgpud_screen::Size;

use super::contents::Object;
use super::encoding::Encoding;
use super::gl::{self, Functions};
use crate::error::Result;

/// A texture like a multisample one, but with one sample in each pixel. Dropping this deletes it.
pub struct SingleSampleCopy<'a> {
    gl: &'a Functions,
    original: Object,
    /// OpenGL's name for the copy, which is always an array.
    name: u32,
    is_original_an_array: bool,
    layers: u32,
    /// Where in a framebuffer such a texture goes.
    attachment: u32,
    /// The parts of the framebuffer that it is then.
    mask: u32,
}

impl<'a> SingleSampleCopy<'a> {
    /// Makes a copy that is still empty, if `original` has several samples.
    ///
    /// # Safety
    ///
    /// As for [`Object::save`], and for as long as the result lives.
    pub unsafe fn of(gl: &'a Functions, original: Object) -> Result<Option<Self>> {
        // SAFETY: the caller says that there is a context.
        let is_original_an_array = match unsafe { gl.target_of(original.name) } {
            gl::TEXTURE_2D_MULTISAMPLE => false,
            gl::TEXTURE_2D_MULTISAMPLE_ARRAY => true,
            _ => return Ok(None),
        };
        // SAFETY: the caller says that there is a context.
        let (attachment, mask) =
            place_in_framebuffer(unsafe { Encoding::of_texture(gl, original.name)? });
        let Some((Size { width, height }, layers)) = original.texture.levels().next() else {
            return Ok(None);
        };
        let mut name = 0;
        // SAFETY: the caller says that there is a context, and there is room for one name.
        unsafe {
            let format = gl.level_parameter(original.name, gl::TEXTURE_INTERNAL_FORMAT);
            (gl.create_textures)(gl::TEXTURE_2D_ARRAY, 1, &mut name);
            (gl.set_storage_3d)(name, 1, format, width, height, layers);
        }
        Ok(Some(Self { gl, original, name, is_original_an_array, layers, attachment, mask }))
    }

    pub fn object(&self) -> Object {
        Object { name: self.name, ..self.original }
    }

    /// Gives each pixel of the copy the mean of its samples. Of depth, stencil and integers, it gets one.
    pub fn read_original(&self) {
        self.blit(|[original, copy]| [original, copy]);
    }

    /// Gives each sample of the original its pixel of the copy.
    pub fn write_original(&self) {
        self.blit(|[original, copy]| [copy, original]);
    }

    /// `direction` gets the framebuffers of the original and the copy, and returns source and destination.
    fn blit(&self, direction: fn([u32; 2]) -> [u32; 2]) {
        let Self { gl, attachment, mask, .. } = *self;
        let Size { width, height } = self.original.texture.size();
        let mut framebuffers = [0; 2];
        // SAFETY: the maker of `self` says that there is a context, and there is room for two names.
        unsafe {
            (gl.create_framebuffers)(2, framebuffers.as_mut_ptr());
            let [original, copy] = framebuffers;
            let [from, to] = direction(framebuffers);
            for layer in 0..self.layers {
                if self.is_original_an_array {
                    (gl.attach_layer)(original, attachment, self.original.name, 0, layer);
                } else {
                    (gl.attach)(original, attachment, self.original.name, 0);
                }
                (gl.attach_layer)(copy, attachment, self.name, 0, layer);
                (gl.blit)(from, to, 0, 0, width, height, 0, 0, width, height, mask, gl::NEAREST);
            }
            (gl.delete_framebuffers)(2, framebuffers.as_ptr());
        }
    }
}

impl Drop for SingleSampleCopy<'_> {
    fn drop(&mut self) {
        // SAFETY: the maker of `self` says that there is a context.
        unsafe { (self.gl.delete_textures)(1, &self.name) }
    }
}

/// The attachment and the mask for a texture whose pixels have this encoding.
fn place_in_framebuffer(encoding: Encoding) -> (u32, u32) {
    let (depth, stencil) = (gl::DEPTH_BUFFER_BIT, gl::STENCIL_BUFFER_BIT);
    match encoding {
        Encoding::Plain { format: gl::DEPTH_COMPONENT, .. } => (gl::DEPTH_ATTACHMENT, depth),
        Encoding::Plain { format: gl::STENCIL_INDEX, .. } => (gl::STENCIL_ATTACHMENT, stencil),
        Encoding::Plain { format: gl::DEPTH_STENCIL, .. } => {
            (gl::DEPTH_STENCIL_ATTACHMENT, depth | stencil)
        }
        _ => (gl::COLOR_ATTACHMENT0, gl::COLOR_BUFFER_BIT),
    }
}
