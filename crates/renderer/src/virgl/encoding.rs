//! How the pixels of a saved texture are written down.
//!
//! The driver that saves a texture chooses the narrowest encoding that holds each of its values. Another
//! driver may store the same texture differently, so the encoding is saved too, and that driver converts.

use virtgpud_ipc::renderer::SavedContents;

use super::gl::{self, Functions};
use crate::error::{RenderError, Result};

/// An [`Encoding`], as it stands before the pixels: two of OpenGL's constants.
pub type Header = [u8; SavedContents::HEADER_BYTES as usize];
/// What a header has for the type of compressed data.
const NO_TYPE: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Compressed { internal_format: u32 },
    Plain { format: u32, data_type: u32 },
}

impl Encoding {
    /// # Safety
    ///
    /// The thread must have an OpenGL context.
    pub unsafe fn of_texture(gl: &Functions, texture: u32) -> Result<Self> {
        // SAFETY: the caller says that there is a context, and each of these parameters is one value.
        let ask = |parameter| unsafe { gl.level_parameter(texture, parameter) };
        let packed = |data_type| Ok(Self::Plain { format: gl::RGB, data_type });
        match ask(gl::TEXTURE_INTERNAL_FORMAT) {
            // Mesa rounds these when it converts them.
            gl::R11F_G11F_B10F => return packed(gl::UNSIGNED_INT_10F_11F_11F_REV),
            gl::RGB9_E5 => return packed(gl::UNSIGNED_INT_5_9_9_9_REV),
            internal_format if ask(gl::TEXTURE_COMPRESSED) != 0 => {
                return Ok(Self::Compressed { internal_format });
            }
            _ => {}
        }
        let sizes = gl::TEXTURE_CHANNEL_SIZES.map(ask);
        if let Some(last) = sizes.iter().rposition(|&bits| bits > 0) {
            let bits = sizes.into_iter().fold(0, u32::max);
            return Ok(Self::of_colour(last + 1, bits, ask(gl::TEXTURE_CHANNEL_TYPES[last])));
        }
        let has_stencil = ask(gl::TEXTURE_STENCIL_SIZE) > 0;
        let is_float = ask(gl::TEXTURE_DEPTH_TYPE) == gl::FLOAT;
        let (format, data_type) = match (ask(gl::TEXTURE_DEPTH_SIZE), has_stencil) {
            (0, false) => {
                return Err(RenderError::failed("the driver does not describe its format"));
            }
            (0, true) => (gl::STENCIL_INDEX, gl::UNSIGNED_BYTE),
            (_, true) if is_float => (gl::DEPTH_STENCIL, gl::FLOAT_32_UNSIGNED_INT_24_8_REV),
            (_, true) => (gl::DEPTH_STENCIL, gl::UNSIGNED_INT_24_8),
            (_, false) if is_float => (gl::DEPTH_COMPONENT, gl::FLOAT),
            (..=16, false) => (gl::DEPTH_COMPONENT, gl::UNSIGNED_SHORT),
            (_, false) => (gl::DEPTH_COMPONENT, gl::UNSIGNED_INT),
        };
        Ok(Self::Plain { format, data_type })
    }

    /// The encoding for the first `channels` of red, green, blue and alpha, of which the widest has `bits`.
    fn of_colour(channels: usize, bits: u32, channel_type: u32) -> Self {
        let (format, integer_format) = match channels {
            1 => (gl::RED, gl::RED_INTEGER),
            2 => (gl::RG, gl::RG_INTEGER),
            _ => (gl::RGBA, gl::RGBA_INTEGER),
        };
        let data_type = match (channel_type, bits) {
            (gl::FLOAT, ..=16) => gl::HALF_FLOAT,
            (gl::FLOAT, _) => gl::FLOAT,
            (gl::INT | gl::SIGNED_NORMALIZED, ..=8) => gl::BYTE,
            (gl::INT | gl::SIGNED_NORMALIZED, ..=16) => gl::SHORT,
            (gl::INT | gl::SIGNED_NORMALIZED, _) => gl::INT,
            (_, ..=8) => gl::UNSIGNED_BYTE,
            (_, ..=16) => gl::UNSIGNED_SHORT,
            (_, _) => gl::UNSIGNED_INT,
        };
        let is_integer = matches!(channel_type, gl::INT | gl::UNSIGNED_INT);
        Self::Plain { format: if is_integer { integer_format } else { format }, data_type }
    }

    pub fn header(self) -> Header {
        bytemuck::cast(match self {
            Self::Compressed { internal_format } => [internal_format.to_le(), NO_TYPE],
            Self::Plain { format, data_type } => [format, data_type].map(u32::to_le),
        })
    }

    pub fn from_header(header: Header) -> Self {
        match bytemuck::cast::<_, [u32; 2]>(header).map(u32::from_le) {
            [internal_format, NO_TYPE] => Self::Compressed { internal_format },
            [format, data_type] => Self::Plain { format, data_type },
        }
    }
}

/// The bytes that OpenGL reads for each pixel, if [`Encoding::of_texture`] can give these two constants.
pub fn pixel_bytes(format: u32, data_type: u32) -> Option<usize> {
    let channels = match (format, data_type) {
        (gl::RGB, gl::UNSIGNED_INT_10F_11F_11F_REV | gl::UNSIGNED_INT_5_9_9_9_REV) => {
            return Some(4);
        }
        (gl::DEPTH_STENCIL, gl::UNSIGNED_INT_24_8) => return Some(4),
        (gl::DEPTH_STENCIL, gl::FLOAT_32_UNSIGNED_INT_24_8_REV) => return Some(8),
        (gl::RED | gl::RED_INTEGER | gl::DEPTH_COMPONENT | gl::STENCIL_INDEX, _) => 1,
        (gl::RG | gl::RG_INTEGER, _) => 2,
        (gl::RGBA | gl::RGBA_INTEGER, _) => 4,
        _ => return None,
    };
    let channel_bytes = match data_type {
        gl::BYTE | gl::UNSIGNED_BYTE => 1,
        gl::SHORT | gl::UNSIGNED_SHORT | gl::HALF_FLOAT => 2,
        gl::INT | gl::UNSIGNED_INT | gl::FLOAT => 4,
        _ => return None,
    };
    Some(channels * channel_bytes)
}
