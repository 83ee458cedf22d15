//! What the renderer needs of a library for OpenGL.
//!
//! Most calls carry out the [`Request`](virtgpud_ipc::renderer::Request) of the same name, whose
//! documentation says what they do.

use std::os::fd::BorrowedFd;

use virtgpud_control::VulkanInfo;
use virtgpud_ipc::renderer::{
    BufferLayout, Capset, Direction, ExportedBlob, MirrorRead, SentTile, SharedMemory, Texture,
    Timeline, Transfer,
};
use virtgpud_memory::Mapping;
use virtgpud_screen::{DmaBuf, Rect};

use crate::error::Result;

/// The library's own context, for work that belongs to none of the guest's.
pub const HOST_CONTEXT: u32 = 0;

/// Receives a backend's news. It may be called on any thread.
pub trait Listener: Send + Sync {
    /// The fence `id` has passed, and so have all earlier ones on its timeline.
    #[cfg_attr(not(feature = "virgl"), expect(dead_code, reason = "only virglrenderer calls it"))]
    fn fence(&self, timeline: Timeline, id: u32);
    /// The backend has lost a part of itself for good.
    fn fail(&self, cause: String);
}

/// Reads the contents of resources on another thread, whatever has become of the backend's own.
pub trait Saver: Send {
    /// Call it once, before any resource is saved. The backend may be unable to draw afterwards.
    fn begin(&mut self) -> Result<()>;
    /// Writes a resource's contents to the start of `room`, and returns their length.
    fn save(&mut self, resource: u32, room: &mut [u8]) -> Result<usize>;
}

/// A backend that has started, and what it can do.
pub struct Started {
    /// The backend is tied to the thread that started it.
    pub backend: Box<dyn Backend>,
    pub saver: Box<dyn Saver>,
    /// The OpenGL renderer's own name.
    pub name: String,
    pub vulkan: VulkanInfo,
    /// Why guests get no ARB_buffer_storage, if they do not.
    pub buffer_storage_problem: Option<String>,
    pub capsets: Vec<Capset>,
}

/// A 3D library that has started.
///
/// A call that returns nothing ignores an object that does not exist.
pub trait Backend {
    fn create_context(&mut self, context: u32, name: &str) -> Result<()>;
    fn destroy_context(&mut self, context: u32);
    fn attach_resource(&mut self, context: u32, resource: u32);
    fn detach_resource(&mut self, context: u32, resource: u32);
    fn submit(&mut self, context: u32, commands: &mut [u32]) -> Result<()>;

    fn create_resource(&mut self, resource: u32, texture: &Texture) -> Result<()>;
    fn adopt_blob(&mut self, resource: u32, blob: ExportedBlob) -> Result<()>;
    /// Makes `resource` a buffer whose storage is `memory`, and attaches it to `context`.
    fn import_buffer(
        &mut self,
        context: u32,
        resource: u32,
        memory: &SharedMemory,
        buffer: &Texture,
    ) -> Result<()>;
    fn destroy_resource(&mut self, resource: u32);
    /// Replaces the guest memory behind a resource. The backend holds the mapping for as long as it
    /// may touch that memory.
    fn set_backing(&mut self, resource: u32, backing: Option<Mapping>);
    fn transfer(
        &mut self,
        context: u32,
        resource: u32,
        direction: Direction,
        transfer: Transfer,
    ) -> Result<()>;

    /// Fills `area` of a texture that has no backing.
    fn write_pixels(&mut self, resource: u32, area: Rect, pixels: &mut [u32]) -> Result<()>;
    /// Does as [`Saver::save`], and leaves the backend able to draw.
    fn save_contents(&mut self, resource: u32, room: &mut [u8]) -> Result<usize>;
    /// Fills a resource with what another renderer has saved of it.
    fn load_contents(&mut self, resource: u32, contents: &[u8]) -> Result<()>;
    /// Reads `area` of a texture, top row first.
    fn read_pixels(&mut self, resource: u32, area: Rect, pixels: &mut [u32]) -> Result<()>;
    /// Draws `source`, which is a resource and an area of it, into a head's mirror. Then writes the tiles that the
    /// device lacks to `room`. Returns `None` if the head has no mirror, and must be read back plainly.
    fn read_tiles(
        &mut self,
        read: MirrorRead,
        source: Option<(u32, Rect)>,
        room: &mut [u8],
    ) -> Option<Vec<SentTile>>;
    fn forget_mirror(&mut self, head: usize);
    /// Reads `area` of the picture that an adopted blob holds in `layout`.
    fn read_blob(
        &mut self,
        resource: u32,
        layout: BufferLayout,
        area: Rect,
        pixels: &mut [u32],
    ) -> Result<()>;
    /// Returns a texture as a dma-buf, if the driver can make one that a window could show.
    fn export(&mut self, resource: u32) -> Option<DmaBuf>;

    /// Waits until the OpenGL context that has run last has finished its work.
    fn finish(&mut self);
    /// Whether each OpenGL context finishes its work before another begins.
    fn runs_one_context_at_a_time(&self) -> bool;
    /// Puts a fence on the global timeline.
    fn create_fence(&mut self, id: u32) -> Result<()>;
    /// A descriptor that is readable when [`Self::poll`] must be called.
    fn poll_fd(&self) -> Option<BorrowedFd<'_>>;
    /// Tells the [`Listener`] of the fences that have passed.
    fn poll(&mut self);
}
