//! Messages of the VMM that the crate would take unchecked, or refuse without saying why.

use std::io;

use vhost::vhost_user::message::FrontendReq;
use virtio_bindings::virtio_config::{
    VIRTIO_F_ACCESS_PLATFORM, VIRTIO_F_IN_ORDER, VIRTIO_F_NOTIFICATION_DATA, VIRTIO_F_RING_PACKED,
};

use super::relay::Message;
use crate::memory::check_memory_file;

pub fn check_message(message: &Message, offered: u64) -> io::Result<()> {
    match message.request.try_into() {
        Ok(FrontendReq::SET_MEM_TABLE | FrontendReq::ADD_MEM_REG) => check_memory_files(message),
        Ok(FrontendReq::SET_FEATURES) => check_features(message.number().unwrap_or(0) & !offered),
        _ => Ok(()),
    }
}

fn check_memory_files(message: &Message) -> io::Result<()> {
    let regions = message.payload().get(8..).unwrap_or_default().chunks_exact(32);
    regions.zip(&message.fds).try_for_each(|(region, file)| {
        let [_, length, _, offset]: [u64; 4] = bytemuck::pod_read_unaligned(region);
        check_memory_file(file, offset, length)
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
