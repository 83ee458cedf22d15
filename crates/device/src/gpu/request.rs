//! Requests as they are on the wire (virtio 1.3, section 5.7.6), parsed into typed commands.

use virtgpud_ipc::renderer::{Direction, HostBlob, Texture, Timeline, Transfer};
use virtgpud_memory::Extent;
use virtgpud_screen::{Rect, Size};
use virtgpud_virgl::format::pixel_format;

use super::error::{Error, Result};
use super::layout::Layout;
use super::spec::*;
use crate::limits::{MAX_BACKING_ENTRIES, MAX_RINGS};

/// `struct virtio_gpu_ctrl_hdr`, with which every request begins.
#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    /// The command, one of `CMD_*`.
    pub kind: u32,
    pub flags: u32,
    pub fence: u64,
    pub context: u32,
    pub ring: u8,
}

/// A command of the control queue. Its ids and ranges have not been checked yet.
#[derive(Debug)]
pub enum Command {
    GetDisplayInfo,
    GetEdid {
        scanout: u32,
    },
    GetCapsetInfo {
        index: u32,
    },
    GetCapset {
        id: u32,
        version: u32,
    },
    Create2d {
        resource: u32,
        format: u32,
        size: Size,
    },
    Unref {
        resource: u32,
    },
    AttachBacking {
        resource: u32,
        extents: Vec<Extent>,
    },
    DetachBacking {
        resource: u32,
    },
    Transfer2d {
        resource: u32,
        rect: Rect,
        offset: u64,
    },
    /// SET_SCANOUT, or with a layout SET_SCANOUT_BLOB. Resource 0 turns the head off.
    SetScanout {
        scanout: u32,
        resource: u32,
        rect: Rect,
        layout: Option<Layout>,
    },
    Flush {
        resource: u32,
        rect: Rect,
    },
    CreateGuestBlob {
        resource: u32,
        size: u64,
        extents: Vec<Extent>,
    },
    MapBlob {
        resource: u32,
        offset: u64,
    },
    UnmapBlob {
        resource: u32,
    },
    Virgl(VirglCommand),
}

/// The commands that need the VIRGL feature. Their context is in the header.
#[derive(Debug)]
pub enum VirglCommand {
    CreateContext { capset: u32, name: String },
    DestroyContext,
    AttachResource { resource: u32 },
    DetachResource { resource: u32 },
    Create3d { resource: u32, texture: Texture },
    CreateHostBlob { resource: u32, blob: HostBlob },
    Transfer3d { resource: u32, direction: Direction, transfer: Transfer },
    Submit { stream: Vec<u32> },
}

/// A command of the cursor queue.
#[derive(Debug)]
pub struct CursorCommand {
    pub scanout: u32,
    pub x: i32,
    pub y: i32,
    /// `None` only moves the cursor.
    pub shape: Option<NewShape>,
}

/// The resource that has the picture of a cursor, and the hotspot in it.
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
    /// Splits a request into its header and the rest.
    pub fn parse(request: &[u8]) -> Result<(Self, Body<'_>)> {
        let mut body = Body(request);
        let header = Self {
            kind: body.u32()?,
            flags: body.u32()?,
            fence: body.u64()?,
            context: body.u32()?,
            ring: body.padded_u8()?,
        };
        Ok((header, body))
    }

    pub fn is_fenced(&self) -> bool {
        self.flags & FLAG_FENCE != 0
    }

    /// The timeline of the command's fence, if it has one.
    pub fn timeline(&self) -> Option<Timeline> {
        if !self.is_fenced() {
            None
        } else if self.flags & FLAG_INFO_RING_IDX != 0 && self.ring < MAX_RINGS {
            Some(Timeline::Ring { context: self.context, ring: self.ring })
        } else {
            Some(Timeline::Global)
        }
    }
}

impl Command {
    /// Parses the body of a command. `features` are those that the driver has accepted. Fields are read in
    /// the order in which they are written here, which is that of the wire.
    pub fn parse(kind: u32, mut body: Body, features: u64) -> Result<Self> {
        let has_virgl = features & FEATURE_VIRGL != 0;
        let has_blob = features & FEATURE_BLOB != 0;
        Ok(match kind {
            CMD_GET_DISPLAY_INFO => Self::GetDisplayInfo,
            CMD_RESOURCE_CREATE_2D => {
                Self::Create2d { resource: body.u32()?, format: body.u32()?, size: body.size()? }
            }
            CMD_RESOURCE_UNREF => Self::Unref { resource: body.padded_u32()? },
            CMD_SET_SCANOUT => Self::SetScanout {
                rect: body.rect()?,
                scanout: body.u32()?,
                resource: body.u32()?,
                layout: None,
            },
            CMD_RESOURCE_FLUSH => Self::Flush { rect: body.rect()?, resource: body.padded_u32()? },
            CMD_TRANSFER_TO_HOST_2D => Self::Transfer2d {
                rect: body.rect()?,
                offset: body.u64()?,
                resource: body.padded_u32()?,
            },
            CMD_RESOURCE_ATTACH_BACKING => {
                let resource = body.u32()?;
                let count = body.u32()?;
                Self::AttachBacking { resource, extents: body.extents(count)? }
            }
            CMD_RESOURCE_DETACH_BACKING => Self::DetachBacking { resource: body.padded_u32()? },
            // Real drivers send these three whether or not they accepted VIRGL and EDID.
            CMD_GET_CAPSET_INFO => Self::GetCapsetInfo { index: body.padded_u32()? },
            CMD_GET_CAPSET => Self::GetCapset { id: body.u32()?, version: body.u32()? },
            CMD_GET_EDID => Self::GetEdid { scanout: body.padded_u32()? },
            CMD_RESOURCE_CREATE_BLOB if has_blob => Self::parse_create_blob(body, has_virgl)?,
            CMD_SET_SCANOUT_BLOB if has_blob => {
                let rect = body.rect()?;
                let scanout = body.u32()?;
                let resource = body.u32()?;
                let layout = if resource == 0 { None } else { Some(body.layout()?) };
                Self::SetScanout { scanout, resource, rect, layout }
            }
            CMD_CTX_CREATE..=CMD_SUBMIT_3D if has_virgl => {
                Self::Virgl(VirglCommand::parse(kind, body, features)?)
            }
            CMD_RESOURCE_MAP_BLOB if has_blob => {
                Self::MapBlob { resource: body.padded_u32()?, offset: body.u64()? }
            }
            CMD_RESOURCE_UNMAP_BLOB if has_blob => Self::UnmapBlob { resource: body.padded_u32()? },
            CMD_RESOURCE_ASSIGN_UUID..=CMD_SET_SCANOUT_BLOB
            | CMD_CTX_CREATE..=CMD_RESOURCE_UNMAP_BLOB => return Err(NOT_NEGOTIATED),
            _ => return Err(Error::Unspecified("it is not a command of the control queue")),
        })
    }

    fn parse_create_blob(mut body: Body, has_virgl: bool) -> Result<Self> {
        const KNOWN_FLAGS: u32 =
            BLOB_FLAG_USE_MAPPABLE | BLOB_FLAG_USE_SHAREABLE | BLOB_FLAG_USE_CROSS_DEVICE;
        let resource = body.u32()?;
        let blob_mem = body.u32()?;
        let flags = body.u32()?;
        let count = body.u32()?;
        let id = body.u64()?;
        let size = body.u64()?;
        if size == 0 || flags & !KNOWN_FLAGS != 0 {
            return Err(Error::Parameter("the blob is empty, or has unknown flags"));
        }
        match blob_mem {
            BLOB_MEM_GUEST => {
                Ok(Self::CreateGuestBlob { resource, size, extents: body.extents(count)? })
            }
            BLOB_MEM_HOST3D if !has_virgl => Err(NOT_NEGOTIATED),
            BLOB_MEM_HOST3D if count == 0 => Ok(Self::Virgl(VirglCommand::CreateHostBlob {
                resource,
                blob: HostBlob { id, size, flags },
            })),
            _ => Err(Error::Parameter("a blob lies either in the guest or in the host")),
        }
    }
}

impl VirglCommand {
    fn parse(kind: u32, mut body: Body, features: u64) -> Result<Self> {
        Ok(match kind {
            CMD_CTX_CREATE => {
                let name_length = body.u32()?;
                let capset = body.u32()?;
                if capset != 0 && features & FEATURE_CONTEXT_INIT == 0 {
                    return Err(NOT_NEGOTIATED);
                }
                Self::CreateContext { capset, name: body.context_name(name_length as usize)? }
            }
            CMD_CTX_DESTROY => Self::DestroyContext,
            CMD_CTX_ATTACH_RESOURCE => Self::AttachResource { resource: body.padded_u32()? },
            CMD_CTX_DETACH_RESOURCE => Self::DetachResource { resource: body.padded_u32()? },
            CMD_RESOURCE_CREATE_3D => Self::Create3d {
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
            CMD_TRANSFER_TO_HOST_3D | CMD_TRANSFER_FROM_HOST_3D => {
                let direction = if kind == CMD_TRANSFER_TO_HOST_3D {
                    Direction::ToHost
                } else {
                    Direction::FromHost
                };
                let x = body.u32()?;
                let y = body.u32()?;
                let z = body.u32()?;
                let size = body.size()?;
                let depth = body.u32()?;
                let rect = Rect::new(x, y, size.width, size.height);
                let offset = body.u64()?;
                let resource = body.u32()?;
                let level = body.u32()?;
                let stride = body.u32()?;
                let layer_stride = body.u32()?;
                let transfer = Transfer { rect, z, depth, level, offset, stride, layer_stride };
                Self::Transfer3d { resource, direction, transfer }
            }
            // Only CMD_SUBMIT_3D is left.
            _ => {
                let length = body.padded_u32()? as usize;
                if !length.is_multiple_of(size_of::<u32>()) {
                    return Err(Error::Parameter("the command stream is not whole words"));
                }
                Self::Submit { stream: bytemuck::pod_collect_to_vec(body.take(length)?) }
            }
        })
    }
}

impl CursorCommand {
    pub fn parse(kind: u32, mut body: Body) -> Result<Self> {
        if !matches!(kind, CMD_UPDATE_CURSOR | CMD_MOVE_CURSOR) {
            return Err(Error::Unspecified("it is not a command of the cursor queue"));
        }
        let scanout = body.u32()?;
        let x = body.u32()?.cast_signed();
        let y = body.padded_u32()?.cast_signed();
        let shape =
            NewShape { resource: body.u32()?, hot_x: body.u32()?, hot_y: body.padded_u32()? };
        Ok(Self { scanout, x, y, shape: (kind == CMD_UPDATE_CURSOR).then_some(shape) })
    }
}

/// The size of `struct virtio_gpu_mem_entry`.
const MEM_ENTRY_BYTES: usize = 16;
/// The size of `debug_name` in `struct virtio_gpu_ctx_create`.
const DEBUG_NAME_BYTES: usize = 64;

const NOT_NEGOTIATED: Error = Error::Unspecified("its feature was not negotiated");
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

    /// A byte, and three of padding.
    fn padded_u8(&mut self) -> Result<u8> {
        Ok(self.take(4)?[0])
    }

    /// A 32-bit word, and one of padding.
    fn padded_u32(&mut self) -> Result<u32> {
        self.u64().map(|word| word as u32)
    }

    fn size(&mut self) -> Result<Size> {
        Ok(Size::new(self.u32()?, self.u32()?))
    }

    fn rect(&mut self) -> Result<Rect> {
        Ok(Rect::new(self.u32()?, self.u32()?, self.u32()?, self.u32()?))
    }

    /// The layout in SET_SCANOUT_BLOB. All of our formats have one plane, so the other three strides and
    /// offsets mean nothing.
    fn layout(&mut self) -> Result<Layout> {
        let size = self.size()?;
        let format = self.padded_u32()?;
        let [stride, ..] = self.planes()?;
        let [offset, ..] = self.planes()?;
        let format = pixel_format(format).ok_or(Error::Parameter("the format is unknown"))?;
        Ok(Layout { size, format, stride, offset })
    }

    /// A word for each of four planes.
    fn planes(&mut self) -> Result<[u32; 4]> {
        self.take(size_of::<[u32; 4]>()).map(bytemuck::pod_read_unaligned)
    }

    /// A list of `struct virtio_gpu_mem_entry`.
    fn extents(&mut self, count: u32) -> Result<Vec<Extent>> {
        let count = count as usize;
        if count > MAX_BACKING_ENTRIES {
            return Err(Error::Parameter("the backing has too many entries"));
        }
        let mut list = Body(self.take(count * MEM_ENTRY_BYTES)?);
        (0..count)
            .map(|_| Ok(Extent { address: list.u64()?, length: list.padded_u32()? }))
            .collect()
    }

    /// The name of a context, without anything that would be unfit for a log.
    fn context_name(&mut self, length: usize) -> Result<String> {
        let name = self
            .take(DEBUG_NAME_BYTES)?
            .get(..length)
            .ok_or(Error::Parameter("the name is longer than its field"))?;
        let printable =
            name.iter().take_while(|&&byte| byte != 0).filter(|byte| byte.is_ascii_graphic());
        Ok(printable.map(|&byte| char::from(byte)).collect())
    }
}
