//! Why a GPU cannot be used.

use std::io;
use std::path::PathBuf;

use crate::limits::{MAX_LEASES, PROBE_DEADLINE};

/// Why we cannot render on a GPU. The text follows the GPU's name, and says how to mend the host.
#[derive(Debug, thiserror::Error)]
pub enum GpuError {
    #[error("there is no such GPU; see `virtgpud gpus`")]
    UnknownId,
    #[error("{0}; `virtgpud gpus` lists the render nodes")]
    UnreadablePath(io::Error),
    #[error("it is not a render node; `virtgpud gpus` lists the render nodes")]
    NotRenderNode,
    /// The path is another device file of a GPU, which has this render node.
    #[error("it is not a render node; that GPU's is {}", .0.display())]
    OtherNodeOfGpu(PathBuf),

    #[error("no kernel driver is bound to it; load one")]
    NoKernelDriver,
    #[error("it is bound to vfio-pci, to be passed through")]
    BoundToVfio,
    #[error("its driver, {driver}, only displays and has no render node")]
    DisplayOnly { driver: String },
    #[error(
        "EGL does not know it; install the graphics part of NVIDIA's driver (Debian: libegl-nvidia0; \
         Ubuntu: libnvidia-gl-*), and in a container set NVIDIA_DRIVER_CAPABILITIES=all"
    )]
    NoNvidiaEgl,

    #[error("user {user} may not open {}; join the group that owns it, which is usually render", .path.display())]
    NodeForbidden { user: u32, path: PathBuf },
    #[error("{} is missing; pass it to this container", .0.display())]
    NodeMissing(PathBuf),
    #[error("{} does not open: {cause}", .path.display())]
    NodeDoesNotOpen { path: PathBuf, cause: io::Error },
    #[error("it has {MAX_LEASES} VMs")]
    NoLeaseLeft,
    #[error("it is drained; `virtgpud gpus undrain` gives it back")]
    Drained,

    /// The process that tries the driver could not be run.
    #[error(transparent)]
    CannotProbe(#[from] io::Error),
    /// The process that tries the driver has reported this failure.
    #[error("{0}")]
    DriverFailed(String),
    #[error("its driver ended the process; reinstall or update the driver")]
    DriverExited,
    #[error("its driver crashed with signal {signal}; reinstall or update the driver")]
    DriverCrashed { signal: i32 },
    #[error("its driver has hung for {PROBE_DEADLINE:?}; see the kernel's log")]
    DriverHung,
    #[error(
        "its driver works only outside the sandbox; \
         if it is in an unusual folder, name that in LD_LIBRARY_PATH, or else try --sandbox log"
    )]
    WorksOnlyUnconfined,
}

impl GpuError {
    /// Whether no user can render on the GPU, so that it has no VMs.
    pub fn rules_out_everyone(&self) -> bool {
        matches!(self, Self::NoKernelDriver | Self::BoundToVfio | Self::DisplayOnly { .. })
    }
}
