//! Resources: making and destroying them, and the memory that they may hold.
//!
//! A 2D resource is ours until a 3D context may use it. Then it moves into the renderer, so its
//! pixels are only ever in one place. `rendered` has that move, and the way back.

mod backing;
mod picture;
mod rendered;
mod saving;
mod tiled;
mod transfer;

use std::collections::HashMap;
use std::sync::Arc;

use virtgpud_ipc::renderer::{Request, SharedMemory, Texture};
use virtgpud_memory::{Extent, Mapping, Memory};
use virtgpud_screen::{CURSOR_SIZE, DmaBuf, Frame, Size};

pub use self::picture::Whereabouts;
use self::tiled::Tiled;
use super::error::{Error, Result};
use super::renderer::{Purpose, Renderer, Ticket};
use super::spec::FORMAT_B8G8R8X8;
use super::texture::pixel_format;
use crate::gpu::texture::TextureLayout;
use crate::limits::{MAX_RESOURCE_SIDE, MAX_RESOURCES};

#[derive(Default)]
pub struct Resources {
    table: HashMap<u32, Resource>,
    memory: Memory,
    max_bytes: u64,
    bytes: u64,
    backing_entries: usize,
    host_blobs: usize,
    /// The resources that a window has wanted as dma-bufs.
    exports: HashMap<u32, Export>,
}

enum Export {
    Asked(Ticket),
    Done(Arc<DmaBuf>),
    Impossible,
}

struct Resource {
    storage: Storage,
    /// What it counts for against the limit.
    cost: u64,
    /// Empty without a backing.
    extents: Vec<Extent>,
    /// Also `None` while the memory table lacks part of the backing. A host blob has no backing,
    /// and keeps its own memory here once a head has shown it.
    mapping: Option<Mapping>,
}

enum Storage {
    Plain {
        texture: Texture,
        pixels: Vec<u32>,
    },
    Tiled {
        texture: Texture,
        tiled: Tiled,
    },
    Rendered {
        texture: Texture,
        made_as_2d: bool,
        made_by: Ticket,
    },
    /// What a GPU reset leaves of a 3D resource. It is made again, empty, when it is next used.
    Lost {
        texture: Texture,
    },
    /// Nothing but its backing.
    GuestBlob {
        size: u64,
    },
    HostBlob {
        size: u64,
        memory: Option<SharedMemory>,
        /// `None` after a GPU reset, which leaves only the memory.
        made_by: Option<Ticket>,
    },
}

impl Storage {
    fn cost(&self) -> u64 {
        match self {
            Self::Plain { texture, .. }
            | Self::Rendered { texture, .. }
            | Self::Lost { texture } => texture.cost(),
            Self::Tiled { texture, .. } => Frame::bytes(texture.size),
            Self::GuestBlob { .. } => 0,
            Self::HostBlob { size, .. } => *size,
        }
    }

    fn texture(&self) -> Option<&Texture> {
        match self {
            Self::Plain { texture, .. }
            | Self::Tiled { texture, .. }
            | Self::Rendered { texture, .. }
            | Self::Lost { texture } => Some(texture),
            Self::GuestBlob { .. } | Self::HostBlob { .. } => None,
        }
    }

    /// The request that has made it in the renderer, if it is there.
    fn made_by(&self) -> Option<Ticket> {
        match *self {
            Self::Rendered { made_by, .. } => Some(made_by),
            Self::HostBlob { made_by, .. } => made_by,
            _ => None,
        }
    }

    /// An empty 2D resource.
    fn flat(texture: Texture) -> Result<Self> {
        if is_tiled(&texture) {
            return Ok(Self::Tiled { texture, tiled: Tiled::new(texture.size) });
        }
        let pixels = bytemuck::try_zeroed_vec(texture.size.area())
            .map_err(|()| Error::OutOfMemory("the host is out of memory"))?;
        Ok(Self::Plain { texture, pixels })
    }
}

/// Tiles keep no alpha, so whatever could be a cursor stays plain.
fn is_tiled(Texture { format, size, .. }: &Texture) -> bool {
    *format == FORMAT_B8G8R8X8 && size.width.min(size.height) > CURSOR_SIZE.width
}

const NO_BACKING: Error = Error::Unspecified("the resource has no backing in guest memory");

fn unknown(id: u32) -> Error {
    Error::Resource(id, "does not exist")
}

impl Resources {
    pub fn new(max_bytes: u64) -> Self {
        Self { max_bytes, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn get(&self, id: u32) -> Result<&Resource> {
        self.table.get(&id).ok_or_else(|| unknown(id))
    }

    pub fn check_exists(&self, id: u32) -> Result<()> {
        self.get(id).map(drop)
    }

    /// The size of a resource, or `None` for a blob, which has none of its own.
    pub fn size(&self, id: u32) -> Result<Option<Size>> {
        Ok(self.get(id)?.storage.texture().map(|texture| texture.size))
    }

    pub fn is_in_renderer(&self, id: u32) -> bool {
        self.made_by(id).is_some()
    }

    pub fn create_2d(&mut self, id: u32, format: u32, size: Size) -> Result<()> {
        let texture = Texture::flat(format, size);
        self.check_new_texture(id, &texture)?;
        pixel_format(format).ok_or(Error::Parameter("the format is unknown"))?;
        if size.width.max(size.height) > MAX_RESOURCE_SIDE {
            return Err(Error::Parameter("the resource is too wide or too tall"));
        }
        if is_tiled(&texture) {
            self.check_new(id, Frame::bytes(size))?;
        }
        self.insert(id, Storage::flat(texture)?);
        Ok(())
    }

    /// Without `extents`, the backing is attached later.
    pub fn create_guest_blob(
        &mut self,
        id: u32,
        size: u64,
        extents: Vec<Extent>,
        renderer: &mut Renderer,
    ) -> Result<()> {
        self.check_new(id, 0)?;
        self.insert(id, Storage::GuestBlob { size });
        if extents.is_empty() {
            return Ok(());
        }
        self.attach_backing(id, extents, renderer).inspect_err(|_| drop(self.table.remove(&id)))
    }

    fn check_new_texture(&self, id: u32, texture: &Texture) -> Result<()> {
        // A bad id is reported first, and only a valid texture has a cost.
        self.check_new(id, 0)?;
        texture.check()?;
        self.check_new(id, texture.cost())
    }

    fn check_new(&self, id: u32, cost: u64) -> Result<()> {
        if id == 0 || self.table.contains_key(&id) {
            Err(Error::Resource(id, "is reserved or in use"))
        } else if self.table.len() >= MAX_RESOURCES {
            Err(Error::OutOfMemory("there are too many resources"))
        } else if cost > self.max_bytes - self.bytes {
            Err(Error::OutOfMemory("resources would exceed --max-memory"))
        } else {
            Ok(())
        }
    }

    fn insert(&mut self, id: u32, storage: Storage) {
        let cost = storage.cost();
        self.bytes += cost;
        self.table.insert(id, Resource { storage, cost, extents: Vec::new(), mapping: None });
    }

    pub fn destroy(&mut self, id: u32, renderer: &mut Renderer) -> Result<()> {
        let resource = self.table.remove(&id).ok_or_else(|| unknown(id))?;
        self.backing_entries -= resource.backing_entries();
        let Resource { storage, cost, .. } = resource;
        self.bytes -= cost;
        self.host_blobs -= usize::from(matches!(storage, Storage::HostBlob { .. }));
        self.exports.remove(&id);
        if storage.made_by().is_some() {
            renderer.request(Request::DestroyResource { resource: id }, Purpose::Upkeep);
        }
        Ok(())
    }

    /// The renderer is not told, as it is replaced.
    pub fn clear(&mut self) {
        *self = Self { memory: self.memory.clone(), ..Self::new(self.max_bytes) };
    }
}
