//! Looking again and again whether a GPU has room, which must cost next to nothing.

use std::path::Path;

use crate::drain::is_drained;
use crate::inventory::{self, HostGpu};
use crate::lease::Leases;

/// The host's GPUs as they were last listed. A whole listing can take a child process, so it is made again
/// only when sysfs has changed.
#[derive(Default)]
pub struct Vacancies {
    in_sysfs: Option<Vec<HostGpu>>,
    gpus: Vec<HostGpu>,
}

impl Vacancies {
    /// Whether a GPU that is not drained has fewer than `limit` VMs. Its driver is not tried.
    pub fn any(&mut self, limit: u32) -> bool {
        let in_sysfs = Some(inventory::list_in(Path::new("/sys")));
        if self.in_sysfs != in_sysfs {
            *self = Self { in_sysfs, gpus: inventory::list() };
        }
        let mut open = self.gpus.iter().filter(|gpu| !is_drained(&gpu.id)).flat_map(HostGpu::open);
        open.any(|(device, file)| Leases::new(&device, file).holders().len() < limit as usize)
    }
}
