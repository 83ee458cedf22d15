//! Why a renderer has no Vulkan.

use std::io;
use std::path::PathBuf;

use virtgpud_control::VulkanProblem;
use virtgpud_host::venus::FindError;
use virtgpud_virgl_sys::render_server;

use crate::error::RenderError;

/// How to get a virglrenderer that can do Vulkan.
pub const REBUILD_HINT: &str = "run scripts/setup, and build again";

/// Why Vulkan is not offered to the guest. OpenGL works all the same.
#[derive(Debug, thiserror::Error)]
pub enum VulkanError {
    /// The supervisor has turned Vulkan off, for this reason.
    #[error("{0}")]
    Off(String),
    #[error("virglrenderer was built without Venus; {REBUILD_HINT}")]
    NoVenus,
    #[error("{} is missing, or the package virgl-server; {REBUILD_HINT}", render_server::NAME)]
    NoServer,
    #[error("cannot run {}: {cause}", .program.display())]
    CannotRunServer { program: PathBuf, cause: io::Error },
    #[error(
        "the render server has stopped answering; it must be of the same release as virglrenderer"
    )]
    ServerStopped,
    #[error(transparent)]
    Find(#[from] FindError),
    #[error("Vulkan chose {name}, which is not where OpenGL runs")]
    WrongDevice { name: String },
    /// Memory of the Vulkan device cannot be shared with a guest.
    #[error(transparent)]
    Export(RenderError),
    #[error(
        "over vfio-user, Vulkan needs the virglrenderer of scripts/setup; use QEMU's generic device"
    )]
    NoSlices,
    /// A guest picks a blob's place only after it has allocated, and a GPU keeps the pages that it has
    /// been given. `8-memory-slices.patch` says why the guest cannot be told to pick first.
    #[error("over vfio-user, Vulkan runs only on the CPU; use QEMU's generic device")]
    PinnedMemory,
    /// The Vulkan device cannot use memory that the VMM has mapped beforehand.
    #[error(
        "the driver cannot import shared memory, which vfio-user needs ({0}); use QEMU's generic device"
    )]
    Import(anyhow::Error),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

impl VulkanError {
    /// The kind of this error, as the status shows it.
    pub fn code(&self) -> VulkanProblem {
        match self {
            Self::Off(_) => VulkanProblem::Off,
            Self::Find(FindError::NoDriver) => VulkanProblem::NoDriver,
            Self::NoSlices | Self::PinnedMemory | Self::Import(_) => VulkanProblem::NoImport,
            Self::NoVenus
            | Self::NoServer
            | Self::Find(FindError::SeveralDevices)
            | Self::Export(RenderError::Unsupported(_)) => VulkanProblem::Unsupported,
            Self::CannotRunServer { .. }
            | Self::ServerStopped
            | Self::Find(FindError::Context(_))
            | Self::WrongDevice { .. }
            | Self::Export(RenderError::Failed(_))
            | Self::Other(_) => VulkanProblem::Failed,
        }
    }
}
