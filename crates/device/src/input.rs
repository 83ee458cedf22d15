//! A virtio-input device (virtio 1.3, section 5.8) that delivers the console's reports.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use virtgpud_base::sync::lock;
use virtgpud_ipc::evdev::{
    AXIS_X, AXIS_Y, BUTTONS, Event, KEY_LAST, Kind, Leds, TABLET_MAX, WHEEL, WHEEL_SIDEWAYS,
};
use virtgpud_ipc::input::InputDevice;

use crate::limits::{COMMAND_BATCH, INPUT_EVENT_BYTES, INPUT_RETURN_DEADLINE};
use crate::virtio::{Ring, Virtqueue, config_range};

const EV_SYN: u16 = 0;
const EV_KEY: u16 = 1;
const EV_REL: u16 = 2;
const EV_ABS: u16 = 3;
const EV_LED: u16 = 0x11;
const EV_REP: u16 = 0x14;

// What the config space's `select` can ask for.
const CFG_ID_NAME: u8 = 0x01;
const CFG_ID_DEVIDS: u8 = 0x03;
const CFG_EV_BITS: u8 = 0x11;
const CFG_ABS_INFO: u8 = 0x12;

pub struct VirtioInput {
    console: InputDevice,
    /// The config space's `select` and `subsel`.
    selection: Mutex<[u8; 2]>,
    /// Events and status.
    queues: Mutex<Option<[Virtqueue; 2]>>,
    woken: Notify,
}

/// The transport's side.
impl VirtioInput {
    pub fn new(console: InputDevice) -> Arc<Self> {
        Arc::new(Self {
            console,
            selection: Mutex::default(),
            queues: Mutex::default(),
            woken: Notify::new(),
        })
    }

    pub fn kind(&self) -> Kind {
        self.console.kind
    }

    pub fn read_config(&self, offset: u32, size: u32) -> Vec<u8> {
        let [select, subselect] = *lock(&self.selection);
        let answer = self.describe(select, subselect.into());
        let config =
            [&[select, subselect, answer.len() as u8, 0, 0, 0, 0, 0], answer.as_slice()].concat();
        config_range(&config, offset, size)
    }

    pub fn write_config(&self, offset: u32, bytes: &[u8]) {
        for (field, &byte) in lock(&self.selection).iter_mut().skip(offset as usize).zip(bytes) {
            *field = byte;
        }
    }

    pub fn set_rings(&self, rings: Option<[Arc<dyn Ring>; 2]>) {
        *lock(&self.queues) = rings.map(|rings| rings.map(Virtqueue::new));
        self.console.reset();
        self.wake();
    }

    pub fn wake(&self) {
        self.woken.notify_one();
    }

    fn describe(&self, select: u8, subselect: u16) -> Vec<u8> {
        let kind = self.console.kind;
        match (select, subselect, kind) {
            // Under X11, GTK takes a device with absolute positions for a touchscreen, unless its name
            // has the word "pointer" or "mouse".
            (CFG_ID_NAME, 0, Kind::Tablet) => b"virtgpud tablet pointer".into(),
            (CFG_ID_NAME, 0, _) => format!("virtgpud {}", kind.name()).into_bytes(),
            // The virtual bus, Red Hat's vendor id, a product and a version.
            (CFG_ID_DEVIDS, 0, _) => {
                [0x06, 0x1af4, kind as u16 + 1, 1].map(u16::to_le_bytes).concat()
            }
            (CFG_EV_BITS, EV_KEY, Kind::Keyboard) => bitmap(1..=KEY_LAST),
            (CFG_EV_BITS, EV_LED, Kind::Keyboard) => bitmap(0..3),
            // Any answer has the guest repeat held keys.
            (CFG_EV_BITS, EV_REP, Kind::Keyboard) => vec![0],
            (CFG_EV_BITS, EV_KEY, _) => bitmap(BUTTONS),
            (CFG_EV_BITS, EV_REL, Kind::Tablet) => bitmap([WHEEL, WHEEL_SIDEWAYS]),
            (CFG_EV_BITS, EV_REL, Kind::Mouse) => bitmap([AXIS_X, AXIS_Y, WHEEL, WHEEL_SIDEWAYS]),
            (CFG_EV_BITS, EV_ABS, Kind::Tablet) => bitmap([AXIS_X, AXIS_Y]),
            (CFG_ABS_INFO, AXIS_X | AXIS_Y, Kind::Tablet) => {
                [0, TABLET_MAX, 0, 0, 0].map(u32::to_le_bytes).concat()
            }
            _ => Vec::new(),
        }
    }
}

/// What is on its way to the guest.
#[derive(Default)]
struct Delivery {
    events: VecDeque<Event>,
    epoch: Option<u64>,
    /// The most buffers that this driver has had on the ring at once.
    buffers: usize,
    /// How many it has on the ring now.
    room: usize,
    /// Until when the driver is given to hand the buffers of the last report back.
    ///
    /// Only then has the guest really taken the report, and given its events their time. Pauses that
    /// counted from any earlier would shrink whenever the host keeps the guest's CPU waiting.
    return_deadline: Option<Instant>,
}

impl Delivery {
    fn begin(&mut self, events: Vec<Event>) {
        self.events = events.into();
        // A driver that still owes buffers of an earlier report is not waited for again.
        let is_up_to_date = self.room == self.buffers;
        self.return_deadline = is_up_to_date.then(|| Instant::now() + INPUT_RETURN_DEADLINE);
    }

    fn note_room(&mut self, room: usize) {
        (self.room, self.buffers) = (room, self.buffers.max(room));
        if self.events.is_empty() && room == self.buffers {
            self.return_deadline = None;
        }
    }

    /// Whether the next event can go into a ring with `room` buffers. A key's press waits for room
    /// for its release too: a guest that stalls between the two would repeat the key.
    fn fits(&mut self, room: usize) -> bool {
        const TAP_EVENTS: usize = 4;
        self.buffers = self.buffers.max(room);
        let is_tap = matches!(
            (self.events.front(), self.events.get(2)),
            (Some(Event::Key(pressed, true)), Some(Event::Key(released, false))) if pressed == released
        );
        !is_tap || room >= TAP_EVENTS.min(self.buffers)
    }
}

impl VirtioInput {
    /// Delivers reports forever.
    pub async fn run(self: Arc<Self>) {
        let mut delivery = Delivery::default();
        loop {
            self.serve(&mut delivery);
            let (is_in_ring, deadline) = (delivery.events.is_empty(), delivery.return_deadline);
            tokio::select! {
                () = self.woken.notified() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if is_in_ring && deadline.is_some() => {
                    delivery.return_deadline = None
                }
                events = self.console.next(), if is_in_ring && deadline.is_none() => delivery.begin(events),
            }
            // A guest that keeps kicking must not keep the other tasks waiting.
            tokio::task::yield_now().await;
        }
    }

    fn serve(&self, delivery: &mut Delivery) {
        let mut queues = lock(&self.queues);
        let epoch = queues.as_ref().map(|[events, _]| events.epoch());
        if delivery.epoch != epoch {
            *delivery = Delivery { epoch, ..Delivery::default() };
            self.console.reset();
            self.set_leds(|leds| *leds = Leds::default());
        }
        let Some([events, status]) = &mut *queues else { return };
        self.console.set_listening(events.is_running());

        while let Some(&event) = delivery.events.front()
            && delivery.fits(events.waiting())
            && events.exchange(&encode(event), 0).is_some()
        {
            delivery.events.pop_front();
        }
        events.notify();
        delivery.note_room(events.waiting());

        for count in 1.. {
            let Some(message) = status.exchange(&[], INPUT_EVENT_BYTES) else { break };
            if let Some(bytes) = message.first_chunk::<INPUT_EVENT_BYTES>()
                && let [EV_LED, light, value, _] = bytemuck::cast::<_, [u16; 4]>(*bytes)
            {
                self.set_leds(|leds| match light {
                    0 => leds.num = value != 0,
                    1 => leds.caps = value != 0,
                    2 => leds.scroll = value != 0,
                    _ => {}
                });
            }
            if count == COMMAND_BATCH {
                self.wake();
                break;
            }
        }
        status.notify();
    }

    fn set_leds(&self, change: impl FnOnce(&mut Leds)) {
        if self.console.kind == Kind::Keyboard {
            self.console.inbox.change_leds(change);
        }
    }
}

fn encode(event: Event) -> Vec<u8> {
    let (kind, code, value) = match event {
        Event::Sync => (EV_SYN, 0, 0),
        Event::Key(code, down) => (EV_KEY, code, down.into()),
        Event::Relative(code, value) => (EV_REL, code, value),
        Event::Absolute(code, value) => (EV_ABS, code, value),
    };
    [&kind.to_le_bytes()[..], &code.to_le_bytes(), &value.to_le_bytes()].concat()
}

fn bitmap(bits: impl IntoIterator<Item = u16>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for bit in bits.into_iter().map(usize::from) {
        bytes.resize(bytes.len().max(bit / 8 + 1), 0);
        bytes[bit / 8] |= 1 << (bit % 8);
    }
    bytes
}
