//! What the renderer needs of a 3D library. The protocol's requests say what each call does.

use std::os::fd::BorrowedFd;

use virtgpud_control::VulkanInfo;
use virtgpud_ipc::renderer::{
    BufferLayout, Capset, Direction, HostBlob, SharedMemory, Texture, Timeline, Transfer,
};
use virtgpud_memory::Mapping;
use virtgpud_screen::{DmaBuf, Rect};

use crate::api::Api;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RenderError(pub String);

pub type Result<T> = std::result::Result<T, RenderError>;

/// What a backend tells of, on any thread.
pub trait Listener: Send + Sync {
    /// The latest fence that has passed on a timeline.
    #[cfg_attr(not(feature = "virgl"), expect(dead_code, reason = "only virglrenderer calls it"))]
    fn fence(&self, timeline: Timeline, id: u32);
    /// The backend has lost a part of itself for good.
    fn fail(&self, cause: String);
}

pub struct Started {
    /// It is tied to the thread that started it.
    pub backend: Box<dyn Backend>,
    /// The OpenGL renderer's own name.
    pub name: String,
    pub vulkan: VulkanInfo,
    pub capsets: Vec<Capset>,
}

/// A call that returns nothing ignores an object that does not exist.
pub trait Backend {
    fn create_context(&mut self, context: u32, api: Api, name: &str) -> Result<()>;
    fn destroy_context(&mut self, context: u32);
    fn attach_resource(&mut self, context: u32, resource: u32);
    fn detach_resource(&mut self, context: u32, resource: u32);
    fn submit(&mut self, context: u32, commands: &mut [u32]) -> Result<()>;

    fn create_resource(&mut self, resource: u32, texture: &Texture) -> Result<()>;
    fn create_blob(
        &mut self,
        context: u32,
        resource: u32,
        blob: HostBlob,
    ) -> Result<Option<SharedMemory>>;
    fn destroy_resource(&mut self, resource: u32);
    /// The backend holds the mapping for as long as it may touch it.
    fn set_backing(&mut self, resource: u32, backing: Option<Mapping>);
    fn transfer(
        &mut self,
        context: u32,
        resource: u32,
        direction: Direction,
        transfer: Transfer,
    ) -> Result<()>;

    fn write_pixels(&mut self, resource: u32, area: Rect, pixels: &mut [u32]) -> Result<()>;
    /// Top row first.
    fn read_pixels(&mut self, resource: u32, area: Rect, pixels: &mut [u32]) -> Result<()>;
    fn read_blob(
        &mut self,
        resource: u32,
        layout: BufferLayout,
        area: Rect,
        pixels: &mut [u32],
    ) -> Result<()>;
    fn export(&mut self, resource: u32) -> Option<DmaBuf>;

    fn create_fence(&mut self, timeline: Timeline, id: u32) -> Result<()>;
    /// Readable when [`Self::poll`] must be called for fences to make progress.
    fn poll_fd(&self) -> Option<BorrowedFd<'_>>;
    fn poll(&mut self);
}
