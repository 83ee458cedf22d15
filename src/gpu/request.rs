//! Requests as they are on the wire (virtio 1.3, section 5.7.6), parsed into typed commands.

use super::reply::{Error, Result};
use crate::display::{Rect, Size};
use crate::limits::MAX_BACKING_ENTRIES;
use crate::render::{Direction, Texture, Transfer};
use crate::virtio::Extent;

pub const HEADER_BYTES: usize = 24;
pub const FLAG_FENCE: u32 = 1 << 0;
pub const FLAG_RING_INDEX: u32 = 1 << 1;

#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    pub kind: u32,
    pub flags: u32,
    pub fence: u64,
    pub context: u32,
    pub ring: u8,
}

#[derive(Debug)]
pub enum Command {
    GetDisplayInfo,
    GetEdid { scanout: u32 },
    GetCapsetInfo { index: u32 },
    GetCapset { id: u32, version: u32 },
    Create2d { resource: u32, format: u32, size: Size },
    Unref { resource: u32 },
    AttachBacking { resource: u32, extents: Vec<Extent> },
    DetachBacking { resource: u32 },
    Transfer2d { resource: u32, rect: Rect, offset: u64 },
    SetScanout { scanout: u32, resource: u32, rect: Rect },
    Flush { resource: u32, rect: Rect },
    Virgl(VirglCommand),
}

/// The commands that need the VIRGL feature. Their context is in the header.
#[derive(Debug)]
pub enum VirglCommand {
    CreateContext { name: String },
    DestroyContext,
    AttachResource { resource: u32 },
    DetachResource { resource: u32 },
    Create3d { resource: u32, texture: Texture },
    Transfer3d { resource: u32, direction: Direction, transfer: Transfer },
    Submit { stream: Vec<u32> },
}

#[derive(Debug)]
pub struct CursorCommand {
    pub scanout: u32,
    pub x: i32,
    pub y: i32,
    /// `None` only moves the cursor.
    pub shape: Option<NewShape>,
}

#[derive(Debug)]
pub struct NewShape {
    /// 0 hides the cursor.
    pub resource: u32,
    pub hot_x: u32,
    pub hot_y: u32,
}

/// The part of a request that is still to be parsed.
pub struct Body<'a>(&'a [u8]);

impl Header {
    pub fn parse(request: &[u8]) -> Result<(Self, Body<'_>)> {
        let mut body = Body(request);
        let (kind, flags, fence, context) = (body.u32()?, body.u32()?, body.u64()?, body.u32()?);
        let ring = body.take(4)?[0];
        Ok((Self { kind, flags, fence, context, ring }, body))
    }

    pub fn is_fenced(&self) -> bool {
        self.flags & FLAG_FENCE != 0
    }
}

impl Command {
    /// `virgl` says whether the driver accepted that feature.
    pub fn parse(kind: u32, mut body: Body, virgl: bool) -> Result<Self> {
        Ok(match kind {
            0x100 => Self::GetDisplayInfo,
            0x101 => {
                Self::Create2d { resource: body.u32()?, format: body.u32()?, size: body.size()? }
            }
            0x102 => Self::Unref { resource: body.padded_u32()? },
            0x103 => {
                Self::SetScanout { rect: body.rect()?, scanout: body.u32()?, resource: body.u32()? }
            }
            0x104 => Self::Flush { rect: body.rect()?, resource: body.padded_u32()? },
            0x105 => Self::Transfer2d {
                rect: body.rect()?,
                offset: body.u64()?,
                resource: body.padded_u32()?,
            },
            0x106 => Self::AttachBacking { resource: body.u32()?, extents: body.extents()? },
            0x107 => Self::DetachBacking { resource: body.padded_u32()? },
            // Real drivers send these three whether or not they accepted VIRGL and EDID.
            0x108 => Self::GetCapsetInfo { index: body.padded_u32()? },
            0x109 => Self::GetCapset { id: body.u32()?, version: body.u32()? },
            0x10a => Self::GetEdid { scanout: body.padded_u32()? },
            0x200..=0x207 if virgl => Self::Virgl(VirglCommand::parse(kind, body)?),
            0x10b..=0x10d | 0x200..=0x209 => {
                return Err(Error::Unspecified("its feature was not negotiated"));
            }
            _ => return Err(Error::Unspecified("it is not a command of the control queue")),
        })
    }
}

impl VirglCommand {
    fn parse(kind: u32, mut body: Body) -> Result<Self> {
        Ok(match kind {
            0x200 => Self::CreateContext { name: body.context_name()? },
            0x201 => Self::DestroyContext,
            0x202 => Self::AttachResource { resource: body.padded_u32()? },
            0x203 => Self::DetachResource { resource: body.padded_u32()? },
            0x204 => Self::Create3d {
                resource: body.u32()?,
                texture: Texture {
                    target: body.u32()?,
                    format: body.u32()?,
                    bind: body.u32()?,
                    size: body.size()?,
                    depth: body.u32()?,
                    array_size: body.u32()?,
                    last_level: body.u32()?,
                    samples: body.u32()?,
                    flags: body.padded_u32()?,
                },
            },
            0x205 | 0x206 => {
                let direction = if kind == 0x205 { Direction::ToHost } else { Direction::FromHost };
                let (x, y, z, size, depth) =
                    (body.u32()?, body.u32()?, body.u32()?, body.size()?, body.u32()?);
                let rect = Rect::new(x, y, size.width, size.height);
                let (offset, resource, level) = (body.u64()?, body.u32()?, body.u32()?);
                let (stride, layer_stride) = (body.u32()?, body.u32()?);
                let transfer = Transfer { rect, z, depth, level, offset, stride, layer_stride };
                Self::Transfer3d { resource, direction, transfer }
            }
            _ => {
                let length = body.padded_u32()? as usize;
                if !length.is_multiple_of(4) {
                    return Err(Error::Parameter("the command stream is not whole words"));
                }
                Self::Submit { stream: bytemuck::pod_collect_to_vec(body.take(length)?) }
            }
        })
    }
}

impl CursorCommand {
    pub fn parse(kind: u32, mut body: Body) -> Result<Self> {
        if !matches!(kind, 0x300 | 0x301) {
            return Err(Error::Unspecified("it is not a command of the cursor queue"));
        }
        let (scanout, x, y) =
            (body.u32()?, body.u32()?.cast_signed(), body.padded_u32()?.cast_signed());
        let shape =
            NewShape { resource: body.u32()?, hot_x: body.u32()?, hot_y: body.padded_u32()? };
        Ok(Self { scanout, x, y, shape: (kind == 0x300).then_some(shape) })
    }
}

const TOO_SHORT: Error = Error::Parameter("the request is shorter than its contents");

impl<'a> Body<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(TOO_SHORT)
    }

    fn u32(&mut self) -> Result<u32> {
        self.take(4).map(bytemuck::pod_read_unaligned)
    }

    fn u64(&mut self) -> Result<u64> {
        self.take(8).map(bytemuck::pod_read_unaligned)
    }

    fn padded_u32(&mut self) -> Result<u32> {
        self.u64().map(|word| word as u32)
    }

    fn size(&mut self) -> Result<Size> {
        Ok(Size::new(self.u32()?, self.u32()?))
    }

    fn rect(&mut self) -> Result<Rect> {
        Ok(Rect::new(self.u32()?, self.u32()?, self.u32()?, self.u32()?))
    }

    fn extents(&mut self) -> Result<Vec<Extent>> {
        let count = self.u32()? as usize;
        if count == 0 || count > MAX_BACKING_ENTRIES {
            return Err(Error::Parameter("the backing has no entries, or too many"));
        }
        let mut list = Body(self.take(count * 16)?);
        (0..count)
            .map(|_| Ok(Extent { address: list.u64()?, length: list.padded_u32()? }))
            .collect()
    }

    fn context_name(&mut self) -> Result<String> {
        let (length, context_init) = (self.u32()? as usize, self.u32()?);
        let name = self
            .take(64)?
            .get(..length)
            .ok_or(Error::Parameter("the name is longer than its field"))?;
        if context_init != 0 {
            return Err(Error::Parameter("CONTEXT_INIT was not negotiated"));
        }
        let printable =
            name.iter().take_while(|&&byte| byte != 0).filter(|byte| byte.is_ascii_graphic());
        Ok(printable.map(|&byte| char::from(byte)).collect())
    }
}
