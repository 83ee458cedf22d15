//! A queue, and the replies that it still owes.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::limits::MAX_HELD_REPLIES;
use crate::virtio::{Chain, ReplySlot, Ring, Virtqueue};

/// What a reply waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Nothing,
    /// The fenced replies before it. To the guest, one fence signals all earlier ones too.
    Turn,
    /// Its turn, and this fence of the renderer.
    Fence(u32),
}

pub struct Lane {
    pub queue: Virtqueue,
    held: VecDeque<(ReplySlot, Vec<u8>, Wait)>,
}

impl Lane {
    pub fn new(ring: Arc<dyn Ring>) -> Self {
        Self { queue: Virtqueue::new(ring), held: VecDeque::new() }
    }

    pub fn is_settled(&self) -> bool {
        self.held.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.held.len() >= MAX_HELD_REPLIES
    }

    pub fn pop(&mut self) -> Option<Chain> {
        if self.is_full() { None } else { self.queue.pop() }
    }

    pub fn reply(&mut self, slot: ReplySlot, reply: Vec<u8>, wait: Wait) {
        let is_ready = wait == Wait::Nothing || (wait == Wait::Turn && self.is_settled());
        if !(is_ready && self.queue.complete(&slot, &reply)) {
            self.held.push_back((slot, reply, wait));
        }
    }

    /// Sends the replies that wait for no fence after `passed`, and interrupts the guest.
    pub fn release(&mut self, passed: u32) {
        while let Some((slot, reply, wait)) = self.held.front() {
            let is_early =
                matches!(*wait, Wait::Fence(id) if id.wrapping_sub(passed).cast_signed() > 0);
            if is_early || !self.queue.complete(slot, reply) {
                break;
            }
            self.held.pop_front();
        }
        self.queue.notify();
    }

    /// Forgets what is owed to a driver that has gone.
    pub fn forget_stale(&mut self) {
        let epoch = self.queue.epoch();
        self.held.retain(|(slot, ..)| slot.epoch() == epoch);
    }
}
