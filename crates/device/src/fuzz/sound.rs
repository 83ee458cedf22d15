//! A guest's requests and periods into the sound card.

use std::sync::{Arc, Mutex};

use tokio::task::yield_now;
use virtgpud_base::sync::lock;
use virtgpud_fuzzing::Choices;
use virtgpud_memory::Memory;
use virtio_queue::{Queue, QueueT};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use super::rig::{AVAILABLE, QUEUE_SIZE, USED};
use crate::sound::VirtioSound;
use crate::virtio::{Ring, RingState};

const MEMORY_BYTES: u32 = 0x8000;
const REQUEST: u32 = 0x1000;
const REPLY: u32 = 0x2000;

/// A ring in memory of its own, with one chain that is offered over and over.
struct Loop {
    queue: Mutex<Queue>,
    memory: Memory,
}

impl Ring for Loop {
    fn locked(&self, action: &mut dyn FnMut(RingState)) {
        let (queue, memory) = (&mut lock(&self.queue), self.memory.clone());
        action(RingState { queue, memory, epoch: 0, running: true, writable: true });
    }

    fn interrupt(&self) {}
}

impl Loop {
    fn new() -> Arc<Self> {
        let memory =
            GuestMemoryMmap::from_ranges(&[(GuestAddress(0), MEMORY_BYTES as usize)]).unwrap();
        let mut queue = Queue::new(QUEUE_SIZE).unwrap();
        queue.set_avail_ring_address(Some(AVAILABLE as u32), None);
        queue.set_used_ring_address(Some(USED as u32), None);
        queue.set_ready(true);
        Arc::new(Self { queue: queue.into(), memory: memory.into() })
    }

    /// `lengths` are those that the descriptors give for the request and for the reply.
    fn offer(&self, request: &[u32], lengths: [u32; 2]) {
        let (descriptors, index) = (
            [REQUEST, 0, lengths[0], 1 | 1 << 16, REPLY, 0, lengths[1], 2],
            GuestAddress(AVAILABLE + 2),
        );
        self.memory
            .write_slice(bytemuck::cast_slice(request), GuestAddress(REQUEST.into()))
            .unwrap();
        self.memory.write_obj(descriptors, GuestAddress(0)).unwrap();
        self.memory
            .write_obj(self.memory.read_obj::<u16>(index).unwrap().wrapping_add(1), index)
            .unwrap();
    }
}

pub fn sound(bytes: &[u8]) {
    virtgpud_base::sync::block_on(play(&mut Choices::new(bytes))).unwrap();
}

async fn play(choose: &mut Choices<'_>) -> anyhow::Result<()> {
    let (card, rings) = (Arc::<VirtioSound>::default(), [(); 4].map(|()| Loop::new()));
    card.set_rings(Some(rings.clone().map(|ring| ring as _)));
    let running = tokio::spawn(card.clone().run());
    let serve = async || {
        card.wake();
        for _ in 0..4 {
            yield_now().await;
        }
    };
    while choose.has_more() {
        let (ring, count) = (choose.pick(&[0, 0, 0, 2, 2, 1, 3]), choose.below(7));
        let first = if ring == 0 {
            choose.pick(&[0x100, 0x200, 0]) + choose.below(7)
        } else {
            choose.word()
        };
        let request = [vec![first], choose.words(count)].concat();
        let lengths = [4 + 4 * count, 64]
            .map(|right| if choose.below(4) == 3 { choose.word() } else { right });
        rings[ring].offer(&request, lengths);
        serve().await;
    }
    // Whatever went before, the card must still describe its stream.
    rings[0].memory.write_obj(0u32, GuestAddress(REPLY.into()))?;
    rings[0].offer(&[0x100, 0, 1, 32], [16, 36]);
    serve().await;
    assert_eq!(rings[0].memory.read_obj::<u32>(GuestAddress(REPLY.into()))?, 0x8000);
    assert!(!running.is_finished());
    Ok(())
}
