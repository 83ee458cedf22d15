//! Taps: consumers that get every flush of a head, in order, and so may slow the guest.
//!
//! A flush of a 3D picture comes back from the renderer some time later, or never. So flushes are
//! numbered as they happen, and a tap knows which it is still owed and how many it has missed.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use virtgpud_base::sync::lock;
use virtgpud_screen::Screen;
use virtgpud_screen::limits::MAX_HEADS;

use crate::limits::TAP_FRAMES;

/// All open taps.
#[derive(Default)]
pub struct Taps(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    /// For each head, the number of its next flush.
    flushes: [u64; MAX_HEADS],
    /// The queue of each tap. A tap owns its queue, so a dropped tap leaves a dead entry.
    queues: Vec<Weak<Mutex<Queue>>>,
}

/// The state of one tap.
struct Queue {
    head: usize,
    /// The flushes that have been delivered, but not yet taken.
    screens: VecDeque<Screen>,
    /// The number of the flush that is due next.
    next: u64,
    /// Once the tap is closed, the number of the first flush that it does not get.
    end: Option<u64>,
    /// How many of its flushes were lost.
    missed: u64,
}

/// The consumer's end of a tap. Dropping it drops the flushes that it has not taken.
pub struct Tap(Arc<Mutex<Queue>>);

/// What a tap has for its consumer.
pub enum TapState {
    /// The picture of the next flush.
    Flush(Screen),
    /// Nothing yet.
    Waiting,
    /// The tap is closed, and has given out all that it will get. `missed` flushes were lost.
    Ended { missed: u64 },
}

impl Registry {
    fn wants(&mut self, head: usize) -> bool {
        self.queues().any(|queue| {
            let queue = lock(&queue);
            queue.head == head && queue.end.is_none()
        })
    }

    /// The queues of the taps that still exist.
    fn queues(&mut self) -> impl Iterator<Item = Arc<Mutex<Queue>>> {
        self.queues.retain(|queue| queue.strong_count() > 0);
        self.queues.iter().filter_map(Weak::upgrade)
    }
}

/// The consumers' side.
impl Taps {
    /// Opens a tap that gets each flush of `head` from now on.
    pub fn open(&self, head: usize) -> Tap {
        let mut registry = lock(&self.0);
        let next = registry.flushes[head];
        let queue = Queue { head, screens: VecDeque::new(), next, end: None, missed: 0 };
        let queue = Arc::new(Mutex::new(queue));
        registry.queues.push(Arc::downgrade(&queue));
        Tap(queue)
    }

    /// Closes a tap to further flushes. It still gets those that have already happened.
    pub fn close(&self, tap: &Tap) {
        let registry = lock(&self.0);
        let queue = &mut *lock(&tap.0);
        queue.end.get_or_insert(registry.flushes[queue.head]);
    }
}

impl Tap {
    /// Takes the next flush, if it has come.
    pub fn next(&self) -> TapState {
        let mut queue = lock(&self.0);
        match queue.screens.pop_front() {
            Some(screen) => TapState::Flush(screen),
            None if queue.end == Some(queue.next) => TapState::Ended { missed: queue.missed },
            None => TapState::Waiting,
        }
    }
}

/// The gpu thread's side.
impl Taps {
    /// Whether any tap wants the flushes of `head`.
    pub fn is_tapped(&self, head: usize) -> bool {
        lock(&self.0).wants(head)
    }

    /// Gives a flush its number, if any tap wants it. [`Self::deliver`] must follow.
    pub fn number_flush(&self, head: usize) -> Option<u64> {
        let mut registry = lock(&self.0);
        let is_wanted = registry.wants(head);
        let number = registry.flushes[head];
        registry.flushes[head] += u64::from(is_wanted);
        is_wanted.then_some(number)
    }

    /// Gives flush `number` to the taps of `head`. Without `screen`, that flush counts as lost. So
    /// does any earlier one that has not been delivered.
    pub fn deliver(&self, head: usize, number: u64, screen: Option<Screen>) {
        for queue in lock(&self.0).queues() {
            let queue = &mut *lock(&queue);
            if queue.head != head || number < queue.next {
                continue;
            }
            let next = (number + 1).min(queue.end.unwrap_or(u64::MAX));
            let mut missed = next - queue.next;
            let is_before_end = number < next;
            if is_before_end && let Some(screen) = &screen {
                queue.screens.push_back(screen.clone());
                missed -= 1;
            }
            queue.missed += missed;
            queue.next = next;
        }
    }

    /// Whether every open tap has room for another flush. While this is false, the device must take
    /// no command that could flush.
    pub fn have_room(&self) -> bool {
        lock(&self.0).queues().all(|queue| {
            let queue = lock(&queue);
            queue.end.is_some() || queue.screens.len() < TAP_FRAMES
        })
    }
}
