//! The common configuration structure (virtio 1.3, section 4.1.4.3).
//!
//! A write that the specification forbids is ignored.

use virtio_bindings::virtio_config::{VIRTIO_CONFIG_S_FEATURES_OK, VIRTIO_F_VERSION_1};
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;
use virtio_queue::{Queue, QueueT};

use super::pci::vectors;
use super::state::{Driver, NO_VECTOR};

const OFFERED_PAGE: u64 = 0x00;
const ACCEPTED_PAGE: u64 = 0x08;
const ACCEPTED_FEATURES: u64 = 0x0c;
const CONFIG_VECTOR: u64 = 0x10;
pub const STATUS: u64 = 0x14;
const QUEUE_SELECT: u64 = 0x16;
const QUEUE_SIZE: u64 = 0x18;
const QUEUE_VECTOR: u64 = 0x1a;
const QUEUE_ENABLE: u64 = 0x1c;
const QUEUE_ADDRESSES: u64 = 0x20;
const FEATURES_OK: u8 = VIRTIO_CONFIG_S_FEATURES_OK as u8;

/// 32 bits of a set of features.
fn page(features: u64, page: u32) -> u32 {
    if page < 2 { (features >> (32 * page)) as u32 } else { 0 }
}

impl Driver {
    /// The whole structure. The part about a queue is left out if there is no such queue.
    pub fn read_common(&self, offered: u64) -> Vec<u8> {
        let features = [
            self.offered_page,
            page(offered, self.offered_page),
            self.accepted_page,
            page(self.features, self.accepted_page),
        ];
        let status = u16::from_le_bytes([self.status, self.config_generation]);
        let general = [self.config_vector, self.queues.len() as u16, status, self.selected_queue];
        let mut bytes =
            [bytemuck::cast_slice::<_, u8>(&features), bytemuck::cast_slice(&general)].concat();
        if let Some((queue, vector)) = self.queues.get(usize::from(self.selected_queue)) {
            let settings = [queue.size(), *vector, queue.ready().into(), self.selected_queue];
            bytes.extend(settings.map(u16::to_le_bytes).as_flattened());
            let addresses = [queue.desc_table(), queue.avail_ring(), queue.used_ring()];
            bytes.extend(addresses.map(u64::to_le_bytes).as_flattened());
        }
        bytes
    }

    /// Any write but the one that resets the device.
    pub fn write_common(&mut self, offset: u64, data: &[u8], offered: u64) {
        let value = match *data {
            [a] => a.into(),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]),
            [_, _, _, _, _, _, _, _] if offset >= QUEUE_ADDRESSES => {
                self.write_common(offset, &data[..4], offered);
                return self.write_common(offset + 4, &data[4..], offered);
            }
            _ => return,
        };
        let exists = (value as usize) < vectors(self.queues.len());
        let vector = if exists { value as u16 } else { NO_VECTOR };
        let selected = self.queues.get_mut(usize::from(self.selected_queue));
        match (offset, data.len(), selected) {
            (OFFERED_PAGE, 4, _) => self.offered_page = value,
            (ACCEPTED_PAGE, 4, _) => self.accepted_page = value,
            (ACCEPTED_FEATURES, 4, _)
                if self.status & FEATURES_OK == 0 && self.accepted_page < 2 =>
            {
                let shift = 32 * self.accepted_page;
                self.features = self.features & !(0xffff_ffff << shift) | u64::from(value) << shift;
            }
            (CONFIG_VECTOR, 2, _) => self.config_vector = vector,
            (STATUS, 1, _) => self.advance(value as u8, offered),
            (QUEUE_SELECT, 2, _) => self.selected_queue = value as u16,
            (QUEUE_VECTOR, 2, Some((_, chosen))) => *chosen = vector,
            (QUEUE_SIZE | QUEUE_ENABLE, 2, Some((queue, _)))
            | (QUEUE_ADDRESSES.., 4, Some((queue, _)))
                if !queue.ready() =>
            {
                set_up(queue, offset, value)
            }
            _ => {}
        }
    }

    /// Status bits are cleared only by a reset. FEATURES_OK stays off if the features are not.
    fn advance(&mut self, status: u8, offered: u64) {
        let are_features_ok =
            self.features & !offered == 0 && self.features & 1 << VIRTIO_F_VERSION_1 != 0;
        self.status |= if are_features_ok { status } else { status & !FEATURES_OK };
        for (queue, _) in &mut self.queues {
            queue.set_event_idx(self.features & 1 << VIRTIO_RING_F_EVENT_IDX != 0);
        }
    }
}

/// The queue itself refuses a bad size or alignment, and every access to a ring is checked.
fn set_up(queue: &mut Queue, offset: u64, value: u32) {
    let (low, high) =
        if offset.is_multiple_of(8) { (Some(value), None) } else { (None, Some(value)) };
    match offset {
        QUEUE_SIZE => queue.set_size(value as u16),
        QUEUE_ENABLE => queue.set_ready(value == 1),
        0x20 | 0x24 => queue.set_desc_table_address(low, high),
        0x28 | 0x2c => queue.set_avail_ring_address(low, high),
        0x30 | 0x34 => queue.set_used_ring_address(low, high),
        _ => {}
    }
}
