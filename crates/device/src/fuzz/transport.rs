//! What a guest can write by itself: its rings, and the registers of the PCI function.

use vfio_bindings::bindings::vfio::VFIO_PCI_CONFIG_REGION_INDEX;
use virtgpud_fuzzing::Choices;
use virtgpud_test_vmm::command::BGRX;
use virtgpud_test_vmm::ring::{DESCRIPTOR_BYTES, ENTRIES_OFFSET, IDX_OFFSET};
use virtgpud_test_vmm::virtio_gpu::CMD_GET_DISPLAY_INFO;
use vm_memory::{Bytes, GuestAddress};

use super::rig::{REGION_BYTES, Rig};
use crate::testing::driver::{QUEUE_SIZE, RING_BYTES, ring_layout};
use crate::transport::vfio_user::layout::{DEVICE_CFG, ISR_CFG, MSIX_BAR, NOTIFY_CFG, VIRTIO_BAR};

/// A command that a descriptor may point at.
const REQUEST: u64 = 0x1000;
/// A table of descriptors that an indirect descriptor may point at.
const INDIRECT_TABLE: u64 = 0x2000;
/// Where virtio's capabilities begin in the PCI configuration space.
const VIRTIO_CAPABILITIES: u64 = 0x4c;

/// Fuzzes raw descriptors and indices.
pub fn rings(bytes: &[u8]) {
    let choose = &mut Choices::new(bytes);
    let rig = Rig::take(false);
    rig.restart(choose.pick(&[u32::MAX, 0]));
    while choose.has_more() {
        write_to_ring(&rig, choose);
    }
    rig.check_recovery();
}

/// Makes one change to a ring, or to the memory that it points at.
fn write_to_ring(rig: &Rig, choose: &mut Choices) {
    let ring = ring_layout(choose.below(2) as usize);
    let slot = u64::from(choose.below(QUEUE_SIZE.into()));
    match choose.below(6) {
        // A descriptor, whose buffer may cross the end of a region or of all memory.
        0 | 1 => {
            let places = [REQUEST, INDIRECT_TABLE, 0, REGION_BYTES - 8, 3 * REGION_BYTES - 8];
            let address = choose.pick(&places) as u32;
            let address_high = choose.pick(&[0, 0, 0, u32::MAX]);
            let length = choose.pick(&[0, 24, 48]);
            let flags_and_next = choose.below(8) | choose.below(18) << 16;
            let descriptor = [
                address + choose.below(3),
                address_high,
                choose.word().wrapping_add(length),
                flags_and_next,
            ];
            let table = choose.pick(&[ring.descriptors, INDIRECT_TABLE]);
            rig.put(table + slot * DESCRIPTOR_BYTES, descriptor);
        }
        // An entry of the available ring.
        2 => rig.put(ring.available + ENTRIES_OFFSET + slot * 2, choose.word() as u16),
        // A 2D command, with the body of one that makes a resource.
        3 => {
            let command = CMD_GET_DISPLAY_INFO + choose.below(12);
            rig.put(REQUEST, [command, choose.word(), 1, 0, 0, 0, 1, BGRX, 8, 8]);
        }
        // Any bytes, anywhere in either ring.
        4 => {
            let address = GuestAddress(choose.below(2 * RING_BYTES as u32).into());
            rig.memory.write_slice(choose.bytes(32), address).unwrap();
        }
        // The available index, which sets the device to work.
        _ => {
            rig.put(ring.available + IDX_OFFSET, choose.word() as u16);
            rig.settle();
        }
    }
}

/// Fuzzes accesses to the registers.
pub fn pci(bytes: &[u8]) {
    const BAR: u32 = VIRTIO_BAR.index;
    const CONFIG: u32 = VFIO_PCI_CONFIG_REGION_INDEX;
    const REGIONS: [u32; 8] = [BAR, BAR, BAR, CONFIG, CONFIG, MSIX_BAR.index, 0, u32::MAX];
    const STARTS: [u64; 8] = [
        0,
        0,
        0,
        VIRTIO_CAPABILITIES,
        ISR_CFG.start,
        DEVICE_CFG.start,
        NOTIFY_CFG.start,
        u64::MAX - 63,
    ];
    let choose = &mut Choices::new(bytes);
    let rig = Rig::take(false);
    while choose.has_more() {
        let region = choose.pick(&REGIONS);
        let offset = choose.pick(&STARTS) + u64::from(choose.below(64));
        let length: usize = choose.pick(&[4, 2, 1, 8, 0, 3, 300]);
        match choose.below(8) {
            0 => write_to_ring(&rig, choose),
            1 | 2 => rig.function().read(region, offset, &mut vec![0; length]),
            _ => {
                let data = [choose.word(), choose.word()].repeat(length.div_ceil(8));
                rig.function().write(region, offset, &bytemuck::cast_slice(&data)[..length]);
            }
        }
    }
    rig.check_recovery();
}
