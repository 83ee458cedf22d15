//! The arithmetic of resources: what they cost, and whether a transfer fits one.
//!
//! virglrenderer checks transfers too, but in 32 bits, and it disables the whole context for a
//! mistake. Format numbers are those of `enum virgl_formats`, which virtio's eight share.

use virtgpud_ipc::renderer::{Texture, Transfer};
use virtgpud_screen::{PixelFormat, Size};

use super::error::{Error, Result};
use super::spec::*;

const TARGET_BUFFER: u32 = 0;
const TARGET_2D: u32 = 2;
const TARGET_3D: u32 = 3;
const TARGET_RECT: u32 = 5;
const TARGET_LAST: u32 = 8;
const BIND_RENDER_TARGET: u32 = 1 << 1;
const MAX_LEVEL: u32 = 15;

/// The byte order of one of the eight formats of the 2D commands.
pub fn pixel_format(format: u32) -> Option<PixelFormat> {
    match format {
        FORMAT_B8G8R8A8 | FORMAT_B8G8R8X8 => Some(PixelFormat::Bgra),
        FORMAT_A8R8G8B8 | FORMAT_X8R8G8B8 => Some(PixelFormat::Argb),
        FORMAT_R8G8B8A8 | FORMAT_R8G8B8X8 => Some(PixelFormat::Rgba),
        FORMAT_X8B8G8R8 | FORMAT_A8B8G8R8 => Some(PixelFormat::Abgr),
        _ => None,
    }
}

/// The smallest piece of a format that has whole bytes: one pixel, unless it is compressed.
#[derive(Clone, Copy)]
pub struct Block {
    size: Size,
    bytes: u64,
}

fn block(format: u32) -> Option<Block> {
    const ASTC: [(u32, u32); 14] = [
        (4, 4),
        (5, 4),
        (5, 5),
        (6, 5),
        (6, 6),
        (8, 5),
        (8, 6),
        (8, 8),
        (10, 5),
        (10, 6),
        (10, 8),
        (10, 10),
        (12, 10),
        (12, 12),
    ];
    let ((width, height), bytes) = match format {
        // DXT1, RGTC1, LATC1, ETC1, and ETC2's RGB8, RGB8A1 and R11.
        105 | 106 | 109 | 110 | 113 | 114 | 143 | 144 | 226 | 269..=272 | 275 | 276 => ((4, 4), 8),
        // DXT3, DXT5, RGTC2, LATC2, BPTC, and ETC2's RGBA8 and RG11.
        107 | 108 | 111 | 112 | 115 | 116 | 145 | 146 | 255..=258 | 273 | 274 | 277 | 278 => {
            ((4, 4), 16)
        }
        // ASTC has each size once as linear, and then once as sRGB.
        279..=306 => (ASTC[(format as usize - 279) % ASTC.len()], 16),
        _ => ((1, 1), pixel_bytes(format)?),
    };
    Some(Block { size: Size::new(width, height), bytes })
}

#[rustfmt::skip]
fn pixel_bytes(format: u32) -> Option<u64> {
    // Families such as R16, R16G16, R16G16B16, R16G16B16A16 are numbered in a row.
    let family = |first: u32, channel_bytes: u64| u64::from((format - first) % 4 + 1) * channel_bytes;
    Some(match format {
        24..=27 => family(24, 8),
        28..=47 => family(28, 4),
        48..=63 => family(48, 2),
        64..=67 => family(64, 1),
        69..=72 => family(69, 1),
        74..=77 => family(74, 1),
        82..=85 => family(82, 1),
        87..=90 => family(87, 4),
        91..=94 => family(91, 2),
        177..=184 => family(177, 1),
        185..=192 => family(185, 2),
        193..=200 => family(193, 4),
        9..=11 | 23 | 95 | 130 | 139 | 147 | 148 | 150 | 201..=203 | 205..=207 | 312 => 1,
        5..=7 | 12 | 13 | 16 | 96 | 122 | 135 | 141 | 142 | 149 | 151 | 152 | 154..=156 | 158 | 204
        | 208..=211 | 213..=215 | 311 | 313 => 2,
        97 => 3,
        1..=4 | 8 | 17..=22 | 68 | 98..=104 | 121 | 123..=125 | 131 | 134 | 136 | 137 | 140 | 153 | 157
        | 159 | 160 | 162 | 172..=176 | 212 | 216..=219 | 221..=223 | 225 | 229..=233 | 253 | 308 => 4,
        126 | 138 | 161 | 220 | 224 | 234..=238 => 8,
        239..=241 => 16,
        _ => return None,
    })
}

impl Block {
    fn row_bytes(self, width: u32) -> u64 {
        u64::from(width.div_ceil(self.size.width)) * self.bytes
    }

    fn rows(self, height: u32) -> u64 {
        height.div_ceil(self.size.height).into()
    }
}

/// How a texture lies in memory.
pub trait TextureLayout {
    /// What a 2D resource is to the renderer.
    fn flat(format: u32, size: Size) -> Self;

    fn check(&self) -> Result<()>;

    /// The byte order, if this is a plain picture that a head or the cursor can show.
    fn picture_format(&self) -> Option<PixelFormat>;

    /// The bytes that the host needs for it.
    fn cost(&self) -> u64;

    /// A format that we do not know counts as the widest.
    fn box_bytes(&self, size: Size, layers: u32) -> u64;

    /// Checks that `transfer` lies within this resource and within a backing of `backing` bytes.
    fn check_transfer(&self, transfer: &Transfer, backing: u64) -> Result<()>;

    fn block(&self) -> Option<Block>;

    /// The size of a mipmap level, and its number of layers or slices.
    fn level(&self, level: u32) -> (Size, u32);
}

impl TextureLayout for Texture {
    fn flat(format: u32, size: Size) -> Self {
        let (target, bind, flags) = (TARGET_2D, BIND_RENDER_TARGET, RESOURCE_FLAG_Y_0_TOP);
        Self {
            target,
            format,
            bind,
            size,
            depth: 1,
            array_size: 1,
            last_level: 0,
            samples: 0,
            flags,
        }
    }

    fn check(&self) -> Result<()> {
        if self.target > TARGET_LAST || self.last_level > MAX_LEVEL {
            Err(Error::Parameter("the target or the number of levels is impossible"))
        } else if self.target != TARGET_BUFFER && self.size.rect().is_empty() {
            Err(Error::Parameter("the resource is empty"))
        } else {
            Ok(())
        }
    }

    fn picture_format(&self) -> Option<PixelFormat> {
        if !matches!(self.target, TARGET_2D | TARGET_RECT) || self.samples > 1 {
            return None;
        }
        // The sRGB variants hold the same bytes.
        pixel_format(match self.format {
            100 | 101 => FORMAT_B8G8R8A8,
            104 | 230 => FORMAT_R8G8B8A8,
            format => format,
        })
    }

    fn cost(&self) -> u64 {
        let levels = (0..=self.last_level).map(|level| self.level(level));
        let bytes =
            levels.map(|(size, layers)| self.box_bytes(size, layers)).fold(0, u64::saturating_add);
        bytes.saturating_mul(self.samples.max(1).into())
    }

    fn box_bytes(&self, size: Size, layers: u32) -> u64 {
        let block = self.block().unwrap_or(Block { size: Size::new(1, 1), bytes: 16 });
        block
            .row_bytes(size.width)
            .saturating_mul(block.rows(size.height))
            .saturating_mul(layers.into())
    }

    fn check_transfer(&self, transfer: &Transfer, backing: u64) -> Result<()> {
        const OUTSIDE: Error = Error::Parameter("the box is outside the resource");
        if transfer.level > self.last_level {
            return Err(OUTSIDE);
        }
        let (size, layers) = self.level(transfer.level);
        if !size.rect().contains(transfer.rect)
            || transfer.z.saturating_add(transfer.depth) > layers
        {
            return Err(OUTSIDE);
        }
        if transfer.rect.is_empty() || transfer.depth == 0 {
            return Ok(());
        }
        let length = match self.block() {
            Some(block) => transfer_length(block, size, transfer)?,
            None => 1,
        };
        if u128::from(transfer.offset) + length > backing.into() {
            return Err(Error::Parameter("the transfer runs past the end of the backing"));
        }
        Ok(())
    }

    fn block(&self) -> Option<Block> {
        if self.target == TARGET_BUFFER {
            Some(Block { size: Size::new(1, 1), bytes: 1 })
        } else {
            block(self.format)
        }
    }

    fn level(&self, level: u32) -> (Size, u32) {
        let shrink = |side: u32| (side >> level).max(1);
        let layers =
            if self.target == TARGET_3D { shrink(self.depth) } else { self.array_size.max(1) };
        (Size::new(shrink(self.size.width), shrink(self.size.height)), layers)
    }
}

/// The bytes from a transfer's first to its last.
fn transfer_length(block: Block, level: Size, transfer: &Transfer) -> Result<u128> {
    let or_natural = |given: u32, natural: u128| if given == 0 { natural } else { given.into() };
    let row = u128::from(block.row_bytes(transfer.rect.width));
    let rows = u128::from(block.rows(transfer.rect.height));
    let stride = or_natural(transfer.stride, block.row_bytes(level.width).into());
    let layer_stride =
        or_natural(transfer.layer_stride, stride * u128::from(block.rows(level.height)));
    if stride < row || layer_stride < stride * rows {
        return Err(Error::Parameter("a stride is smaller than the box"));
    }
    Ok(u128::from(transfer.depth - 1) * layer_stride + (rows - 1) * stride + row)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cost_counts_levels_layers_samples_and_blocks() {
        let plain = Texture::flat(1, Size::new(16, 8));
        assert_eq!(plain.cost(), 512);
        assert_eq!(Texture { last_level: 4, ..plain }.cost(), 512 + 128 + 32 + 8 + 4);
        assert_eq!(Texture { target: 7, array_size: 3, samples: 4, ..plain }.cost(), 512 * 12);
        assert_eq!(
            Texture { target: 3, depth: 4, last_level: 1, ..plain }.cost(),
            512 * 4 + 128 * 2
        );
        assert_eq!(Texture { format: 105, ..plain }.cost(), 64, "DXT1");
        assert_eq!(Texture { format: 94, ..plain }.cost(), 1024, "RGBA16F");
        assert_eq!(
            Texture { depth: !0, target: 3, size: Size::new(!0, !0), ..plain }.cost(),
            u64::MAX
        );
    }
}
