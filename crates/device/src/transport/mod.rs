//! How a VMM reaches the devices.

pub mod vfio_user;
pub mod vhost_user;

use std::io;
use std::sync::Arc;

use log::warn;
use virtgpud_base::descriptor::Fd;
use virtgpud_base::limits::ACCEPT_RETRY;
use virtgpud_base::sync::VitalThreads;
use virtgpud_control::VmmStatus;
use virtgpud_ipc::device::{Options, VmmSocket};
use virtgpud_screen::{ResizeError, Size};

use self::vfio_user::Function;
use self::vhost_user::{GpuTransport, Relays, VmmSource};
use crate::gpu::{FEATURE_BLOB, FEATURE_CONTEXT_INIT, FEATURE_EDID, FEATURE_VIRGL, Gpu};

/// The GPU's link to the VMM, as the console sees it.
pub trait Transport: Send + Sync {
    fn status(&self) -> VmmStatus;
    /// Asks the guest to change a head's mode, which only some transports can. `None` unplugs it.
    fn resize(&self, head: usize, size: Option<Size>) -> Result<(), ResizeError>;
}

/// Serves the GPU on a thread of its own.
pub fn start(
    socket: VmmSocket<Fd>,
    gpu: &Arc<Gpu>,
    options: &Options,
    relays: Relays,
    threads: &VitalThreads,
) -> io::Result<Arc<dyn Transport>> {
    let source = match socket {
        VmmSocket::VhostUser(Fd(listener)) => VmmSource::Listener(listener.into()),
        VmmSocket::Connected(Fd(stream)) => VmmSource::Connected(stream.into()),
        VmmSocket::VfioUser(Fd(listener)) => {
            let function = Function::of_gpu(gpu.clone(), options.is_vga_class);
            let served = function.clone();
            threads.spawn("vmm", move || vfio_user::serve(listener.into(), &served))?;
            return Ok(function);
        }
    };
    let transport = GpuTransport::new(gpu.clone(), options.window);
    let served = transport.clone();
    threads.spawn("vmm", move || vhost_user::serve(source, &served, &relays))?;
    Ok(transport)
}

/// The part of the VMM's status that does not depend on its connection.
fn vmm_status(transport: &str, gpu: &Gpu) -> VmmStatus {
    let features = [
        (FEATURE_VIRGL, "virgl"),
        (FEATURE_EDID, "edid"),
        (FEATURE_BLOB, "blob"),
        (FEATURE_CONTEXT_INIT, "context-init"),
    ];
    let accepted = features.into_iter().filter(|(bit, _)| gpu.driver_features() & bit != 0);
    VmmStatus {
        transport: transport.into(),
        connected: false,
        running: false,
        resizable: false,
        window: false,
        vulkan: gpu.offers_vulkan(),
        features: accepted.map(|(_, name)| name.into()).collect(),
    }
}

/// The VMM waits in the kernel's queue meanwhile, so it loses nothing.
fn pause_after_failed_accept(error: &io::Error) {
    warn!("cannot accept a VMM yet: {error}");
    std::thread::sleep(ACCEPT_RETRY);
}
