//! The 3D renderer, behind a narrow trait. Only this module knows rutabaga_gfx.
//!
//! The device checks every id and range before it calls here; a renderer just executes.

#[cfg(feature = "virgl")]
mod virgl;

use std::fmt;
use std::os::fd::BorrowedFd;

use serde::{Deserialize, Serialize};

use crate::display::{Rect, Size};

/// Which renderer the user asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum RendererChoice {
    /// Software 3D if it starts, else 2D
    #[default]
    Auto,
    /// OpenGL on the CPU, with Mesa's llvmpipe
    Software,
    /// No 3D
    #[value(name = "2d")]
    TwoD,
}

/// The renderer in use, as `status` reports it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RendererInfo {
    /// `software` or `2d`.
    pub kind: String,
    /// The OpenGL renderer's own name.
    pub name: Option<String>,
    /// Why this one.
    pub reason: String,
}

impl fmt::Display for RendererInfo {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = self.name.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        write!(out, "{}{name}, {}", self.kind, self.reason)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RenderError(String);

pub type Result<T> = std::result::Result<T, RenderError>;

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

/// Called on any thread with the latest fence that has passed.
pub type FenceHandler = Box<dyn Fn(u32) + Send + Sync>;

pub trait Renderer {
    fn capsets(&self) -> &[Capset];

    fn create_context(&mut self, context: u32, name: &str) -> Result<()>;
    fn destroy_context(&mut self, context: u32);
    fn attach_resource(&mut self, context: u32, resource: u32);
    fn detach_resource(&mut self, context: u32, resource: u32);
    fn submit(&mut self, context: u32, commands: &mut [u32]) -> Result<()>;

    fn create_resource(&mut self, resource: u32, texture: &Texture) -> Result<()>;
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

    /// Has the fence handler called with `id` once all work so far is done.
    fn create_fence(&mut self, id: u32) -> Result<()>;
    /// Readable when [`Self::poll`] must be called for fences to make progress.
    fn poll_fd(&self) -> Option<BorrowedFd<'_>>;
    fn poll(&mut self);
}

/// Starts the renderer on this thread, to which it stays tied. That works once in a process.
///
/// With `need_3d`, `Auto` fails where it would settle for 2D.
pub fn start(
    choice: RendererChoice,
    need_3d: bool,
    on_fence: FenceHandler,
) -> Result<(Option<Box<dyn Renderer>>, RendererInfo)> {
    let two_d = |reason| (None, RendererInfo { kind: "2d".into(), name: None, reason });
    let reason = match choice {
        RendererChoice::TwoD => return Ok(two_d("chosen with --renderer".into())),
        RendererChoice::Software => "chosen with --renderer",
        RendererChoice::Auto => "the best available",
    };
    match start_software(on_fence) {
        Ok((renderer, name)) => {
            let info =
                RendererInfo { kind: "software".into(), name: Some(name), reason: reason.into() };
            Ok((Some(renderer), info))
        }
        Err(cause) if choice == RendererChoice::Auto && !need_3d => {
            Ok(two_d(format!("as 3D is unavailable: {cause}")))
        }
        Err(cause) => Err(RenderError(format!("cannot render 3D: {cause}"))),
    }
}

#[cfg(feature = "virgl")]
pub use virgl::prepare_environment;
#[cfg(feature = "virgl")]
use virgl::start_software;

#[cfg(not(feature = "virgl"))]
pub fn prepare_environment() {}

#[cfg(not(feature = "virgl"))]
fn start_software(_: FenceHandler) -> Result<(Box<dyn Renderer>, String)> {
    Err(RenderError(
        "this binary was built without the `virgl` feature; use a default build".into(),
    ))
}
