//! Choosing the moves with which a renderer is tested.

use std::path::Path;

use virtgpud_control::requests::{Rebind, RebindChoice};
use virtgpud_host::{HostGpu, MESA_VENDOR_FILE, drain};
use virtgpud_ipc::renderer::HostDevice;

/// The moves for a VM that starts on `own` GPU, or on the CPU: to the host's next GPU and to the CPU, where
/// there are such, and then to where it has started.
pub fn tour(own: Option<&HostDevice>) -> Vec<Rebind> {
    let software = || Rebind { renderer: Some(RebindChoice::Software), gpu: None };
    let to_gpu = |id: &str| Rebind { gpu: Some(id.into()), renderer: None };
    let Some(own) = own else { return vec![software()] };
    let gpus = virtgpud_host::gpus();
    let is_other = |gpu: &&HostGpu| {
        gpu.id != own.id && gpu.should_render(&gpus) && !drain::is_drained(&gpu.id)
    };
    let mut moves = Vec::new();
    moves.extend(gpus.iter().find(is_other).map(|other| to_gpu(&other.id)));
    moves.extend(Path::new(MESA_VENDOR_FILE).exists().then(software));
    moves.push(to_gpu(&own.id));
    moves
}
