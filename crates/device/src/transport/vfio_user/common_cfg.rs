//! Reads and writes of the common configuration structure (virtio 1.3, section 4.1.4.3).
//!
//! A write that the specification forbids is ignored.

use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;
use virtio_queue::{Queue, QueueT};

use super::layout::{
    CONFIG_MSIX_VECTOR, DEVICE_FEATURE_SELECT, DEVICE_STATUS, DRIVER_FEATURE,
    DRIVER_FEATURE_SELECT, QUEUE_DESC, QUEUE_DEVICE, QUEUE_DRIVER, QUEUE_ENABLE, QUEUE_MSIX_VECTOR,
    QUEUE_SELECT, QUEUE_SIZE, num_vectors,
};
use super::state::{FEATURES_OK, PciQueue, Registers, VIRTIO_MSI_NO_VECTOR};

/// The 32 bits of `features` that a `*_feature_select` register names.
fn feature_word(features: u64, select: u32) -> u32 {
    match select {
        0 => features as u32,
        1 => (features >> 32) as u32,
        _ => 0,
    }
}

impl Registers {
    /// The bytes of the whole structure, for a device that offers `device_features`. The fields of
    /// the selected queue are left out if there is no such queue.
    pub fn read_common_cfg(&self, device_features: u64) -> Vec<u8> {
        let device_feature = feature_word(device_features, self.device_feature_select);
        let driver_feature = feature_word(self.driver_features, self.driver_feature_select);
        let num_queues = self.queues.len() as u16;
        let mut bytes = Vec::new();
        bytes.extend(self.device_feature_select.to_le_bytes());
        bytes.extend(device_feature.to_le_bytes());
        bytes.extend(self.driver_feature_select.to_le_bytes());
        bytes.extend(driver_feature.to_le_bytes());
        bytes.extend(self.config_msix_vector.to_le_bytes());
        bytes.extend(num_queues.to_le_bytes());
        bytes.push(self.device_status);
        bytes.push(self.config_generation);
        bytes.extend(self.queue_select.to_le_bytes());
        if let Some(PciQueue { queue, msix_vector }) = self.queues.get(self.queue_select as usize) {
            let queue_enable = u16::from(queue.ready());
            let queue_notify_off = self.queue_select;
            bytes.extend(queue.size().to_le_bytes());
            bytes.extend(msix_vector.to_le_bytes());
            bytes.extend(queue_enable.to_le_bytes());
            bytes.extend(queue_notify_off.to_le_bytes());
            bytes.extend(queue.desc_table().to_le_bytes());
            bytes.extend(queue.avail_ring().to_le_bytes());
            bytes.extend(queue.used_ring().to_le_bytes());
        }
        bytes
    }

    /// Carries out any write but that of 0 to `device_status`, which is a reset.
    pub fn write_common_cfg(&mut self, offset: u64, data: &[u8], device_features: u64) {
        let value = match *data {
            [a] => a.into(),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]),
            // A driver may write a queue's address whole, or as two halves.
            _ if data.len() == size_of::<u64>() && offset >= QUEUE_DESC => {
                let (low, high) = data.split_at(4);
                self.write_common_cfg(offset, low, device_features);
                self.write_common_cfg(offset + 4, high, device_features);
                return;
            }
            _ => return,
        };
        let is_vector = (value as usize) < num_vectors(self.queues.len());
        let vector = if is_vector { value as u16 } else { VIRTIO_MSI_NO_VECTOR };
        let selected = self.queues.get_mut(self.queue_select as usize);
        match (offset, data.len(), selected) {
            (DEVICE_FEATURE_SELECT, 4, _) => self.device_feature_select = value,
            (DRIVER_FEATURE_SELECT, 4, _) => self.driver_feature_select = value,
            (DRIVER_FEATURE, 4, _) => self.write_driver_feature(value),
            (CONFIG_MSIX_VECTOR, 2, _) => self.config_msix_vector = vector,
            (DEVICE_STATUS, 1, _) => self.write_device_status(value as u8, device_features),
            (QUEUE_SELECT, 2, _) => self.queue_select = value as u16,
            (QUEUE_MSIX_VECTOR, 2, Some(selected)) => selected.msix_vector = vector,
            (QUEUE_SIZE | QUEUE_ENABLE, 2, Some(selected)) | (QUEUE_DESC.., 4, Some(selected)) => {
                configure_queue(&mut selected.queue, offset, value)
            }
            _ => {}
        }
    }

    fn write_driver_feature(&mut self, word: u32) {
        if self.are_features_ok() || self.driver_feature_select > 1 {
            return;
        }
        let shift = 32 * self.driver_feature_select;
        self.driver_features &= !(u64::from(u32::MAX) << shift);
        self.driver_features |= u64::from(word) << shift;
    }

    /// Adds the bits of `status`; only a reset clears any. FEATURES_OK stays off if the driver has
    /// accepted a feature that was not offered, or wants the legacy interface.
    fn write_device_status(&mut self, mut status: u8, device_features: u64) {
        let has_unoffered = self.driver_features & !device_features != 0;
        let is_legacy = self.driver_features & 1 << VIRTIO_F_VERSION_1 == 0;
        if has_unoffered || is_legacy {
            status &= !FEATURES_OK;
        }
        self.device_status |= status;
        let has_event_idx = self.driver_features & 1 << VIRTIO_RING_F_EVENT_IDX != 0;
        for PciQueue { queue, .. } in &mut self.queues {
            queue.set_event_idx(has_event_idx);
        }
    }
}

/// Writes a field of a queue, unless the queue is enabled already. The value needs no check here:
/// the queue refuses a bad size or alignment, and every access to a ring is checked.
fn configure_queue(queue: &mut Queue, offset: u64, value: u32) {
    const QUEUE_DESC_HI: u64 = QUEUE_DESC + 4;
    const QUEUE_DRIVER_HI: u64 = QUEUE_DRIVER + 4;
    const QUEUE_DEVICE_HI: u64 = QUEUE_DEVICE + 4;
    if queue.ready() {
        return;
    }
    match offset {
        QUEUE_SIZE => queue.set_size(value as u16),
        QUEUE_ENABLE => queue.set_ready(value == 1),
        QUEUE_DESC => queue.set_desc_table_address(Some(value), None),
        QUEUE_DESC_HI => queue.set_desc_table_address(None, Some(value)),
        QUEUE_DRIVER => queue.set_avail_ring_address(Some(value), None),
        QUEUE_DRIVER_HI => queue.set_avail_ring_address(None, Some(value)),
        QUEUE_DEVICE => queue.set_used_ring_address(Some(value), None),
        QUEUE_DEVICE_HI => queue.set_used_ring_address(None, Some(value)),
        _ => {}
    }
}
