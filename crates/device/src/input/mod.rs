//! A virtio-input device (virtio 1.3, section 5.8) that delivers the console's reports.

mod description;

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use tokio::time::{Instant, sleep_until};
use virtgpud_base::sync::lock;
use virtgpud_ipc::evdev::{Event, Kind, Leds};
use virtgpud_ipc::input::InputDevice;
use virtgpud_saved as saved;
use virtio_bindings::virtio_ids::VIRTIO_ID_INPUT;

use self::description::describe;
use crate::limits::{COMMAND_BATCH, INPUT_RETURN_DEADLINE};
use crate::virtio::{QueueSet, Ring, VirtioDevice, Virtqueue, config_range};

// Event types and codes, from Linux's `input-event-codes.h`.
const EV_SYN: u16 = 0x00;
const EV_KEY: u16 = 0x01;
const EV_REL: u16 = 0x02;
const EV_ABS: u16 = 0x03;
const EV_LED: u16 = 0x11;
const EV_REP: u16 = 0x14;
const SYN_REPORT: u16 = 0;
const LED_NUML: u16 = 0;
const LED_CAPSL: u16 = 1;
const LED_SCROLLL: u16 = 2;

/// The size of `virtio_input_event`, which is all that goes either way: a type, a code and a value.
const EVENT_BYTES: usize = 8;
/// `eventq`, which goes to the guest, and `statusq`, which brings the keyboard's LEDs.
const NUM_QUEUES: usize = 2;

/// One input device, of any [`Kind`].
pub struct VirtioInput {
    /// This device's reports from the console, and its state for the console.
    console: InputDevice,
    /// The config space's `select` and `subsel`.
    selection: Mutex<[u8; 2]>,
    queues: QueueSet<NUM_QUEUES>,
    delivery: Mutex<Delivery>,
}

impl VirtioDevice for VirtioInput {
    fn name(&self) -> &'static str {
        self.console.kind.name()
    }

    fn device_id(&self) -> u32 {
        VIRTIO_ID_INPUT
    }

    fn num_queues(&self) -> usize {
        NUM_QUEUES
    }

    fn read_config(&self, offset: u32, size: u32) -> Vec<u8> {
        let [select, subsel] = *lock(&self.selection);
        let answer = describe(self.console.kind, select, subsel.into());
        let reserved = [0; 5];
        let config = [&[select, subsel, answer.len() as u8][..], &reserved, &answer].concat();
        config_range(&config, offset, size)
    }

    fn write_config(&self, offset: u32, bytes: &[u8]) -> bool {
        for (field, &byte) in lock(&self.selection).iter_mut().skip(offset as usize).zip(bytes) {
            *field = byte;
        }
        false
    }

    fn activate(&self, rings: &[Arc<dyn Ring>]) {
        self.console.reset();
        self.queues.activate(rings);
    }

    fn wake(&self) {
        self.queues.wake();
    }

    fn save(&self) -> saved::Device {
        let Leds { num, caps, scroll } = self.console.inbox.leds();
        let pressed = lock(&self.delivery).pressed.iter().copied().collect();
        saved::Device::Input {
            selection: *lock(&self.selection),
            leds: [num, caps, scroll],
            pressed,
        }
    }

    /// Nobody holds the keys that were down, so the guest is told that they are up.
    fn restore(&self, saved: &saved::Device) -> Option<()> {
        let saved::Device::Input { selection, leds, pressed } = saved else { return None };
        let [num, caps, scroll] = *leds;
        let events = self.console.kind.release(pressed.iter().copied()).into();
        *lock(&self.selection) = *selection;
        *lock(&self.delivery) =
            Delivery { epoch: self.queues.epoch(), events, ..Delivery::default() };
        self.change_leds(|leds| *leds = Leds { num, caps, scroll });
        Some(())
    }

    fn vmm_disconnected(&self) {
        self.queues.deactivate();
        self.console.reset();
    }
}

/// The progress of the report that is on its way to the guest.
#[derive(Default)]
struct Delivery {
    /// The report's events that are not in the ring yet.
    events: VecDeque<Event>,
    /// The keys that are down, by the events that are in the ring.
    pressed: BTreeSet<u16>,
    /// The run of the driver that all of this belongs to.
    epoch: Option<u64>,
    /// The most empty buffers that this driver has had on the ring at once.
    most_buffers: usize,
    /// The empty buffers that it has on the ring now.
    free_buffers: usize,
    /// How long we wait for the driver to hand the buffers of the last report back.
    ///
    /// Only then has the guest really taken the report, and stamped its events. A pause that counted
    /// from an earlier moment would shrink whenever the host keeps the guest's CPU waiting.
    return_deadline: Option<Instant>,
}

impl Delivery {
    fn begin(&mut self, events: Vec<Event>) {
        self.events = events.into();
        // A driver that still owes buffers of an earlier report is not waited for again.
        let is_up_to_date = self.free_buffers == self.most_buffers;
        self.return_deadline = is_up_to_date.then(|| Instant::now() + INPUT_RETURN_DEADLINE);
    }

    /// Writes as many events as fit into `eventq`, and notes when the guest has taken them all.
    fn advance(&mut self, eventq: &mut Virtqueue) {
        // The guest kicks only for buffers that come after the last count. So every count must be
        // followed by a try to write, or the next event would wait for a kick that never comes.
        self.count_buffers(eventq);
        while let Some(&event) = self.events.front()
            && self.next_event_fits()
            && eventq.exchange(&encode(event), 0).is_some()
        {
            self.events.pop_front();
            match event {
                Event::Key(key, true) => _ = self.pressed.insert(key),
                Event::Key(key, false) => _ = self.pressed.remove(&key),
                _ => {}
            }
            self.count_buffers(eventq);
        }
        eventq.notify();

        if self.events.is_empty() && self.free_buffers == self.most_buffers {
            self.return_deadline = None;
        }
    }

    fn count_buffers(&mut self, eventq: &mut Virtqueue) {
        self.free_buffers = eventq.waiting();
        self.most_buffers = self.most_buffers.max(self.free_buffers);
    }

    /// Whether the next event may go into the ring. A key's press waits until its
    /// release fits too, since a guest that stalls between the two would repeat the key.
    fn next_event_fits(&self) -> bool {
        /// A press and a release, each followed by a sync.
        const KEYSTROKE_EVENTS: usize = 4;
        let is_keystroke = matches!(
            (self.events.front(), self.events.get(2)),
            (Some(Event::Key(pressed, true)), Some(Event::Key(released, false))) if pressed == released
        );
        !is_keystroke || self.free_buffers >= KEYSTROKE_EVENTS.min(self.most_buffers)
    }
}

impl VirtioInput {
    pub fn new(console: InputDevice) -> Arc<Self> {
        Arc::new(Self {
            console,
            selection: Mutex::default(),
            queues: QueueSet::default(),
            delivery: Mutex::default(),
        })
    }

    /// The device's task, which delivers the console's reports forever.
    pub async fn run(self: Arc<Self>) {
        loop {
            let (is_written, deadline) = {
                let mut delivery = lock(&self.delivery);
                self.serve(&mut delivery);
                (delivery.events.is_empty(), delivery.return_deadline)
            };
            tokio::select! {
                () = self.queues.woken() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if is_written && deadline.is_some() => {
                    lock(&self.delivery).return_deadline = None
                }
                events = self.console.next(), if is_written && deadline.is_none() => lock(&self.delivery).begin(events),
            }
            // A guest that keeps kicking must not keep the other tasks waiting.
            tokio::task::yield_now().await;
        }
    }

    /// Does one round of work on the queues.
    fn serve(&self, delivery: &mut Delivery) {
        let mut queues = self.queues.lock();
        let epoch = queues.as_ref().map(|[eventq, _]| eventq.epoch());
        if delivery.epoch != epoch {
            *delivery = Delivery { epoch, ..Delivery::default() };
            self.console.reset();
            self.change_leds(|leds| *leds = Leds::default());
        }
        let Some([eventq, statusq]) = &mut *queues else { return };
        self.console.set_listening(eventq.is_running());
        delivery.advance(eventq);
        self.read_status(statusq);
        statusq.notify();
    }

    /// Takes one batch of the guest's events, and follows those that set an LED.
    fn read_status(&self, statusq: &mut Virtqueue) {
        for _ in 0..COMMAND_BATCH {
            let Some(event) = statusq.exchange(&[], EVENT_BYTES) else { return };
            if let Some(bytes) = event.first_chunk::<EVENT_BYTES>()
                && let [EV_LED, led, value, _] = bytemuck::cast::<_, [u16; 4]>(*bytes)
            {
                self.change_leds(|leds| match led {
                    LED_NUML => leds.num = value != 0,
                    LED_CAPSL => leds.caps = value != 0,
                    LED_SCROLLL => leds.scroll = value != 0,
                    _ => {}
                });
            }
        }
        // More may be waiting.
        self.wake();
    }

    fn change_leds(&self, change: impl FnOnce(&mut Leds)) {
        if self.console.kind == Kind::Keyboard {
            self.console.inbox.change_leds(change);
        }
    }
}

/// An event as a `virtio_input_event`.
fn encode(event: Event) -> Vec<u8> {
    let (event_type, code, value) = match event {
        Event::Sync => (EV_SYN, SYN_REPORT, 0),
        Event::Key(code, down) => (EV_KEY, code, down.into()),
        Event::Relative(code, value) => (EV_REL, code, value),
        Event::Absolute(code, value) => (EV_ABS, code, value),
    };
    [&event_type.to_le_bytes()[..], &code.to_le_bytes(), &value.to_le_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use virtgpud_base::sync::lock;
    use virtgpud_memory::Memory;
    use virtio_queue::{Queue, QueueT};
    use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

    use super::*;
    use crate::virtio::{Ring, RingState};

    const AVAIL_RING: u32 = 0x100;
    const USED_RING: u32 = 0x200;
    const AVAIL_IDX: GuestAddress = GuestAddress(AVAIL_RING as u64 + 2);
    /// The field after the used ring's header and its four elements.
    const AVAIL_EVENT: GuestAddress = GuestAddress(USED_RING as u64 + 4 + 4 * 8);

    /// A ring of four buffers, whose guest hands two back the moment that it is interrupted.
    struct QuickGuest {
        queue: Mutex<Queue>,
        memory: Memory,
    }

    impl Ring for QuickGuest {
        fn locked(&self, action: &mut dyn FnMut(RingState)) {
            let (queue, memory) = (&mut lock(&self.queue), self.memory.clone());
            action(RingState {
                queue,
                memory,
                epoch: 0,
                running: true,
                writable: true,
                written: None,
            });
        }

        fn interrupt(&self) {
            self.memory.write_obj(6u16, AVAIL_IDX).unwrap();
        }
    }

    #[test]
    fn a_keystroke_that_waits_for_buffers_gets_a_kick_for_them() {
        let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), 4096)]).unwrap();
        memory.write_obj(4u16, AVAIL_IDX).unwrap();
        let mut queue = Queue::new(4).unwrap();
        queue.set_avail_ring_address(Some(AVAIL_RING), None);
        queue.set_used_ring_address(Some(USED_RING), None);
        queue.set_event_idx(true);
        queue.set_ready(true);
        let guest = Arc::new(QuickGuest { queue: queue.into(), memory: memory.into() });
        let mut eventq = Virtqueue::new(guest.clone());

        let (shift, letter) = (42, 30);
        let changes = [(shift, true), (letter, true), (letter, false)];
        let mut delivery = Delivery::default();
        delivery.begin(changes.map(|(key, down)| [Event::Key(key, down), Event::Sync]).concat());
        delivery.advance(&mut eventq);
        assert_eq!(delivery.events.len(), 4);
        // The guest reads this after it has added its fifth and sixth buffer.
        assert_eq!(guest.memory.read_obj::<u16>(AVAIL_EVENT).unwrap(), 4);

        delivery.advance(&mut eventq);
        assert!(delivery.events.is_empty());
    }
}
