//! Taking requests from a ring and returning them, while the VMM may stop it at any moment.

use std::sync::Arc;

use log::warn;
use virtio_queue::{Queue, QueueOwnedT, QueueT};

use super::{Chain, Memory, ReplySlot};

/// A transport's ring.
pub trait Ring: Send + Sync {
    /// Runs `action` while nothing else can change the ring.
    fn locked(&self, action: &mut dyn FnMut(RingState));
    fn interrupt(&self);
}

pub struct RingState<'a> {
    pub queue: &'a mut Queue,
    pub memory: Memory,
    /// Changes when a driver starts afresh, but not over a pause.
    pub epoch: u64,
    /// Requests may be taken.
    pub running: bool,
    /// Replies may be written: the ring runs, or the VMM is waiting for it to drain.
    pub writable: bool,
}

pub struct Virtqueue {
    ring: Arc<dyn Ring>,
    interrupt_owed: bool,
}

impl Virtqueue {
    pub fn new(ring: Arc<dyn Ring>) -> Self {
        Self { ring, interrupt_owed: false }
    }

    fn with<T: Default>(&self, mut action: impl FnMut(RingState) -> T) -> T {
        let mut outcome = T::default();
        self.ring.locked(&mut |state| outcome = action(state));
        outcome
    }

    pub fn epoch(&self) -> u64 {
        self.with(|ring| ring.epoch)
    }

    pub fn is_running(&self) -> bool {
        self.with(|ring| ring.running)
    }

    pub fn memory(&self) -> Option<Memory> {
        self.with(|ring| Some(ring.memory))
    }

    /// The next request. Once this has returned `None`, the guest will kick for the one after.
    pub fn pop(&mut self) -> Option<Chain> {
        self.with(|ring| {
            if !ring.running {
                return None;
            }
            next_chain(ring).unwrap_or_else(|error| {
                warn!("the guest has corrupted a ring: {error}");
                None
            })
        })
    }

    /// Hands a request back with `reply`. Returns false if the ring is stopped: try again when it
    /// runs. A reply to a driver that is gone is dropped.
    pub fn complete(&mut self, slot: &ReplySlot, reply: &[u8]) -> bool {
        let mut used = false;
        let settled = self.with(|ring| {
            if ring.epoch == slot.epoch && ring.writable {
                let length = slot.write(&ring.memory, reply);
                used = ring.queue.add_used(&*ring.memory, slot.head, length).is_ok();
            }
            ring.epoch != slot.epoch || ring.writable
        });
        self.interrupt_owed |= used;
        settled
    }

    /// Interrupts the guest once for all that was completed since the last call, if it wants that.
    pub fn notify(&mut self) {
        if std::mem::take(&mut self.interrupt_owed)
            && self.with(|ring| ring.queue.needs_notification(&*ring.memory).unwrap_or(true))
        {
            self.ring.interrupt();
        }
    }
}

fn next_chain(ring: RingState) -> Result<Option<Chain>, virtio_queue::Error> {
    let (queue, memory) = (ring.queue, &*ring.memory);
    let mut descriptors = queue.iter(memory)?.next();
    // The guest may add a request just before it sees that we want kicks again.
    if descriptors.is_none() && queue.enable_notification(memory)? {
        descriptors = queue.iter(memory)?.next();
    }
    Ok(descriptors.map(|descriptors| Chain::read(descriptors, memory, ring.epoch)))
}
