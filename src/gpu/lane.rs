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

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use virtio_queue::{Queue, QueueT};
    use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

    use super::*;
    use crate::sync::lock;
    use crate::virtio::{Memory, RingState};

    /// Full of empty requests, and closed to replies until it is opened.
    struct Crowded {
        queue: Mutex<Queue>,
        memory: Memory,
        is_open: AtomicBool,
    }

    impl Ring for Crowded {
        fn locked(&self, action: &mut dyn FnMut(RingState)) {
            let (memory, writable) = (self.memory.clone(), self.is_open.load(SeqCst));
            let queue = &mut lock(&self.queue);
            action(RingState { queue, memory, epoch: 0, running: true, writable });
        }

        fn interrupt(&self) {}
    }

    #[test]
    fn past_the_cap_on_held_replies_commands_wait_in_the_ring() {
        let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), 1 << 20)]).unwrap();
        let mut queue = Queue::new(8192).unwrap();
        queue.set_avail_ring_address(Some(0x40000), None);
        queue.set_used_ring_address(Some(0x80000), None);
        queue.set_ready(true);
        memory.write_obj(5000u16, GuestAddress(0x40002)).unwrap();
        let ring = Crowded { queue: queue.into(), memory: memory.into(), is_open: false.into() };
        let ring = Arc::new(ring);
        let mut lane = Lane::new(ring.clone());
        let answer_all = |lane: &mut Lane| {
            let answer = || lane.pop().map(|c| lane.reply(c.reply, Vec::new(), Wait::default()));
            std::iter::from_fn(answer).count()
        };

        assert_eq!(answer_all(&mut lane), 4096);
        ring.is_open.store(true, SeqCst);
        lane.release(&Fences::default());
        assert_eq!(answer_all(&mut lane), 5000 - 4096);
        assert_eq!(ring.memory.read_obj::<u16>(GuestAddress(0x80002)).unwrap(), 5000);
    }
}
