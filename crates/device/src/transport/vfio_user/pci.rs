//! The PCI configuration space, and where the virtio structures lie in the BARs.

use std::ops::Range;

pub const CONFIG_BYTES: usize = 256;
/// BAR 0 stays unused, since Windows takes it for a framebuffer. Each is a number and a size.
pub const MSIX_BAR: (u32, u32) = (1, 0x1000);
pub const VIRTIO_BAR: (u32, u32) = (4, 0x4000);

pub const COMMON: Range<u64> = 0..0x38;
pub const ISR: Range<u64> = 0x1000..0x1004;
pub const DEVICE: Range<u64> = 0x2000..0x2014;
pub const NOTIFY: Range<u64> = 0x3000..0x3010;

#[derive(Clone, Copy)]
pub struct Identity {
    pub virtio_id: u16,
    pub class: u16,
    /// At most four, for which `NOTIFY` has room.
    pub queues: usize,
}

/// One for config changes, and one for each queue.
pub fn vectors(queues: usize) -> usize {
    1 + queues
}

const COMMAND: usize = 0x04;
const FIRST_BAR: usize = 0x10;
const INTERRUPT_LINE: usize = 0x3c;
const MSIX_CAPABILITY: usize = 0x40;
const WINDOW_CAPABILITY: usize = 0x4c;
/// Through these bytes, firmware can reach a BAR that it has not mapped.
pub const WINDOW_DATA: usize = WINDOW_CAPABILITY + 16;

/// The VMM emulates the MSI-X table and decodes the BARs. What the guest writes here is only kept.
pub struct ConfigSpace {
    bytes: [u8; CONFIG_BYTES],
    writable: [u8; CONFIG_BYTES],
}

impl ConfigSpace {
    pub fn new(Identity { virtio_id, class, queues }: Identity) -> Self {
        let mut space = Self { bytes: [0; _], writable: [0; _] };
        // A virtio device of Red Hat's; it has capabilities; revision 1.
        space.define(
            0,
            &[0x1040_1af4 + (u32::from(virtio_id) << 16), 1 << 20, u32::from(class) << 16 | 1],
            &[],
        );
        space.define(0x2c, &[0x1100_1af4, 0, MSIX_CAPABILITY as u32], &[]);
        // Memory decoding, bus mastering, and turning INTx off.
        space.define(COMMAND, &[], &[0x0406]);
        space.define(INTERRUPT_LINE, &[], &[0xff]);
        for (bar, size) in [MSIX_BAR, VIRTIO_BAR] {
            space.define(FIRST_BAR + 4 * bar as usize, &[], &[!(size - 1)]);
        }

        let msix = 0x11 | (WINDOW_CAPABILITY as u32) << 8 | (vectors(queues) as u32 - 1) << 16;
        space.define(MSIX_CAPABILITY, &[msix, MSIX_BAR.0, MSIX_BAR.0 | 0x800], &[0xc000_0000]);
        space.define(WINDOW_CAPABILITY, &[], &[0, 0xff, !0, !0, !0]);
        let structures = [(5, 0..0), (1, COMMON), (3, ISR), (4, DEVICE), (2, NOTIFY)];
        for (index, (kind, range)) in structures.iter().enumerate() {
            // Each has a fifth word: the window's data, the spacing of the doorbells, or padding.
            let at = WINDOW_CAPABILITY + index * 20;
            let next = if index + 1 < structures.len() { at as u32 + 20 } else { 0 };
            let header = 0x09 | next << 8 | 20 << 16 | kind << 24;
            let (offset, length) = (range.start as u32, (range.end - range.start) as u32);
            space.define(
                at,
                &[header, VIRTIO_BAR.0, offset, length, if *range == NOTIFY { 4 } else { 0 }],
                &[],
            );
        }
        space
    }

    fn define(&mut self, at: usize, values: &[u32], writable: &[u32]) {
        for (target, words) in [(&mut self.bytes, values), (&mut self.writable, writable)] {
            target[at..][..size_of_val(words)].copy_from_slice(bytemuck::cast_slice(words));
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) {
        for ((byte, mask), new) in self.bytes.iter_mut().zip(self.writable).skip(offset).zip(data) {
            *byte = *byte & !mask | new & mask;
        }
    }

    /// The offset and the length in the virtio BAR that the window points at.
    pub fn window(&self) -> Option<(u64, usize)> {
        let fields = &self.bytes[WINDOW_CAPABILITY + 4..WINDOW_DATA];
        let [bar, offset, length]: [u32; 3] = bytemuck::pod_read_unaligned(fields);
        (bar == VIRTIO_BAR.0 && length <= 4).then_some((offset.into(), length as usize))
    }
}
