//! Saving and loading the contents of a texture or a buffer, with OpenGL alone.
//!
//! A buffer is saved as its bytes. A texture is saved level after level, with no gaps, in the narrowest
//! format that holds each of its values. The driver says which that is.

use std::ops::Range;

use virtgpud_screen::Size;
use virtgpud_virgl::{CheckedTexture, Kind};

use super::gl::{self, Functions};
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

/// How a texture's pixels are saved.
#[derive(Clone, Copy)]
enum Encoding {
    Compressed { internal_format: u32 },
    Plain { format: u32, data_type: u32, pixel_bytes: usize },
}

/// A mipmap level, and its place among the saved bytes.
struct Level {
    number: u32,
    size: Size,
    layers: u32,
    place: Range<usize>,
}

impl Object {
    /// Writes the contents to the start of `room`, and returns their length.
    ///
    /// # Safety
    ///
    /// The thread must have an OpenGL context that shares the object, and has the default pixel storage.
    pub unsafe fn save(&self, gl: &Functions, room: &mut [u8]) -> Result<usize> {
        let too_large = || RenderError::failed("there is no room");
        // SAFETY: the caller says that there is a context, and each call is given the length of its room.
        unsafe {
            (gl.get_error)();
            if self.texture.kind() == Kind::Buffer {
                let room =
                    room.get_mut(..self.texture.size().width as usize).ok_or_else(too_large)?;
                (gl.get_buffer_data)(self.name, 0, room.len(), room.as_mut_ptr());
                return check_error(gl).map(|()| room.len());
            }
            let encoding = self.encoding(gl)?;
            (gl.pixel_store)(gl::PACK_ALIGNMENT, 1);
            let mut end = 0;
            for Level { number, place, .. } in self.levels(encoding) {
                end = place.end;
                let room = room.get_mut(place).ok_or_else(too_large)?;
                let length = i32::try_from(room.len()).map_err(|_| too_large())?;
                match encoding {
                    Encoding::Compressed { .. } => {
                        (gl.get_compressed_image)(self.name, number, length, room.as_mut_ptr())
                    }
                    Encoding::Plain { format, data_type, .. } => (gl.get_image)(
                        self.name,
                        number,
                        format,
                        data_type,
                        length,
                        room.as_mut_ptr(),
                    ),
                }
            }
            check_error(gl).map(|()| end)
        }
    }

    /// Fills the object with what [`Self::save`] has written in another process, which is not trusted.
    ///
    /// # Safety
    ///
    /// As for [`Self::save`].
    pub unsafe fn load(&self, gl: &Functions, contents: &[u8]) -> Result<()> {
        let check_length = |length| match contents.len() == length {
            true => Ok(()),
            false => Err(RenderError::failed("what was saved has another length")),
        };
        // SAFETY: the caller says that there is a context, and the lengths are checked.
        unsafe {
            (gl.get_error)();
            if self.texture.kind() == Kind::Buffer {
                check_length(self.texture.size().width as usize)?;
                (gl.set_buffer_data)(self.name, 0, contents.len(), contents.as_ptr());
                return check_error(gl);
            }
            let encoding = self.encoding(gl)?;
            let levels = self.levels(encoding);
            check_length(levels.last().map_or(0, |last| last.place.end))?;
            let mut target = 0;
            (gl.get_texture_parameter)(self.name, gl::TEXTURE_TARGET, &mut target);
            (gl.pixel_store)(gl::UNPACK_ALIGNMENT, 1);
            for level in levels {
                self.load_level(gl, target, encoding, &level, &contents[level.place.clone()]);
            }
            (gl.pixel_store)(gl::UNPACK_ALIGNMENT, DEFAULT_ALIGNMENT);
            check_error(gl)
        }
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
                Encoding::Plain { format, data_type, .. } if target == gl::TEXTURE_1D => {
                    (gl.set_image_1d)(name, number, 0, width, format, data_type, data)
                }
                Encoding::Plain { format, data_type, .. } if is_2d => {
                    (gl.set_image_2d)(name, number, 0, 0, width, rows, format, data_type, data)
                }
                Encoding::Plain { format, data_type, .. } => (gl.set_image_3d)(
                    name, number, 0, 0, 0, width, height, layers, format, data_type, data,
                ),
            }
        }
    }

    fn levels(&self, encoding: Encoding) -> Vec<Level> {
        let mut levels = Vec::new();
        let mut start = 0;
        for (number, (size, layers)) in (0..).zip(self.texture.levels()) {
            let length = match encoding {
                Encoding::Compressed { .. } => self.texture.box_bytes(size, layers) as usize,
                Encoding::Plain { pixel_bytes, .. } => size.area() * layers as usize * pixel_bytes,
            };
            levels.push(Level { number, size, layers, place: start..start + length });
            start += length;
        }
        levels
    }

    /// # Safety
    ///
    /// As for [`Self::save`].
    unsafe fn encoding(&self, gl: &Functions) -> Result<Encoding> {
        let ask = |parameter| {
            let mut value = 0;
            // SAFETY: the caller says that there is a context, and each of these parameters is one value.
            unsafe { (gl.get_level_parameter)(self.name, 0, parameter, &mut value) };
            value
        };
        let packed = |data_type| Ok(Encoding::Plain { format: gl::RGB, data_type, pixel_bytes: 4 });
        match ask(gl::TEXTURE_INTERNAL_FORMAT) {
            // Mesa rounds these when it converts them.
            gl::R11F_G11F_B10F => return packed(gl::UNSIGNED_INT_10F_11F_11F_REV),
            gl::RGB9_E5 => return packed(gl::UNSIGNED_INT_5_9_9_9_REV),
            internal_format if ask(gl::TEXTURE_COMPRESSED) != 0 => {
                return Ok(Encoding::Compressed { internal_format });
            }
            _ => {}
        }
        let sizes = gl::TEXTURE_CHANNEL_SIZES.map(ask);
        if let Some(last) = sizes.iter().rposition(|&bits| bits > 0) {
            let bits = sizes.into_iter().fold(0, u32::max);
            return Ok(colour_encoding(last + 1, bits, ask(gl::TEXTURE_CHANNEL_TYPES[last])));
        }
        let has_stencil = ask(gl::TEXTURE_STENCIL_SIZE) > 0;
        let is_float = ask(gl::TEXTURE_DEPTH_TYPE) == gl::FLOAT;
        let (format, data_type, pixel_bytes) = match (ask(gl::TEXTURE_DEPTH_SIZE), has_stencil) {
            (0, false) => {
                return Err(RenderError::failed("the driver does not describe its format"));
            }
            (0, true) => (gl::STENCIL_INDEX, gl::UNSIGNED_BYTE, 1),
            (_, true) if is_float => (gl::DEPTH_STENCIL, gl::FLOAT_32_UNSIGNED_INT_24_8_REV, 8),
            (_, true) => (gl::DEPTH_STENCIL, gl::UNSIGNED_INT_24_8, 4),
            (_, false) if is_float => (gl::DEPTH_COMPONENT, gl::FLOAT, 4),
            (..=16, false) => (gl::DEPTH_COMPONENT, gl::UNSIGNED_SHORT, 2),
            (_, false) => (gl::DEPTH_COMPONENT, gl::UNSIGNED_INT, 4),
        };
        Ok(Encoding::Plain { format, data_type, pixel_bytes })
    }
}

/// The encoding for the first `channels` of red, green, blue and alpha, of which the widest has `bits`.
fn colour_encoding(channels: usize, bits: u32, channel_type: u32) -> Encoding {
    let (channels, format, integer_format) = match channels {
        1 => (1, gl::RED, gl::RED_INTEGER),
        2 => (2, gl::RG, gl::RG_INTEGER),
        _ => (4, gl::RGBA, gl::RGBA_INTEGER),
    };
    let (data_type, channel_bytes) = match (channel_type, bits) {
        (gl::FLOAT, ..=16) => (gl::HALF_FLOAT, 2),
        (gl::FLOAT, _) => (gl::FLOAT, 4),
        (gl::INT | gl::SIGNED_NORMALIZED, ..=8) => (gl::BYTE, 1),
        (gl::INT | gl::SIGNED_NORMALIZED, ..=16) => (gl::SHORT, 2),
        (gl::INT | gl::SIGNED_NORMALIZED, _) => (gl::INT, 4),
        (_, ..=8) => (gl::UNSIGNED_BYTE, 1),
        (_, ..=16) => (gl::UNSIGNED_SHORT, 2),
        (_, _) => (gl::UNSIGNED_INT, 4),
    };
    let is_integer = matches!(channel_type, gl::INT | gl::UNSIGNED_INT);
    let format = if is_integer { integer_format } else { format };
    Encoding::Plain { format, data_type, pixel_bytes: channels * channel_bytes }
}

/// # Safety
///
/// The thread must have an OpenGL context.
unsafe fn check_error(gl: &Functions) -> Result<()> {
    // SAFETY: the caller says that there is a context.
    match unsafe { (gl.get_error)() } {
        gl::NO_ERROR => Ok(()),
        error => Err(RenderError::Failed(format!("OpenGL reports error {error:#x}"))),
    }
}
