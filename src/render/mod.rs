//! The 3D renderer, behind a narrow trait. Only this module knows rutabaga_gfx.
//!
//! The device checks every id and range before it calls here; a renderer just executes.

#[cfg(not(feature = "virgl"))]
mod absent;
#[cfg(feature = "virgl")]
mod egl;
mod start;
#[cfg(feature = "virgl")]
mod venus;
#[cfg(feature = "virgl")]
mod virgl;

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

#[cfg(not(feature = "virgl"))]
use self::absent as backend;
pub use self::backend::{egl_devices, prepare_environment, render_server, use_shader_cache};
pub use self::start::{
    EglDevice, HostDevice, RenderOptions, RendererInfo, Route, Target, VulkanChoice, start,
};
#[cfg(feature = "virgl")]
use self::virgl as backend;
use crate::display::{DmaBuf, Rect, Size};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RenderError(String);

pub type Result<T> = std::result::Result<T, RenderError>;

pub const CAPSET_VENUS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    OpenGl,
    Vulkan,
}

/// Fences pass in order on a timeline, and in any order across timelines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timeline {
    Global,
    Ring { context: u32, ring: u8 },
}

/// Memory of a Vulkan context, which becomes a resource.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "virgl"), expect(dead_code, reason = "only a renderer reads all of it"))]
pub struct HostBlob {
    /// The context's name for the memory. 0 asks for new, plain memory.
    pub id: u64,
    pub size: u64,
    pub flags: u32,
}

impl HostBlob {
    #[cfg(feature = "virgl")]
    pub const MAPPABLE: u32 = 1 << 0;
}

/// Where another process can map a host blob.
#[derive(Clone)]
pub struct SharedMemory {
    pub file: Arc<File>,
    pub offset: u64,
    pub length: u64,
    /// How the guest must cache it, as `VIRTIO_GPU_MAP_CACHE_*`.
    pub caching: u32,
}

/// A description of the 3D protocol that the guest's driver reads.
pub struct Capset {
    pub id: u32,
    /// The contents for each version from 0 up.
    pub versions: Vec<Vec<u8>>,
}

/// A 3D resource as the guest describes it, in Gallium's terms.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "virgl"), expect(dead_code, reason = "only a renderer reads all of it"))]
pub struct Texture {
    pub target: u32,
    pub format: u32,
    pub bind: u32,
    pub size: Size,
    pub depth: u32,
    pub array_size: u32,
    pub last_level: u32,
    pub samples: u32,
    pub flags: u32,
}

/// A box of one mipmap level, and where its bytes lie in the backing.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub rect: Rect,
    pub z: u32,
    pub depth: u32,
    pub level: u32,
    pub offset: u64,
    /// Bytes a row, or 0 for the level's own.
    pub stride: u32,
    /// Bytes a layer, or 0 for the level's own.
    pub layer_stride: u32,
}

impl Transfer {
    pub fn flat(rect: Rect, offset: u64, stride: u32) -> Self {
        Self { rect, z: 0, depth: 1, level: 0, offset, stride, layer_stride: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToHost,
    FromHost,
}

/// Called on any thread with the latest fence that has passed on a timeline.
pub type FenceHandler = Box<dyn Fn(Timeline, u32) + Send + Sync>;

pub trait Renderer {
    /// Venus, if it works, is the last.
    fn capsets(&self) -> &[Capset];

    fn create_context(&mut self, context: u32, api: Api, name: &str) -> Result<()>;
    fn destroy_context(&mut self, context: u32);
    fn attach_resource(&mut self, context: u32, resource: u32);
    fn detach_resource(&mut self, context: u32, resource: u32);
    fn submit(&mut self, context: u32, commands: &mut [u32]) -> Result<()>;

    fn create_resource(&mut self, resource: u32, texture: &Texture) -> Result<()>;
    /// Returns the memory too, if the blob's flags ask for one that can be mapped.
    fn create_blob(
        &mut self,
        context: u32,
        resource: u32,
        blob: HostBlob,
    ) -> Result<Option<SharedMemory>>;
    fn destroy_resource(&mut self, resource: u32);
    /// Replaces the backing. The renderer holds the mapping for as long as it may touch it.
    fn set_backing(&mut self, resource: u32, backing: Option<crate::virtio::Mapping>);
    /// Copies between a resource and its backing. Context 0 is the device's own.
    fn transfer(
        &mut self,
        context: u32,
        resource: u32,
        direction: Direction,
        transfer: Transfer,
    ) -> Result<()>;
    /// Fills a 32-bit resource of `size` that has no backing yet.
    fn write_pixels(&mut self, resource: u32, size: Size, pixels: &mut [u32]) -> Result<()>;
    /// Reads `area` of a 32-bit resource, top row first, once all drawing into it has finished.
    fn read_pixels(&mut self, resource: u32, area: Rect, pixels: &mut [u32]) -> Result<()>;

    /// A picture as a dma-buf, if a GPU renders and its driver can make one.
    fn export(&mut self, resource: u32) -> Option<Arc<DmaBuf>>;

    /// Has the fence handler called with `id` once all work so far is done. OpenGL has only the
    /// global timeline, and Vulkan only rings.
    fn create_fence(&mut self, timeline: Timeline, id: u32) -> Result<()>;
    /// Readable when [`Self::poll`] must be called for fences to make progress.
    fn poll_fd(&self) -> Option<BorrowedFd<'_>>;
    fn poll(&mut self);
}
