//! A queue, and the replies that it still owes.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::fences::{Fence, Fences};
use crate::limits::MAX_HELD_REPLIES;
use crate::render::Timeline;
use crate::virtio::{Chain, ReplySlot, Ring, Virtqueue};

/// What a reply waits for.
#[derive(Clone, Copy, Default)]
pub struct Wait {
    /// The earlier replies on this timeline. To the guest, one fence signals all before it too.
    pub turn: Option<Timeline>,
    pub fence: Option<Fence>,
}

struct Held {
    slot: ReplySlot,
    reply: Vec<u8>,
    fence: Option<Fence>,
}

pub struct Lane {
    pub queue: Virtqueue,
    /// No list in it is empty. Replies without a timeline are here only while the ring is stopped.
    held: HashMap<Option<Timeline>, VecDeque<Held>>,
}

impl Lane {
    pub fn new(ring: Arc<dyn Ring>) -> Self {
        Self { queue: Virtqueue::new(ring), held: HashMap::new() }
    }

    pub fn is_settled(&self) -> bool {
        self.held.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.held.values().map(VecDeque::len).sum::<usize>() >= MAX_HELD_REPLIES
    }

    pub fn pop(&mut self) -> Option<Chain> {
        if self.is_full() { None } else { self.queue.pop() }
    }

    pub fn reply(&mut self, slot: ReplySlot, reply: Vec<u8>, Wait { turn, fence }: Wait) {
        let is_ready = fence.is_none() && !self.held.contains_key(&turn);
        if !(is_ready && self.queue.complete(&slot, &reply)) {
            self.held.entry(turn).or_default().push_back(Held { slot, reply, fence });
        }
    }

    /// Sends the replies whose wait is over, and interrupts the guest.
    pub fn release(&mut self, fences: &Fences) {
        self.held.retain(|_, replies| {
            while let Some(Held { slot, reply, fence }) = replies.front()
                && fence.is_none_or(|fence| fences.has_passed(fence))
                && self.queue.complete(slot, reply)
            {
                replies.pop_front();
            }
            !replies.is_empty()
        });
        self.queue.notify();
    }

    /// Forgets what is owed to a driver that has gone.
    pub fn forget_stale(&mut self) {
        let epoch = self.queue.epoch();
        self.held.retain(|_, replies| {
            replies.retain(|held| held.slot.epoch() == epoch);
            !replies.is_empty()
        });
    }
}
