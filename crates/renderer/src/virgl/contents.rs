//! Saving and loading the contents of a texture or a buffer, with OpenGL alone.
//!
//! A buffer is saved as its bytes. A texture is saved as its [`Encoding`], and then level after level, with
//! no gaps. Of several samples, each pixel keeps one.

use std::ops::Range;

use virtgpud_screen::Size;
use virtgpud_virgl::{CheckedTexture, Kind};

use super::encoding::{Encoding, Header, pixel_bytes};
use super::gl::{self, Functions};
use super::multisample::SingleSampleCopy;
use crate::error::{RenderError, Result};

/// The alignment of rows that virglrenderer expects to find.
const DEFAULT_ALIGNMENT: i32 = 4;

/// The texture or buffer behind a resource.
#[derive(Clone, Copy)]
pub struct Object {
    /// OpenGL's name for it.
    pub name: u32,
    pub texture: CheckedTexture,
}

/// A mipmap level, and its place among the saved pixels.
struct Level {
    number: u32,
    size: Size,
    layers: u32,
    place: Range<usize>,
}

fn no_room() -> RenderError {
    RenderError::failed("there is no room")
}

fn misfit() -> RenderError {
    RenderError::failed("what was saved does not fit it")
}

impl Object {
    /// Writes the contents to the start of `room`, and returns their length.
    ///
    /// # Safety
    ///
    /// The thread must have an OpenGL context that shares the object. Its pixel storage, and all that
    /// changes a blit, must be at their defaults.
    pub unsafe fn save(&self, gl: &Functions, room: &mut [u8]) -> Result<usize> {
        // SAFETY: the caller says that there is a context, and the buffer's call is given its room's length.
        unsafe {
            (gl.get_error)();
            let length = if self.texture.kind() == Kind::Buffer {
                let room =
                    room.get_mut(..self.texture.size().width as usize).ok_or_else(no_room)?;
                (gl.get_buffer_data)(self.name, 0, room.len(), room.as_mut_ptr());
                room.len()
            } else if let Some(copy) = SingleSampleCopy::of(gl, *self)? {
                copy.read_original();
                copy.object().save_texture(gl, room)?
            } else {
                self.save_texture(gl, room)?
            };
            gl.check_error().map(|()| length)
        }
    }

    /// Fills the object with what [`Self::save`] has written in another process, which is not trusted.
    ///
    /// # Safety
    ///
    /// As for [`Self::save`].
    pub unsafe fn load(&self, gl: &Functions, contents: &[u8]) -> Result<()> {
        // SAFETY: the caller says that there is a context, and the buffer's length is checked.
        unsafe {
            (gl.get_error)();
            if self.texture.kind() == Kind::Buffer {
                if contents.len() != self.texture.size().width as usize {
                    return Err(misfit());
                }
                (gl.set_buffer_data)(self.name, 0, contents.len(), contents.as_ptr());
            } else if let Some(copy) = SingleSampleCopy::of(gl, *self)? {
                copy.object().load_texture(gl, contents)?;
                copy.write_original();
            } else {
                self.load_texture(gl, contents)?;
            }
            gl.check_error()
        }
    }

    /// # Safety
    ///
    /// As for [`Self::save`].
    unsafe fn save_texture(&self, gl: &Functions, room: &mut [u8]) -> Result<usize> {
        // SAFETY: the caller says that there is a context.
        let encoding = unsafe { Encoding::of_texture(gl, self.name)? };
        let (levels, length) = self.levels(encoding)?;
        let (header, room) = room.split_first_chunk_mut().ok_or_else(no_room)?;
        *header = encoding.header();
        if length > room.len() || i32::try_from(length).is_err() {
            return Err(no_room());
        }
        // SAFETY: the caller says that there is a context, and each call is given the length of its room.
        unsafe {
            (gl.pixel_store)(gl::PACK_ALIGNMENT, 1);
            for Level { number, place, .. } in levels {
                let (length, data) = (place.len() as i32, room[place].as_mut_ptr());
                match encoding {
                    Encoding::Compressed { .. } => {
                        (gl.get_compressed_image)(self.name, number, length, data)
                    }
                    Encoding::Plain { format, data_type } => {
                        (gl.get_image)(self.name, number, format, data_type, length, data)
                    }
                }
            }
            (gl.pixel_store)(gl::PACK_ALIGNMENT, DEFAULT_ALIGNMENT);
        }
        Ok(size_of::<Header>() + length)
    }

    /// # Safety
    ///
    /// As for [`Self::save`].
    unsafe fn load_texture(&self, gl: &Functions, contents: &[u8]) -> Result<()> {
        let (&header, pixels) = contents.split_first_chunk().ok_or_else(misfit)?;
        let encoding = Encoding::from_header(header);
        let (levels, length) = self.levels(encoding)?;
        if pixels.len() != length {
            return Err(misfit());
        }
        // SAFETY: the caller says that there is a context, and the length is checked.
        unsafe {
            let target = gl.target_of(self.name);
            (gl.pixel_store)(gl::UNPACK_ALIGNMENT, 1);
            for level in levels {
                self.load_level(gl, target, encoding, &level, &pixels[level.place.clone()]);
            }
            (gl.pixel_store)(gl::UNPACK_ALIGNMENT, DEFAULT_ALIGNMENT);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Self::save`], but rows must be read without padding. `pixels` must fill the level.
    unsafe fn load_level(
        &self,
        gl: &Functions,
        target: u32,
        encoding: Encoding,
        level: &Level,
        pixels: &[u8],
    ) {
        let &Level { number, size: Size { width, height }, layers, .. } = level;
        let rows = if target == gl::TEXTURE_1D_ARRAY { layers } else { height };
        let is_2d = matches!(target, gl::TEXTURE_2D | gl::TEXTURE_RECTANGLE | gl::TEXTURE_1D_ARRAY);
        let (name, length, data) = (self.name, pixels.len() as i32, pixels.as_ptr());
        // SAFETY: no call reads more than the level's pixels, which the caller says are there.
        unsafe {
            match encoding {
                Encoding::Compressed { internal_format: format } if is_2d => (gl
                    .set_compressed_image_2d)(
                    name, number, 0, 0, width, rows, format, length, data,
                ),
                Encoding::Compressed { internal_format: format } => (gl.set_compressed_image_3d)(
                    name, number, 0, 0, 0, width, height, layers, format, length, data,
                ),
                Encoding::Plain { format, data_type } if target == gl::TEXTURE_1D => {
                    (gl.set_image_1d)(name, number, 0, width, format, data_type, data)
                }
                Encoding::Plain { format, data_type } if is_2d => {
                    (gl.set_image_2d)(name, number, 0, 0, width, rows, format, data_type, data)
                }
                Encoding::Plain { format, data_type } => (gl.set_image_3d)(
                    name, number, 0, 0, 0, width, height, layers, format, data_type, data,
                ),
            }
        }
    }

    /// The texture's levels, and the bytes of all together.
    fn levels(&self, encoding: Encoding) -> Result<(Vec<Level>, usize)> {
        let mut levels = Vec::new();
        let mut start = 0;
        for (number, (size, layers)) in (0..).zip(self.texture.levels()) {
            let length = match encoding {
                Encoding::Compressed { .. } => self.texture.box_bytes(size, layers) as usize,
                Encoding::Plain { format, data_type } => {
                    let pixel_bytes = pixel_bytes(format, data_type).ok_or_else(misfit)?;
                    size.area() * layers as usize * pixel_bytes
                }
            };
            levels.push(Level { number, size, layers, place: start..start + length });
            start += length;
        }
        Ok((levels, start))
    }
}
