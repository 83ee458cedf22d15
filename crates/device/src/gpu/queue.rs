//! A queue, and the replies that it still owes.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use virtgpud_ipc::renderer::Timeline;

use super::error::Error;
use super::renderer::{Fence, Renderer, Ticket};
use super::request::Header;
use crate::limits::MAX_HELD_REPLIES;
use crate::virtio::{Chain, ReplySlot, Ring, Virtqueue};

/// What a reply waits for.
#[derive(Clone, Copy, Default)]
pub struct Wait {
    /// The earlier replies on this timeline. To the guest, one fence signals all before it too.
    pub turn: Option<Timeline>,
    /// A request to the renderer, which may use guest memory until it is done.
    pub ticket: Option<Ticket>,
    pub fence: Option<Fence>,
}

/// Replies in one line go in order, and wait for none in another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Line {
    Fenced(Timeline),
    Renderer,
    /// They are held only while the ring is stopped.
    Plain,
}

struct Held {
    slot: ReplySlot,
    header: Header,
    reply: Vec<u8>,
    wait: Wait,
}

pub struct CommandQueue {
    pub ring: Virtqueue,
    /// No list in it is empty.
    held: HashMap<Line, VecDeque<Held>>,
}

impl CommandQueue {
    pub fn new(ring: Arc<dyn Ring>) -> Self {
        Self { ring: Virtqueue::new(ring), held: HashMap::new() }
    }

    pub fn is_settled(&self) -> bool {
        self.held.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.held.values().map(VecDeque::len).sum::<usize>() >= MAX_HELD_REPLIES
    }

    pub fn pop(&mut self) -> Option<Chain> {
        if self.is_full() { None } else { self.ring.pop() }
    }

    pub fn reply(&mut self, slot: ReplySlot, header: Header, reply: Vec<u8>, wait: Wait) {
        let unfenced = if wait.ticket.is_some() { Line::Renderer } else { Line::Plain };
        let line = wait.turn.map_or(unfenced, Line::Fenced);
        let is_ready = wait.ticket.is_none() && !self.held.contains_key(&line);
        if !(is_ready && self.ring.complete(&slot, &reply)) {
            self.held.entry(line).or_default().push_back(Held { slot, header, reply, wait });
        }
    }

    /// Makes a refusal of the reply that waits for `ticket`. Returns its request, if there is one.
    pub fn refuse(&mut self, ticket: Ticket, error: &Error) -> Option<Header> {
        let held =
            self.held.values_mut().flatten().find(|held| held.wait.ticket == Some(ticket))?;
        held.reply = error.encode(&held.header);
        Some(held.header)
    }

    /// Sends the replies whose wait is over, and interrupts the guest.
    pub fn release(&mut self, renderer: &Renderer) {
        self.held.retain(|_, replies| {
            while let Some(Held { slot, reply, wait, .. }) = replies.front()
                && wait.ticket.is_none_or(|ticket| renderer.is_done(ticket))
                && wait.fence.is_none_or(|fence| renderer.has_passed(fence))
                && self.ring.complete(slot, reply)
            {
                replies.pop_front();
            }
            !replies.is_empty()
        });
        self.ring.notify();
    }

    /// Forgets what is owed to a driver that has gone.
    pub fn forget_stale(&mut self) {
        let epoch = self.ring.epoch();
        self.held.retain(|_, replies| {
            replies.retain(|held| held.slot.epoch() == epoch);
            !replies.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::SeqCst;

    use virtgpud_base::sync::lock;
    use virtgpud_memory::Memory;
    use virtio_queue::{Queue, QueueT};
    use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

    use super::*;
    use crate::virtio::RingState;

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
        let mut commands = CommandQueue::new(ring.clone());
        let answer_all = |commands: &mut CommandQueue| {
            let answer = || {
                commands.pop().map(|c| {
                    commands.reply(c.reply, Header::default(), Vec::new(), Wait::default())
                })
            };
            std::iter::from_fn(answer).count()
        };

        assert_eq!(answer_all(&mut commands), 4096);
        ring.is_open.store(true, SeqCst);
        commands.release(&Renderer::default());
        assert_eq!(answer_all(&mut commands), 5000 - 4096);
        assert_eq!(ring.memory.read_obj::<u16>(GuestAddress(0x80002)).unwrap(), 5000);
    }
}
