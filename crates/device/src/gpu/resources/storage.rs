//! The places where a resource's contents can be.

use virtgpud_ipc::renderer::SharedMemory;
use virtgpud_screen::{CURSOR_SIZE, Frame};
use virtgpud_virgl::CheckedTexture;
use virtgpud_virgl::format::B8G8R8X8_UNORM;

use super::host_blobs::Import;
use super::tiled::Tiled;
use crate::gpu::error::{Error, Result};
use crate::gpu::renderer::Ticket;

/// Where a resource's contents are.
pub enum Storage {
    /// A 2D resource in this process, as packed rows in its own format.
    Plain { texture: CheckedTexture, pixels: Vec<u32> },
    /// A 2D resource in this process, as tiles that a head can share.
    Tiled { texture: CheckedTexture, tiled: Tiled },
    /// A texture in the renderer.
    Rendered {
        texture: CheckedTexture,
        /// The guest has created it as a 2D resource, so its backing has a copy of its pixels.
        made_as_2d: bool,
        made_by: Ticket,
    },
    /// A 3D resource that a new renderer could not make. It is made again, empty, when it is next used.
    Lost { texture: CheckedTexture },
    /// A blob that is nothing but its backing.
    GuestBlob { size: u64 },
    /// A blob whose memory lies in the host.
    HostBlob {
        size: u64,
        /// An exported blob has this once the renderer has made it, unless it cannot be mapped.
        /// An imported blob has this while it is mapped.
        memory: Option<SharedMemory>,
        /// `None` while the renderer lacks the blob, as after the loss of its context, which leaves only the memory.
        made_by: Option<Ticket>,
        /// `None` for an exported blob.
        import: Option<Import>,
    },
}

impl Storage {
    /// The storage of a black 2D resource.
    pub fn new_2d(texture: CheckedTexture) -> Result<Self> {
        if is_tiled(&texture) {
            return Ok(Self::Tiled { texture, tiled: Tiled::new(texture.size()) });
        }
        let pixels = bytemuck::try_zeroed_vec(texture.size().area())
            .map_err(|()| Error::OutOfMemory("the host is out of memory"))?;
        Ok(Self::Plain { texture, pixels })
    }

    /// The bytes that the host needs for it.
    pub fn cost(&self) -> u64 {
        match self {
            Self::Plain { texture, .. } => texture.packed_bytes(),
            Self::Rendered { texture, .. } | Self::Lost { texture } => texture.cost(),
            Self::Tiled { texture, .. } => Frame::bytes(texture.size()),
            Self::GuestBlob { .. } => 0,
            Self::HostBlob { size, .. } => *size,
        }
    }

    /// The resource's texture, unless it is a blob.
    pub fn texture(&self) -> Option<&CheckedTexture> {
        match self {
            Self::Plain { texture, .. }
            | Self::Tiled { texture, .. }
            | Self::Rendered { texture, .. }
            | Self::Lost { texture } => Some(texture),
            Self::GuestBlob { .. } | Self::HostBlob { .. } => None,
        }
    }

    /// The request that has made the resource in the renderer, if it is there.
    pub fn made_by(&self) -> Option<Ticket> {
        match *self {
            Self::Rendered { made_by, .. } => Some(made_by),
            Self::HostBlob { made_by, .. } => made_by,
            _ => None,
        }
    }
}

/// Whether a 2D resource is kept as tiles. Those have no alpha, so whatever could be a cursor
/// stays plain.
pub fn is_tiled(texture: &CheckedTexture) -> bool {
    let size = texture.size();
    texture.format() == B8G8R8X8_UNORM && size.width.min(size.height) > CURSOR_SIZE.width
}
