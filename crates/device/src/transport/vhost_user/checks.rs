//! Messages of the VMM that the crate would take unchecked, or refuse without saying why.

use std::io;
use std::ops::Range;

use vhost::vhost_user::message::FrontendReq;
use virtgpud_memory::check_memory_file;
use virtio_bindings::virtio_config::{
    VIRTIO_F_ACCESS_PLATFORM, VIRTIO_F_IN_ORDER, VIRTIO_F_NOTIFICATION_DATA, VIRTIO_F_RING_PACKED,
};

use super::relay::Message;
use crate::virtio::UNSHARED_MEMORY;

/// Checks the messages of one connection.
#[derive(Default)]
pub struct Checker {
    /// The memory that the VMM has shared, by its addresses in the VMM's own process.
    shared: Vec<Range<u64>>,
}

impl Checker {
    pub fn check(&mut self, message: &Message, offered: u64) -> io::Result<()> {
        match message.request.try_into() {
            // QEMU leaves out the memory that it cannot share, and says nothing of it.
            Ok(FrontendReq::SET_MEM_TABLE) if message.fds.is_empty() => {
                Err(io::Error::other(UNSHARED_MEMORY))
            }
            Ok(FrontendReq::SET_MEM_TABLE) => {
                self.shared.clear();
                self.add_regions(message)
            }
            Ok(FrontendReq::ADD_MEM_REG) => self.add_regions(message),
            Ok(FrontendReq::REM_MEM_REG) => {
                for region in regions(message) {
                    self.shared.retain(|known| *known != region.addresses);
                }
                Ok(())
            }
            Ok(FrontendReq::SET_VRING_ADDR) => self.check_ring(message),
            Ok(FrontendReq::SET_FEATURES) => {
                check_features(message.number().unwrap_or(0) & !offered)
            }
            _ => Ok(()),
        }
    }

    fn add_regions(&mut self, message: &Message) -> io::Result<()> {
        for (Region { addresses, length, file_offset }, file) in regions(message).zip(&message.fds)
        {
            check_memory_file(file, file_offset, length)?;
            if !self.shared.contains(&addresses) {
                self.shared.push(addresses);
            }
        }
        Ok(())
    }

    /// The ring's index and flags come first, and then the address of its descriptors.
    fn check_ring(&self, message: &Message) -> io::Result<()> {
        let Some(address) = message.payload().get(8..16) else { return Ok(()) };
        let address = bytemuck::pod_read_unaligned(address);
        if self.shared.iter().any(|region| region.contains(&address)) {
            return Ok(());
        }
        Err(io::Error::other(UNSHARED_MEMORY))
    }
}

struct Region {
    addresses: Range<u64>,
    length: u64,
    file_offset: u64,
}

fn regions(message: &Message) -> impl Iterator<Item = Region> {
    message.payload().get(8..).unwrap_or_default().chunks_exact(32).map(|bytes| {
        let [_guest_address, length, start, file_offset]: [u64; 4] =
            bytemuck::pod_read_unaligned(bytes);
        Region { addresses: start..start.saturating_add(length), length, file_offset }
    })
}

/// QEMU promises the guest what its device's options say, without asking us.
fn check_features(unoffered: u64) -> io::Result<()> {
    let name = |bit| match bit {
        VIRTIO_F_ACCESS_PLATFORM => "iommu_platform=on".into(),
        VIRTIO_F_RING_PACKED => "packed=on".into(),
        VIRTIO_F_IN_ORDER => "in_order=on".into(),
        VIRTIO_F_NOTIFICATION_DATA => "notification_data=on".into(),
        _ => format!("feature bit {bit}"),
    };
    let names: Vec<String> = (0..64).filter(|bit| unoffered >> bit & 1 != 0).map(name).collect();
    if names.is_empty() {
        return Ok(());
    }
    let names = names.join(" and ");
    Err(io::Error::other(format!("virtgpud lacks {names}; turn that off in the VMM's device")))
}
