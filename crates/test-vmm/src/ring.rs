//! The driver's side of a split virtqueue, with indirect descriptors and `VIRTIO_F_EVENT_IDX`.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::retry_on_intr;
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use crate::error::{Error, Result};
use crate::memory;
use crate::words::{bytes_of, wide};

const VIRTQ_DESC_F_NEXT: u32 = 1;
const VIRTQ_DESC_F_WRITE: u32 = 2;
const VIRTQ_DESC_F_INDIRECT: u32 = 4;

/// The size of a `virtq_desc`.
pub const DESCRIPTOR_BYTES: u64 = 16;
const AVAILABLE_ENTRY_BYTES: u64 = 2;
const USED_ENTRY_BYTES: u64 = 8;
// The available ring and the used ring both have `flags`, `idx`, their entries, and an event index.
pub const IDX_OFFSET: u64 = 2;
pub const ENTRIES_OFFSET: u64 = 4;
const EVENT_BYTES: u64 = 2;

/// The room for a reply is filled with this, so that a byte which the device leaves out shows.
const UNWRITTEN: u8 = 0xaa;

/// One buffer of a request: its address, its length, and whether the device writes to it.
pub type Buffer = (u64, u32, bool);

/// Where a [`Ring`] lies in guest memory.
#[derive(Clone, Debug)]
pub struct RingLayout {
    /// The number of descriptors: a power of two.
    pub size: u16,
    pub descriptors: u64,
    pub available: u64,
    pub used: u64,
    /// The memory for requests, replies and indirect tables. It is reused from its start when full.
    pub scratch: Range<u64>,
}

impl RingLayout {
    /// The place of the queue with this index in a [`crate::Ram`].
    pub fn in_ram(index: usize) -> Self {
        const FIRST_RING: u64 = 0x10000;
        const BYTES_PER_RING: u64 = 44 << 20;
        let start = FIRST_RING + index as u64 * BYTES_PER_RING;
        Self {
            size: 256,
            descriptors: start,
            available: start + 0x1000,
            used: start + 0x2000,
            scratch: start + 0x3000..start + BYTES_PER_RING,
        }
    }
}

/// A virtqueue, with the eventfds through which driver and device wake each other.
pub struct Ring {
    pub size: u16,
    pub descriptors: u64,
    pub available: u64,
    pub used: u64,
    /// The driver's notifications to the device.
    pub kick: OwnedFd,
    /// The device's interrupts.
    pub call: OwnedFd,
    /// The available ring's `idx`.
    pub next_available: u16,
    /// With `VIRTIO_F_EVENT_IDX`, the device says when it wants a kick. Without, each request gets one.
    pub has_event_index: bool,
    next_used: u16,
    scratch: Range<u64>,
    next_scratch: u64,
    /// For each descriptor that the device holds, the address at which its reply goes.
    outstanding: Vec<Option<u64>>,
    /// How long to wait for an interrupt.
    timeout: Duration,
}

impl Ring {
    /// Creates an empty ring, and zeroes its three tables.
    pub fn try_new(
        memory: &GuestMemoryMmap,
        layout: RingLayout,
        timeout: Duration,
    ) -> Result<Self> {
        let RingLayout { size, descriptors, available, used, scratch } = layout;
        let count = u64::from(size);
        for (address, bytes) in [
            (descriptors, count * DESCRIPTOR_BYTES),
            (available, ENTRIES_OFFSET + count * AVAILABLE_ENTRY_BYTES + EVENT_BYTES),
            (used, ENTRIES_OFFSET + count * USED_ENTRY_BYTES + EVENT_BYTES),
        ] {
            memory.write_slice(&vec![0; bytes as usize], GuestAddress(address))?;
        }
        Ok(Self {
            size,
            descriptors,
            available,
            used,
            kick: new_eventfd()?,
            call: new_eventfd()?,
            next_available: 0,
            has_event_index: true,
            next_used: 0,
            next_scratch: scratch.start,
            scratch,
            outstanding: vec![None; size.into()],
            timeout,
        })
    }

    /// Copies `bytes` into the ring's scratch memory, and returns their address.
    pub fn try_place(&mut self, memory: &GuestMemoryMmap, bytes: &[u8]) -> Result<u64> {
        if self.next_scratch + bytes.len() as u64 > self.scratch.end {
            self.next_scratch = self.scratch.start;
        }
        let address = self.next_scratch;
        self.next_scratch += (bytes.len() as u64).next_multiple_of(DESCRIPTOR_BYTES);
        memory.write_slice(bytes, GuestAddress(address))?;
        Ok(address)
    }

    /// Offers a request, cut into buffers of at most `piece` bytes, with `room` bytes for its reply.
    pub fn try_offer(
        &mut self,
        memory: &GuestMemoryMmap,
        request: &[u8],
        piece: usize,
        room: u32,
    ) -> Result<()> {
        let mut buffers = Vec::new();
        for part in request.chunks(piece) {
            buffers.push((self.try_place(memory, part)?, part.len() as u32, false));
        }
        if room > 0 {
            buffers.push((self.try_place(memory, &vec![UNWRITTEN; room as usize])?, room, true));
        }
        self.try_offer_buffers(memory, &buffers)
    }

    /// Offers a chain of buffers, valid or not, and kicks the device if it wants that.
    ///
    /// The reply is read from the first writable buffer.
    pub fn try_offer_buffers(
        &mut self,
        memory: &GuestMemoryMmap,
        buffers: &[Buffer],
    ) -> Result<()> {
        let head = self.outstanding.iter().position(Option::is_none).ok_or(Error::RingFull)?;
        let table = indirect_table(buffers);
        let table_address = self.try_place(memory, &table)?;
        let indirect = descriptor(table_address, table.len() as u32, VIRTQ_DESC_F_INDIRECT, 0);
        let slot = self.descriptors + head as u64 * DESCRIPTOR_BYTES;
        memory.write_slice(&indirect, GuestAddress(slot))?;
        let reply = buffers.iter().find(|(_, _, is_writable)| *is_writable);
        self.outstanding[head] = Some(reply.map_or(0, |(address, ..)| *address));

        let index = self.next_available;
        let entry = self.available_entry(index % self.size);
        memory.write_slice(&(head as u16).to_le_bytes(), GuestAddress(entry))?;
        self.next_available = index.wrapping_add(1);
        store(memory, self.available + IDX_OFFSET, self.next_available)?;

        let avail_event = self.used_entry(self.size);
        if !self.has_event_index || load(memory, avail_event)? == index {
            self.try_kick()?;
        }
        Ok(())
    }

    /// Forgets the requests that the device holds, so that their descriptors are offered again, as
    /// only a hostile driver would. Their replies can no longer be taken.
    pub fn forget_requests(&mut self) {
        self.outstanding.fill(None);
    }

    /// Tells the device to look at the ring.
    pub fn try_kick(&self) -> Result<()> {
        rustix::io::write(&self.kick, &1u64.to_ne_bytes())?;
        Ok(())
    }

    /// Counts the replies that have not been taken yet.
    pub fn try_replies_waiting(&self, memory: &GuestMemoryMmap) -> Result<u16> {
        Ok(load(memory, self.used + IDX_OFFSET)?.wrapping_sub(self.next_used))
    }

    /// Takes the next reply if there is one. If not, the device will interrupt when there is.
    pub fn try_poll(&mut self, memory: &GuestMemoryMmap) -> Result<Option<Vec<u8>>> {
        let used_event = self.available_entry(self.size);
        store(memory, used_event, self.next_used)?;
        if self.try_replies_waiting(memory)? == 0 {
            return Ok(None);
        }
        let entry = self.used_entry(self.next_used % self.size);
        let [head, length] = memory.read_obj::<[u32; 2]>(GuestAddress(entry))?.map(u32::from_le);
        self.next_used = self.next_used.wrapping_add(1);
        let Some(address) = self.outstanding.get_mut(head as usize).and_then(Option::take) else {
            return Err(Error::Protocol(format!("a reply for the idle descriptor {head}")));
        };
        if length == 0 {
            return Ok(Some(Vec::new()));
        }
        memory::read(memory, address, length as usize).map(Some)
    }

    /// Waits for the next reply. It sleeps until an interrupt, so a lost interrupt is a timeout.
    pub fn try_take(&mut self, memory: &GuestMemoryMmap) -> Result<Vec<u8>> {
        loop {
            if let Some(reply) = self.try_poll(memory)? {
                return Ok(reply);
            }
            wait_for_any(&mut [PollFd::new(&self.call, PollFlags::IN)], self.timeout)?;
            self.acknowledge_interrupt()?;
        }
    }

    pub(crate) fn acknowledge_interrupt(&self) -> Result<()> {
        rustix::io::read(&self.call, &mut [0; 8])?;
        Ok(())
    }

    /// The address of an entry of the available ring. `used_event` follows the last one.
    fn available_entry(&self, slot: u16) -> u64 {
        self.available + ENTRIES_OFFSET + u64::from(slot) * AVAILABLE_ENTRY_BYTES
    }

    /// The address of an entry of the used ring. `avail_event` follows the last one.
    fn used_entry(&self, slot: u16) -> u64 {
        self.used + ENTRIES_OFFSET + u64::from(slot) * USED_ENTRY_BYTES
    }
}

/// The bytes of a `virtq_desc`.
fn descriptor(address: u64, length: u32, flags: u32, next: usize) -> Vec<u8> {
    let [low, high] = wide(address);
    bytes_of(&[low, high, length, flags | (next as u32) << 16])
}

/// The descriptors of `buffers`, chained in their order.
fn indirect_table(buffers: &[Buffer]) -> Vec<u8> {
    let mut table = Vec::new();
    for (index, &(address, length, is_writable)) in buffers.iter().enumerate() {
        let next = index + 1;
        let mut flags = if is_writable { VIRTQ_DESC_F_WRITE } else { 0 };
        if next < buffers.len() {
            flags |= VIRTQ_DESC_F_NEXT;
        }
        table.extend(descriptor(address, length, flags, next));
    }
    table
}

/// Writes an index, and makes it visible before this thread reads any of the device's.
fn store(memory: &GuestMemoryMmap, address: u64, value: u16) -> Result<()> {
    memory.store(value, GuestAddress(address), SeqCst)?;
    fence(SeqCst);
    Ok(())
}

fn load(memory: &GuestMemoryMmap, address: u64) -> Result<u16> {
    Ok(memory.load(GuestAddress(address), SeqCst)?)
}

/// Creates an eventfd for kicks or for interrupts.
pub(crate) fn new_eventfd() -> Result<OwnedFd> {
    Ok(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)
}

/// Sleeps until one of `watched` is ready.
pub(crate) fn wait_for_any(watched: &mut [PollFd], timeout: Duration) -> Result<()> {
    let limit = Timespec::try_from(timeout).ok();
    match retry_on_intr(|| poll(watched, limit.as_ref()))? {
        0 => Err(Error::Timeout(timeout)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Ram;

    fn small_ring() -> (Ram, Ring) {
        let ram = Ram::try_new().unwrap();
        let layout = RingLayout { size: 2, ..RingLayout::in_ram(0) };
        let ring = Ring::try_new(&ram, layout, Duration::ZERO).unwrap();
        (ram, ring)
    }

    /// Plays the device: returns the descriptor `head` as the ring's first reply.
    fn use_descriptor(ram: &Ram, ring: &Ring, head: u32, length: u32) {
        ram.try_write(ring.used_entry(0), &bytes_of(&[head, length])).unwrap();
        store(ram, ring.used + IDX_OFFSET, 1).unwrap();
    }

    #[test]
    fn a_ring_is_full_until_the_device_answers() {
        let (ram, mut ring) = small_ring();
        ring.try_offer(&ram, b"one", 2, 8).unwrap();
        ring.try_offer(&ram, b"two", 2, 8).unwrap();
        assert!(matches!(ring.try_offer(&ram, b"three", 2, 8), Err(Error::RingFull)));
        assert!(matches!(ring.try_take(&ram), Err(Error::Timeout(_))));

        use_descriptor(&ram, &ring, 1, 3);
        assert_eq!(ring.try_take(&ram).unwrap(), [UNWRITTEN; 3]);
        ring.try_offer(&ram, b"three", 2, 8).unwrap();
    }

    #[test]
    fn a_reply_to_no_request_is_an_error() {
        for head in [0, u32::MAX] {
            let (ram, mut ring) = small_ring();
            use_descriptor(&ram, &ring, head, 0);
            assert!(matches!(ring.try_take(&ram), Err(Error::Protocol(_))));
        }
    }
}
