//! The arithmetic of textures: what they cost, and whether a transfer fits one.
//!
//! virglrenderer checks transfers too, but in 32 bits, and it disables the whole context for a
//! mistake.

use virtgpud_ipc::renderer::{Texture, Transfer};
use virtgpud_screen::{PixelFormat, Size};

use super::error::{Error, Result};
use super::format::{self, Block};
use super::spec::RESOURCE_FLAG_Y_0_TOP;

// Of `enum pipe_texture_target`, in virglrenderer's `p_defines.h`.
const PIPE_TEXTURE_2D: u32 = 2;
const PIPE_TEXTURE_3D: u32 = 3;
const PIPE_TEXTURE_RECT: u32 = 5;
const PIPE_MAX_TEXTURE_TYPES: u32 = 9;

const VIRGL_BIND_RENDER_TARGET: u32 = 1 << 1;
/// The last mipmap level of a texture that is 32768 pixels wide.
const MAX_LEVEL: u32 = 15;

/// A guest's description of a texture that has been checked, so that the arithmetic here holds.
#[derive(Clone, Copy)]
pub struct CheckedTexture(Texture);

impl CheckedTexture {
    pub fn new(texture: Texture) -> Result<Self> {
        if texture.target >= PIPE_MAX_TEXTURE_TYPES || texture.last_level > MAX_LEVEL {
            return Err(Error::Parameter("the target or the number of levels is impossible"));
        }
        if texture.target != Texture::PIPE_BUFFER && texture.size.rect().is_empty() {
            return Err(Error::Parameter("the resource is empty"));
        }
        Ok(Self(texture))
    }

    /// The texture that a 2D resource is to the renderer.
    pub fn new_2d(format: u32, size: Size) -> Result<Self> {
        Self::new(Texture {
            target: PIPE_TEXTURE_2D,
            format,
            bind: VIRGL_BIND_RENDER_TARGET,
            size,
            depth: 1,
            array_size: 1,
            last_level: 0,
            samples: 0,
            flags: RESOURCE_FLAG_Y_0_TOP,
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

    /// The byte order, if this is a plain picture that a head or the cursor can show.
    pub fn picture_format(&self) -> Option<PixelFormat> {
        if !matches!(self.0.target, PIPE_TEXTURE_2D | PIPE_TEXTURE_RECT) || self.0.samples > 1 {
            return None;
        }
        format::display_format(self.0.format)
    }

    /// The bytes that the host needs for all of its levels, layers and samples.
    pub fn cost(&self) -> u64 {
        let mut bytes: u64 = 0;
        for level in 0..=self.0.last_level {
            let (size, layers) = self.level(level);
            bytes = bytes.saturating_add(self.box_bytes(size, layers));
        }
        bytes.saturating_mul(self.0.samples.max(1).into())
    }

    /// The bytes in a box of this texture. A format that we do not know counts as the widest.
    pub fn box_bytes(&self, size: Size, layers: u32) -> u64 {
        let block = self.block().unwrap_or(Block::WIDEST);
        let layer_bytes = block.row_bytes(size.width).saturating_mul(block.rows(size.height));
        layer_bytes.saturating_mul(layers.into())
    }

    /// Checks that `transfer` lies within this texture, and within a backing of `backing_bytes`.
    pub fn check_transfer(&self, transfer: &Transfer, backing_bytes: u64) -> Result<()> {
        const OUTSIDE: Error = Error::Parameter("the box is outside the resource");
        if transfer.level > self.0.last_level {
            return Err(OUTSIDE);
        }
        let (size, layers) = self.level(transfer.level);
        let end_layer = transfer.z.saturating_add(transfer.depth);
        if !size.rect().contains(transfer.rect) || end_layer > layers {
            return Err(OUTSIDE);
        }
        if transfer.rect.is_empty() || transfer.depth == 0 {
            return Ok(());
        }
        let length = match self.block() {
            Some(block) => transfer_length(block, size, transfer)?,
            // In a format that we do not know, only the first byte can be checked.
            None => 1,
        };
        if u128::from(transfer.offset) + length > backing_bytes.into() {
            return Err(Error::Parameter("the transfer runs past the end of the backing"));
        }
        Ok(())
    }

    fn block(&self) -> Option<Block> {
        if self.0.target == Texture::PIPE_BUFFER {
            Some(Block::BYTE)
        } else {
            format::block(self.0.format)
        }
    }

    /// The size of a mipmap level, and its number of layers or slices.
    fn level(&self, level: u32) -> (Size, u32) {
        let Texture { target, size, depth, array_size, .. } = self.0;
        let shrink = |side: u32| (side >> level).max(1);
        let layers = if target == PIPE_TEXTURE_3D { shrink(depth) } else { array_size.max(1) };
        (Size::new(shrink(size.width), shrink(size.height)), layers)
    }
}

/// The number of bytes from a transfer's first to its last, in a mipmap level of size `level`.
/// The transfer must not be empty.
fn transfer_length(block: Block, level: Size, transfer: &Transfer) -> Result<u128> {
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
        return Err(Error::Parameter("a stride is smaller than the box"));
    }
    Ok(u128::from(transfer.depth - 1) * layer_stride + (rows - 1) * stride + row_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIPE_TEXTURE_2D_ARRAY: u32 = 7;

    #[test]
    fn cost_counts_levels_layers_samples_and_blocks() {
        let cost = |texture| CheckedTexture::new(texture).unwrap().cost();
        let plain = CheckedTexture::new_2d(format::B8G8R8A8_UNORM, Size::new(16, 8)).unwrap().0;
        let array = Texture { target: PIPE_TEXTURE_2D_ARRAY, ..plain };
        let volume = Texture { target: PIPE_TEXTURE_3D, ..plain };

        assert_eq!(cost(plain), 512);
        assert_eq!(cost(Texture { last_level: 4, ..plain }), 512 + 128 + 32 + 8 + 4);
        assert_eq!(cost(Texture { array_size: 3, samples: 4, ..array }), 512 * 12);
        assert_eq!(cost(Texture { depth: 4, last_level: 1, ..volume }), 512 * 4 + 128 * 2);
        assert_eq!(cost(Texture { format: format::DXT1_RGB, ..plain }), 64);
        assert_eq!(cost(Texture { format: format::R16G16B16A16_FLOAT, ..plain }), 1024);
        assert_eq!(cost(Texture { depth: !0, size: Size::new(!0, !0), ..volume }), u64::MAX);
    }
}
