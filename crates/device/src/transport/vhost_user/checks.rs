//! Checks of the VMM's messages that the daemon would take unchecked, or refuse without saying why.

use std::io;

use vhost::vhost_user::message::{FrontendReq, VhostUserMemory, VhostUserMemoryRegion};
use virtgpud_memory::check_memory_file;
use virtio_bindings::virtio_config::{
    VIRTIO_F_ACCESS_PLATFORM, VIRTIO_F_IN_ORDER, VIRTIO_F_NOTIFICATION_DATA, VIRTIO_F_RING_PACKED,
};
use vm_memory::ByteValued;

use super::message::Message;
use crate::virtio::UNSHARED_MEMORY;

/// Checks the messages of one connection.
pub struct Checker {
    offered_features: u64,
    /// The VMM has sent at least one region of memory.
    has_memory: bool,
}

impl Checker {
    pub fn new(offered_features: u64) -> Self {
        Self { offered_features, has_memory: false }
    }

    /// Fails, with a reason for the user, if `message` must not reach the daemon.
    pub fn check(&mut self, message: &Message) -> io::Result<()> {
        match message.request() {
            // QEMU leaves out the memory that it cannot share, and says nothing of it. If that is
            // all of it, QEMU sends an empty table or none, and the daemon's error names no cause.
            Some(FrontendReq::SET_MEM_TABLE) if message.fds.is_empty() => {
                Err(io::Error::other(UNSHARED_MEMORY))
            }
            Some(FrontendReq::SET_VRING_ADDR) if !self.has_memory => {
                Err(io::Error::other(UNSHARED_MEMORY))
            }
            Some(FrontendReq::SET_MEM_TABLE | FrontendReq::ADD_MEM_REG) => {
                self.has_memory = true;
                check_regions(message)
            }
            Some(FrontendReq::SET_FEATURES) => {
                let accepted = message.payload_as_u64().unwrap_or(0);
                refuse_features(accepted & !self.offered_features)
            }
            _ => Ok(()),
        }
    }
}

/// Fails if a region of memory is longer than its file. The daemon lets the device use a region
/// before it calls `update_memory`, so a check there would come too late.
fn check_regions(message: &Message) -> io::Result<()> {
    // A table begins with its count, and a single region with as many bytes of padding.
    let regions = message.payload().get(size_of::<VhostUserMemory>()..).unwrap_or_default();
    let regions = regions
        .chunks(size_of::<VhostUserMemoryRegion>())
        .filter_map(VhostUserMemoryRegion::from_slice);
    for (region, file) in regions.zip(&message.fds) {
        check_memory_file(file, region.mmap_offset, region.memory_size)?;
    }
    Ok(())
}

/// Fails if there are any `unoffered` features, and names the options that turned them on. QEMU
/// promises the guest what its device's options say, without asking us.
fn refuse_features(unoffered: u64) -> io::Result<()> {
    if unoffered == 0 {
        return Ok(());
    }
    let name = |bit| match bit {
        VIRTIO_F_ACCESS_PLATFORM => "iommu_platform=on".into(),
        VIRTIO_F_RING_PACKED => "packed=on".into(),
        VIRTIO_F_IN_ORDER => "in_order=on".into(),
        VIRTIO_F_NOTIFICATION_DATA => "notification_data=on".into(),
        _ => format!("feature bit {bit}"),
    };
    let bits = (0..u64::BITS).filter(|bit| unoffered & 1 << bit != 0);
    let names = bits.map(name).collect::<Vec<String>>().join(" and ");
    Err(io::Error::other(format!("virtgpud lacks {names}; turn that off in the VMM's device")))
}
