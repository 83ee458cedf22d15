//! The PCI configuration space. Registers and bits have their names from Linux's `pci_regs.h`, and
//! from section 4.1 of virtio 1.3.

use virtio_bindings::virtio_ids::{
    VIRTIO_ID_CONSOLE, VIRTIO_ID_GPU, VIRTIO_ID_INPUT, VIRTIO_ID_SOUND,
};

use super::layout::{
    COMMON_CFG, DEVICE_CFG, ISR_CFG, MSIX_BAR, MSIX_PBA_OFFSET, MSIX_TABLE_OFFSET, NOTIFY_CFG,
    NOTIFY_OFF_MULTIPLIER, SHARED_BAR_INDEX, VIRTIO_BAR, num_vectors,
};
use crate::virtio::SharedRegion;

pub const PCI_CFG_SPACE_SIZE: usize = 256;

// The header's registers.
const PCI_VENDOR_ID: usize = 0x00;
const PCI_DEVICE_ID: usize = 0x02;
const PCI_COMMAND: usize = 0x04;
const PCI_STATUS: usize = 0x06;
const PCI_REVISION_ID: usize = 0x08;
const PCI_CLASS_DEVICE: usize = 0x0a;
const PCI_BASE_ADDRESS_0: usize = 0x10;
const PCI_SUBSYSTEM_VENDOR_ID: usize = 0x2c;
const PCI_SUBSYSTEM_ID: usize = 0x2e;
const PCI_CAPABILITY_LIST: usize = 0x34;
const PCI_INTERRUPT_LINE: usize = 0x3c;

const PCI_COMMAND_MEMORY: u16 = 1 << 1;
const PCI_COMMAND_MASTER: u16 = 1 << 2;
const PCI_COMMAND_INTX_DISABLE: u16 = 1 << 10;
const PCI_STATUS_CAP_LIST: u16 = 1 << 4;
const PCI_BASE_ADDRESS_MEM_TYPE_64: u32 = 1 << 2;
const PCI_BASE_ADDRESS_MEM_PREFETCH: u32 = 1 << 3;

const PCI_VENDOR_ID_REDHAT_QUMRANET: u16 = 0x1af4;
const PCI_SUBDEVICE_ID_QEMU: u16 = 0x1100;
/// A device without the legacy interface has this id plus its virtio device id, and this revision.
const VIRTIO_PCI_DEVICE_ID_BASE: u16 = 0x1040;
const VIRTIO_PCI_REVISION: u8 = 1;

pub const PCI_CLASS_DISPLAY_VGA: u16 = 0x0300;
const PCI_CLASS_DISPLAY_OTHER: u16 = 0x0380;
const PCI_CLASS_MULTIMEDIA_AUDIO: u16 = 0x0401;
const PCI_CLASS_COMMUNICATION_OTHER: u16 = 0x0780;
const PCI_CLASS_INPUT_OTHER: u16 = 0x0980;
const PCI_CLASS_NOT_DEFINED: u16 = 0x0000;

// The fields that begin every capability, and the two kinds that we have.
const PCI_CAP_LIST_ID: usize = 0;
const PCI_CAP_LIST_NEXT: usize = 1;
const PCI_CAP_ID_VNDR: u8 = 0x09;
const PCI_CAP_ID_MSIX: u8 = 0x11;

// The MSI-X capability.
const PCI_MSIX_FLAGS: usize = 2;
const PCI_MSIX_TABLE: usize = 4;
const PCI_MSIX_PBA: usize = 8;
const PCI_CAP_MSIX_SIZEOF: usize = 12;
const PCI_MSIX_FLAGS_MASKALL: u16 = 1 << 14;
const PCI_MSIX_FLAGS_ENABLE: u16 = 1 << 15;

// `virtio_pci_cap`, which says where in a BAR one of virtio's structures lies.
const VIRTIO_PCI_CAP_LEN: usize = 2;
const VIRTIO_PCI_CAP_CFG_TYPE: usize = 3;
const VIRTIO_PCI_CAP_BAR: usize = 4;
const VIRTIO_PCI_CAP_ID: usize = 5;
const VIRTIO_PCI_CAP_OFFSET: usize = 8;
const VIRTIO_PCI_CAP_LENGTH: usize = 12;
/// Two kinds of capability have a fifth word: `notify_off_multiplier` and `pci_cfg_data`. The
/// others are padded to the same size.
const VIRTIO_PCI_NOTIFY_CAP_MULT: usize = 16;
const VIRTIO_PCI_CFG_CAP_DATA: usize = 16;
const VIRTIO_PCI_CAP_SIZEOF: usize = 20;
// `virtio_pci_cap64` goes on with the upper halves of the offset and the length.
const VIRTIO_PCI_CAP64_LENGTH_HI: usize = 20;
const VIRTIO_PCI_CAP64_SIZEOF: usize = 24;

// The values of `cfg_type`.
const VIRTIO_PCI_CAP_COMMON_CFG: u8 = 1;
const VIRTIO_PCI_CAP_NOTIFY_CFG: u8 = 2;
const VIRTIO_PCI_CAP_ISR_CFG: u8 = 3;
const VIRTIO_PCI_CAP_DEVICE_CFG: u8 = 4;
const VIRTIO_PCI_CAP_PCI_CFG: u8 = 5;
const VIRTIO_PCI_CAP_SHARED_MEMORY_CFG: u8 = 8;

/// Where the list of capabilities begins: just after the header.
const MSIX_CAPABILITY: usize = 0x40;
/// The first of virtio's capabilities. Through it, firmware reaches a BAR that it has not mapped.
const PCI_CFG_CAPABILITY: usize = MSIX_CAPABILITY + PCI_CAP_MSIX_SIZEOF;
/// The capabilities of virtio that every function has, from that one on.
const NUM_VIRTIO_CAPABILITIES: usize = 5;
const SHARED_MEMORY_CAPABILITY: usize =
    PCI_CFG_CAPABILITY + NUM_VIRTIO_CAPABILITIES * VIRTIO_PCI_CAP_SIZEOF;

/// The class code that goes with a virtio device id.
pub fn default_class(device_id: u32) -> u16 {
    match device_id {
        VIRTIO_ID_CONSOLE => PCI_CLASS_COMMUNICATION_OTHER,
        VIRTIO_ID_GPU => PCI_CLASS_DISPLAY_OTHER,
        VIRTIO_ID_INPUT => PCI_CLASS_INPUT_OTHER,
        VIRTIO_ID_SOUND => PCI_CLASS_MULTIMEDIA_AUDIO,
        _ => PCI_CLASS_NOT_DEFINED,
    }
}

/// The offset of the base address register with this `index`.
fn bar_register(index: u32) -> usize {
    PCI_BASE_ADDRESS_0 + index as usize * size_of::<u32>()
}

/// A function's configuration space. The VMM emulates the MSI-X table and decodes the BARs, so
/// what the guest writes to those registers is only stored.
#[derive(Clone)]
pub struct ConfigSpace {
    bytes: [u8; PCI_CFG_SPACE_SIZE],
    /// A mask of the bits that the guest may change.
    writable: [u8; PCI_CFG_SPACE_SIZE],
}

impl ConfigSpace {
    /// The space as it is after a reset, for a device with this virtio id and PCI class.
    pub fn new(device_id: u32, class: u16, num_queues: usize) -> Self {
        let mut space = Self { bytes: [0; _], writable: [0; _] };
        space.add_header(device_id, class);
        space.add_msix_capability(num_vectors(num_queues));
        space.add_virtio_capabilities();
        space
    }

    fn add_header(&mut self, device_id: u32, class: u16) {
        self.set(PCI_VENDOR_ID, PCI_VENDOR_ID_REDHAT_QUMRANET);
        self.set(PCI_DEVICE_ID, VIRTIO_PCI_DEVICE_ID_BASE + device_id as u16);
        self.set(PCI_STATUS, PCI_STATUS_CAP_LIST);
        self.set(PCI_REVISION_ID, VIRTIO_PCI_REVISION);
        self.set(PCI_CLASS_DEVICE, class);
        self.set(PCI_SUBSYSTEM_VENDOR_ID, PCI_VENDOR_ID_REDHAT_QUMRANET);
        self.set(PCI_SUBSYSTEM_ID, PCI_SUBDEVICE_ID_QEMU);
        self.set(PCI_CAPABILITY_LIST, MSIX_CAPABILITY as u8);

        self.allow(PCI_COMMAND, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE);
        self.allow(PCI_INTERRUPT_LINE, u8::MAX);
        for bar in [MSIX_BAR, VIRTIO_BAR] {
            // The guest learns a BAR's size from the low bits that it cannot set.
            self.allow(bar_register(bar.index), !(bar.size - 1));
        }
    }

    fn add_msix_capability(&mut self, num_vectors: usize) {
        let start = MSIX_CAPABILITY;
        self.set(start + PCI_CAP_LIST_ID, PCI_CAP_ID_MSIX);
        self.set(start + PCI_CAP_LIST_NEXT, PCI_CFG_CAPABILITY as u8);
        // The flags' low bits are the table's size less one.
        self.set(start + PCI_MSIX_FLAGS, num_vectors as u16 - 1);
        self.set(start + PCI_MSIX_TABLE, MSIX_TABLE_OFFSET | MSIX_BAR.index);
        self.set(start + PCI_MSIX_PBA, MSIX_PBA_OFFSET | MSIX_BAR.index);
        self.allow(start + PCI_MSIX_FLAGS, PCI_MSIX_FLAGS_MASKALL | PCI_MSIX_FLAGS_ENABLE);
    }

    fn add_virtio_capabilities(&mut self) {
        let structures: [_; NUM_VIRTIO_CAPABILITIES] = [
            (VIRTIO_PCI_CAP_PCI_CFG, 0..0),
            (VIRTIO_PCI_CAP_COMMON_CFG, COMMON_CFG),
            (VIRTIO_PCI_CAP_ISR_CFG, ISR_CFG),
            (VIRTIO_PCI_CAP_DEVICE_CFG, DEVICE_CFG),
            (VIRTIO_PCI_CAP_NOTIFY_CFG, NOTIFY_CFG),
        ];
        for (index, (cfg_type, range)) in structures.iter().enumerate() {
            let start = PCI_CFG_CAPABILITY + index * VIRTIO_PCI_CAP_SIZEOF;
            self.set(start + PCI_CAP_LIST_ID, PCI_CAP_ID_VNDR);
            if index + 1 < structures.len() {
                self.set(start + PCI_CAP_LIST_NEXT, (start + VIRTIO_PCI_CAP_SIZEOF) as u8);
            }
            self.set(start + VIRTIO_PCI_CAP_LEN, VIRTIO_PCI_CAP_SIZEOF as u8);
            self.set(start + VIRTIO_PCI_CAP_CFG_TYPE, *cfg_type);
            self.set(start + VIRTIO_PCI_CAP_BAR, VIRTIO_BAR.index as u8);
            self.set(start + VIRTIO_PCI_CAP_OFFSET, range.start as u32);
            self.set(start + VIRTIO_PCI_CAP_LENGTH, (range.end - range.start) as u32);
            if *cfg_type == VIRTIO_PCI_CAP_NOTIFY_CFG {
                self.set(start + VIRTIO_PCI_NOTIFY_CAP_MULT, NOTIFY_OFF_MULTIPLIER as u32);
            }
        }
        self.allow(PCI_CFG_CAPABILITY + VIRTIO_PCI_CAP_BAR, u8::MAX);
        for field in [VIRTIO_PCI_CAP_OFFSET, VIRTIO_PCI_CAP_LENGTH, VIRTIO_PCI_CFG_CAP_DATA] {
            self.allow(PCI_CFG_CAPABILITY + field, u32::MAX);
        }
    }

    /// Adds a BAR for the device's shared memory, and the capability by which its driver finds that.
    pub fn add_shared_region(&mut self, region: &SharedRegion) {
        let register = bar_register(SHARED_BAR_INDEX);
        self.set(register, PCI_BASE_ADDRESS_MEM_TYPE_64 | PCI_BASE_ADDRESS_MEM_PREFETCH);
        self.allow(register, !(region.bar_bytes - 1));

        let start = SHARED_MEMORY_CAPABILITY;
        self.set(start - VIRTIO_PCI_CAP_SIZEOF + PCI_CAP_LIST_NEXT, start as u8);
        self.set(start + PCI_CAP_LIST_ID, PCI_CAP_ID_VNDR);
        self.set(start + VIRTIO_PCI_CAP_LEN, VIRTIO_PCI_CAP64_SIZEOF as u8);
        self.set(start + VIRTIO_PCI_CAP_CFG_TYPE, VIRTIO_PCI_CAP_SHARED_MEMORY_CFG);
        self.set(start + VIRTIO_PCI_CAP_BAR, SHARED_BAR_INDEX as u8);
        self.set(start + VIRTIO_PCI_CAP_ID, region.id);
        self.set(start + VIRTIO_PCI_CAP_LENGTH, region.length as u32);
        self.set(start + VIRTIO_PCI_CAP64_LENGTH_HI, (region.length >> u32::BITS) as u32);
    }

    /// Sets the register at `offset`, which is as wide as `T`.
    fn set<T: bytemuck::Pod>(&mut self, offset: usize, value: T) {
        self.bytes[offset..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    }

    /// Lets the guest change the bits of `mask` in the register at `offset`.
    fn allow<T: bytemuck::Pod>(&mut self, offset: usize, mask: T) {
        self.writable[offset..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&mask));
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Stores a write by the guest, as far as its bits are writable.
    pub fn write(&mut self, offset: usize, data: &[u8]) {
        let registers = self.bytes.iter_mut().zip(self.writable).skip(offset);
        for ((byte, mask), new) in registers.zip(data) {
            *byte = *byte & !mask | new & mask;
        }
    }

    /// If an access of `size` bytes at `offset` is to `pci_cfg_data`, returns the offset and the
    /// length of the access to the virtio BAR that it stands for.
    pub fn redirect_to_bar(&self, offset: u64, size: usize) -> Option<(u64, usize)> {
        if offset != (PCI_CFG_CAPABILITY + VIRTIO_PCI_CFG_CAP_DATA) as u64 {
            return None;
        }
        let fields = &self.bytes[PCI_CFG_CAPABILITY..][VIRTIO_PCI_CAP_BAR..VIRTIO_PCI_CFG_CAP_DATA];
        let [bar, bar_offset, length]: [u32; 3] = bytemuck::pod_read_unaligned(fields);
        let length = length as usize;
        let is_valid = bar == VIRTIO_BAR.index && length <= size_of::<u32>() && length <= size;
        is_valid.then_some((bar_offset.into(), length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rustfmt::skip]
    #[test]
    fn a_gpu_has_these_registers_and_these_writable_bits() {
        let space = ConfigSpace::new(VIRTIO_ID_GPU, default_class(VIRTIO_ID_GPU), 2);
        let values: [u32; 64] = bytemuck::cast(space.bytes);
        assert_eq!(values[..44], [
            0x1050_1af4, 0x0010_0000, 0x0380_0001, 0, 0, 0, 0, 0,
            0, 0, 0, 0x1100_1af4, 0, 0x40, 0, 0,
            0x0002_4c11, 0x001, 0x801,
            0x0514_6009, 4, 0, 0, 0,
            0x0114_7409, 4, 0, 0x38, 0,
            0x0314_8809, 4, 0x1000, 4, 0,
            0x0414_9c09, 4, 0x2000, 0x100, 0,
            0x0214_0009, 4, 0x3000, 0x10, 4,
        ]);
        let masks: [u32; 64] = bytemuck::cast(space.writable);
        assert_eq!(masks[..24], [
            0, 0x0406, 0, 0, 0, 0xffff_f000, 0, 0,
            0xffff_c000, 0, 0, 0, 0, 0, 0, 0xff,
            0xc000_0000, 0, 0,
            0, 0xff, !0, !0, !0,
        ]);
        assert!(values[44..].iter().chain(&masks[24..]).all(|&word| word == 0));
    }
}
