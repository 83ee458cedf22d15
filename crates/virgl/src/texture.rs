//! The arithmetic of textures and buffers: what they cost, and whether a transfer fits one.
//!
//! virglrenderer checks transfers too, but in 32 bits, and it disables the whole context for a
//! mistake.

use virtgpud_ipc::renderer::{Texture, Transfer};
use virtgpud_screen::{PixelFormat, Rect, Size};

use crate::format::{self, Block};

// Of `enum pipe_texture_target`, in virglrenderer's `p_defines.h`.
const PIPE_TEXTURE_1D: u32 = 1;
const PIPE_TEXTURE_2D: u32 = 2;
const PIPE_TEXTURE_3D: u32 = 3;
const PIPE_TEXTURE_RECT: u32 = 5;
const PIPE_TEXTURE_1D_ARRAY: u32 = 6;
const PIPE_MAX_TEXTURE_TYPES: u32 = 9;

const VIRGL_BIND_RENDER_TARGET: u32 = 1 << 1;
const VIRGL_BIND_CUSTOM: u32 = 1 << 17;
const VIRGL_BIND_STAGING: u32 = 1 << 19;
const VIRGL_RESOURCE_Y_0_TOP: u32 = 1;
/// The last mipmap level of a texture that is 32768 pixels wide.
const MAX_LEVEL: u32 = 15;

/// llvmpipe pads a row to a cache line, and a picture to whole blocks of 4x4 pixels.
const ROW_ALIGNMENT_BYTES: u64 = 64;
const RASTER_BLOCK_SIDE: u32 = 4;
/// A driver gives a multisampled texture the next count of samples that it has. llvmpipe has only this.
const FEWEST_SAMPLES: u64 = 4;

/// What is wrong with a texture's description, or with a part of a texture.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TextureError {
    #[error("the target or the number of levels is impossible")]
    Shape,
    #[error("the resource is empty")]
    Empty,
    #[error("the box is outside the resource")]
    Outside,
    #[error("a stride is smaller than the box")]
    Stride,
    #[error("the transfer runs past the end of the backing")]
    PastBacking,
    #[error("the resource has several samples or an unknown format, and cannot be transferred")]
    NotTransferable,
}

/// What a resource is in virglrenderer, which takes each for whatever a command needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A texture of OpenGL's.
    Texture,
    /// A buffer of OpenGL's.
    Buffer,
    /// Plain memory for answers, such as a query's result. While it has a backing, it is that.
    Answer,
    /// Nothing but its backing, through which transfers go.
    Staging,
}

/// A guest's description of a texture that has been checked, so that the arithmetic here holds.
#[derive(Clone, Copy)]
pub struct CheckedTexture(Texture);

impl CheckedTexture {
    pub fn new(texture: Texture) -> Result<Self, TextureError> {
        if texture.target >= PIPE_MAX_TEXTURE_TYPES || texture.last_level > MAX_LEVEL {
            return Err(TextureError::Shape);
        }
        if texture.target != Texture::PIPE_BUFFER && texture.size.rect().is_empty() {
            return Err(TextureError::Empty);
        }
        Ok(Self(texture))
    }

    /// The texture that a 2D resource is to the renderer.
    pub fn new_2d(format: u32, size: Size) -> Result<Self, TextureError> {
        Self::flat(format, VIRGL_BIND_RENDER_TARGET, size, VIRGL_RESOURCE_Y_0_TOP)
    }

    /// A texture of one level and one layer.
    pub(crate) fn flat(
        format: u32,
        bind: u32,
        size: Size,
        flags: u32,
    ) -> Result<Self, TextureError> {
        Self::new(Texture {
            target: PIPE_TEXTURE_2D,
            format,
            bind,
            size,
            depth: 1,
            array_size: 1,
            last_level: 0,
            samples: 0,
            flags,
        })
    }

    /// The description, for the renderer.
    pub fn description(&self) -> Texture {
        self.0
    }

    pub fn size(&self) -> Size {
        self.0.size
    }

    pub fn format(&self) -> u32 {
        self.0.format
    }

    pub fn kind(&self) -> Kind {
        match (self.0.target, self.0.bind) {
            (Texture::PIPE_BUFFER, VIRGL_BIND_CUSTOM) => Kind::Answer,
            (Texture::PIPE_BUFFER, VIRGL_BIND_STAGING) => Kind::Staging,
            (Texture::PIPE_BUFFER, _) => Kind::Buffer,
            _ => Kind::Texture,
        }
    }

    /// The samples of each pixel, which is at least one.
    pub fn samples(&self) -> u32 {
        self.0.samples.max(1)
    }

    /// Whether OpenGL has its top row last.
    pub fn is_upside_down(&self) -> bool {
        self.0.flags & VIRGL_RESOURCE_Y_0_TOP != 0
    }

    /// The byte order, if this is a plain picture that a head or the cursor can show.
    pub fn picture_format(&self) -> Option<PixelFormat> {
        if !matches!(self.0.target, PIPE_TEXTURE_2D | PIPE_TEXTURE_RECT) || self.samples() > 1 {
            return None;
        }
        format::display_format(self.0.format)
    }

    /// The bytes that a driver takes for all of its levels, layers and samples. Padding can make that
    /// many times [`Self::packed_bytes`].
    pub fn cost(&self) -> u64 {
        if self.kind() != Kind::Texture {
            return self.0.size.width.into();
        }
        let block = self.block().unwrap_or(Block::WIDEST);
        let pad = |side: u32| side.checked_next_multiple_of(RASTER_BLOCK_SIDE).unwrap_or(side);
        let is_line = matches!(self.0.target, PIPE_TEXTURE_1D | PIPE_TEXTURE_1D_ARRAY);
        let bytes = self.sum_over_levels(|size| {
            let row_bytes = block.row_bytes(pad(size.width)).next_multiple_of(ROW_ALIGNMENT_BYTES);
            let rows = block.rows(if is_line { size.height } else { pad(size.height) });
            row_bytes.saturating_mul(rows)
        });
        match u64::from(self.samples()) {
            1 => bytes,
            samples => bytes.saturating_mul(samples.next_power_of_two().max(FEWEST_SAMPLES)),
        }
    }

    /// The bytes of one sample of all of its levels and layers, with no gaps.
    pub fn packed_bytes(&self) -> u64 {
        self.sum_over_levels(|size| self.box_bytes(size, 1))
    }

    fn sum_over_levels(&self, layer_bytes: impl Fn(Size) -> u64) -> u64 {
        let level_bytes = |(size, layers)| layer_bytes(size).saturating_mul(u64::from(layers));
        self.levels().map(level_bytes).fold(0, u64::saturating_add)
    }

    /// The bytes in a box of this texture. A format that we do not know counts as the widest.
    pub fn box_bytes(&self, size: Size, layers: u32) -> u64 {
        let block = self.block().unwrap_or(Block::WIDEST);
        let layer_bytes = block.row_bytes(size.width).saturating_mul(block.rows(size.height));
        layer_bytes.saturating_mul(layers.into())
    }

    /// Checks that `depth` layers from `z` on lie within a mipmap level, and returns the level's size.
    pub fn check_layers(&self, level: u32, z: u32, depth: u32) -> Result<Size, TextureError> {
        match self.levels().nth(level as usize) {
            Some((size, layers)) if z.saturating_add(depth) <= layers => Ok(size),
            _ => Err(TextureError::Outside),
        }
    }

    /// Checks that a box lies within a mipmap level, and returns the level's size.
    pub fn check_box(
        &self,
        level: u32,
        rect: Rect,
        z: u32,
        depth: u32,
    ) -> Result<Size, TextureError> {
        let size = self.check_layers(level, z, depth)?;
        if size.rect().contains(rect) { Ok(size) } else { Err(TextureError::Outside) }
    }

    /// Checks that `transfer` lies within this texture, and within a backing of `backing_bytes`.
    /// Returns the bytes from one of its layers to the next.
    pub fn check_transfer(
        &self,
        transfer: &Transfer,
        backing_bytes: u64,
    ) -> Result<u64, TextureError> {
        let level = self.check_box(transfer.level, transfer.rect, transfer.z, transfer.depth)?;
        if transfer.rect.is_empty() || transfer.depth == 0 {
            return Ok(0);
        }
        let block = self.block().filter(|_| self.samples() == 1);
        let block = block.ok_or(TextureError::NotTransferable)?;
        let row_bytes = u128::from(block.row_bytes(transfer.rect.width));
        let rows = u128::from(block.rows(transfer.rect.height));
        let stride = match transfer.stride {
            0 => u128::from(block.row_bytes(level.width)),
            given => u128::from(given),
        };
        let layer_stride = match transfer.layer_stride {
            0 => stride * u128::from(block.rows(level.height)),
            given => u128::from(given),
        };
        if stride < row_bytes || layer_stride < stride * rows {
            return Err(TextureError::Stride);
        }
        let last_row = u128::from(transfer.depth - 1) * layer_stride + (rows - 1) * stride;
        if u128::from(transfer.offset) + last_row + row_bytes > backing_bytes.into() {
            return Err(TextureError::PastBacking);
        }
        u64::try_from(layer_stride).map_err(|_| TextureError::PastBacking)
    }

    /// The block of its format, if we know that.
    pub fn block(&self) -> Option<Block> {
        if self.kind() == Kind::Texture { format::block(self.0.format) } else { Some(Block::BYTE) }
    }

    /// The size of each mipmap level, and its number of layers or slices.
    pub fn levels(&self) -> impl Iterator<Item = (Size, u32)> + use<> {
        let Texture { target, size, depth, array_size, last_level, .. } = self.0;
        (0..=last_level).map(move |level| {
            let shrink = |side: u32| (side >> level).max(1);
            let shrunk = Size::new(shrink(size.width), shrink(size.height));
            match target {
                Texture::PIPE_BUFFER => (Size::new(size.width, 1), 1),
                PIPE_TEXTURE_3D => (shrunk, shrink(depth)),
                _ => (shrunk, array_size.max(1)),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIPE_TEXTURE_2D_ARRAY: u32 = 7;

    fn plain() -> Texture {
        CheckedTexture::new_2d(format::B8G8R8A8_UNORM, Size::new(16, 8)).unwrap().0
    }

    #[test]
    fn the_packed_size_counts_levels_layers_and_blocks() {
        let bytes = |texture| CheckedTexture::new(texture).unwrap().packed_bytes();
        let array = Texture { target: PIPE_TEXTURE_2D_ARRAY, ..plain() };
        let volume = Texture { target: PIPE_TEXTURE_3D, ..plain() };

        assert_eq!(bytes(plain()), 512);
        assert_eq!(bytes(Texture { last_level: 4, ..plain() }), 512 + 128 + 32 + 8 + 4);
        assert_eq!(bytes(Texture { array_size: 3, samples: 4, ..array }), 512 * 3);
        assert_eq!(bytes(Texture { depth: 4, last_level: 1, ..volume }), 512 * 4 + 128 * 2);
        assert_eq!(bytes(Texture { format: format::DXT1_RGB, ..plain() }), 64);
        assert_eq!(bytes(Texture { format: format::R16G16B16A16_FLOAT, ..plain() }), 1024);
    }

    #[test]
    fn the_cost_counts_padding_and_samples() {
        let cost = |texture| CheckedTexture::new(texture).unwrap().cost();
        let array = Texture { target: PIPE_TEXTURE_2D_ARRAY, ..plain() };
        let volume = Texture { target: PIPE_TEXTURE_3D, ..plain() };

        assert_eq!(cost(plain()), 512);
        assert_eq!(cost(Texture { size: Size::new(1, 16384), array_size: 2048, ..array }), 2 << 30);
        assert_eq!(cost(Texture { size: Size::new(16, 1), ..plain() }), 64 * 4);
        assert_eq!(cost(Texture { samples: 2, ..plain() }), 512 * 4);
        assert_eq!(cost(Texture::buffer(format::R8_UNORM, 0, 5)), 5);
        assert_eq!(cost(Texture { depth: !0, size: Size::new(!0, !0), ..volume }), u64::MAX);
    }
}
