//! The driver's side of a split virtqueue. Each request has a slot, with a place for it and its reply.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use vhost::VringConfigData;
use virtio_bindings::virtio_ring::{VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};
use virtio_queue::desc::split::Descriptor;
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

/// No more requests than this may be out at once.
const SLOTS: u16 = 32;
pub const SIZE: u16 = 2 * SLOTS;
const PAGE: u64 = 4096;
/// The three tables have a page each, and so has each descriptor's buffer.
pub const BYTES: u64 = (3 + SIZE as u64) * PAGE;

/// The type, the flags and the lower half of the fence.
pub type Reply = [u32; 3];

pub struct Ring {
    start: u64,
    pub kick: EventFd,
    pub call: EventFd,
    sent: u16,
    received: u16,
}

impl Ring {
    pub fn new(start: u64) -> Result<Self> {
        let event = || EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK);
        Ok(Self { start, kick: event()?, call: event()?, sent: 0, received: 0 })
    }

    fn page(&self, index: u16) -> u64 {
        self.start + u64::from(index) * PAGE
    }

    /// `base` is where this process has the guest's memory.
    pub fn addresses(&self, base: u64) -> VringConfigData {
        VringConfigData {
            queue_max_size: SIZE,
            queue_size: SIZE,
            desc_table_addr: base + self.page(0),
            avail_ring_addr: base + self.page(1),
            used_ring_addr: base + self.page(2),
            ..VringConfigData::default()
        }
    }

    pub fn send(&mut self, ram: &GuestMemoryMmap, request: &[u8]) -> Result<()> {
        let head = self.sent % SLOTS * 2;
        let (place, room) = (self.page(3 + head), self.page(4 + head));
        ram.write_slice(request, GuestAddress(place))?;
        let chain = [
            Descriptor::new(place, request.len() as u32, VRING_DESC_F_NEXT as u16, head + 1),
            Descriptor::new(room, PAGE as u32, VRING_DESC_F_WRITE as u16, 0),
        ];
        for (index, descriptor) in (u64::from(head)..).zip(chain) {
            ram.write_obj(descriptor, GuestAddress(self.page(0) + index * 16))?;
        }
        ram.write_obj(head, GuestAddress(self.page(1) + 4 + u64::from(self.sent % SIZE) * 2))?;
        self.sent = self.sent.wrapping_add(1);
        ram.store(self.sent, GuestAddress(self.page(1) + 2), SeqCst)?;
        Ok(self.kick.write(1)?)
    }

    pub fn receive(&mut self, ram: &GuestMemoryMmap) -> Result<Option<Reply>> {
        if ram.load::<u16>(GuestAddress(self.page(2) + 2), SeqCst)? == self.received {
            return Ok(None);
        }
        let entry = self.page(2) + 4 + u64::from(self.received % SIZE) * 8;
        self.received = self.received.wrapping_add(1);
        let head: u16 = ram.read_obj(GuestAddress(entry))?;
        Ok(Some(ram.read_obj(GuestAddress(self.page(4 + head % SIZE)))?))
    }
}
