//! The guest's input devices, which virtio-gpu does not carry.
//!
//! A [`Keyboard`] and a [`Pointer`] turn what one person does into reports. A [`Port`] queues and
//! paces those for one device, and a sink in another process hands them to the guest. A [`Pen`], a
//! [`Touchscreen`] and a [`Gamepad`] reach their ports through a queue of `snapshots`.

mod chords;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gamepad;
mod gestures;
mod keyboard;
mod keys;
mod layout;
mod pen;
mod pointer;
mod port;
mod report;
mod sink;
mod snapshots;
mod survey;
mod touchscreen;
mod typing;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, watch};
use virtgpud_control::limits::MAX_TEXT_BYTES;
use virtgpud_ipc::console::{LayoutName, Options};
use virtgpud_ipc::evdev::{ByKind, Event, Kind, Leds, TABLET_MAX};
use virtgpud_screen::Spot;
use virtgpud_viewer::HeadSpot;

pub use self::gamepad::Gamepad;
pub use self::keyboard::Keyboard;
pub use self::layout::{Layout, latin_twin};
pub use self::pen::Pen;
pub use self::pointer::{Buttons, Pointer};
use self::port::Port;
use self::report::Report;
use self::snapshots::SnapshotQueue;
use self::survey::{Aim, Surveyor};
pub use self::touchscreen::Touchscreen;
pub use self::typing::Typing;
use super::screens::Screens;
use crate::limits::MAX_WAITING_TEXTS;

/// The way by which input reaches the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sink {
    /// virtgpud's own virtio-input devices.
    Virtio,
    /// QEMU's own devices, through its monitor.
    Qmp,
}

impl Sink {
    /// What the user can do if the guest has no device of that kind on this sink.
    fn hint(self, kind: Kind) -> String {
        match (self, kind.name()) {
            (Self::Virtio, name) => format!(
                "give virtgpud --{name}-socket, connect the VMM to it, and let the guest boot"
            ),
            (Self::Qmp, name) => format!(
                "connect QEMU to the socket of --qmp-input, and give it a {name} such as `-device usb-{}`",
                if kind == Kind::Keyboard { "kbd" } else { name }
            ),
        }
    }
}

/// Why input could not be given to the guest.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("the guest has no running {}: {}", .0.name(), .1.hint(*.0))]
    NoDevice(Kind, Sink),
    #[error("the {1} layout has no key for {0}, so nothing was typed; is --keyboard-layout right?")]
    NoKey(String, LayoutName),
    #[error("QEMU's keyboard has no key for {0:?}; a virtio keyboard has, with --keyboard-socket")]
    NoScancode(String),
    #[error(
        "no key is called {0:?}; use a character, or an X11 keysym name such as Return, Page_Up or F5"
    )]
    UnknownKey(String),
    #[error("the text is longer than {MAX_TEXT_BYTES} bytes")]
    TooLong,
    #[error("too many texts are waiting to be typed")]
    Busy,
    #[error("typing was stopped with the Escape key")]
    Stopped,
}

/// The guest's input devices, which all viewers and scripts share.
pub struct Input {
    /// The queue of each device, indexed by [`Sink`] and then by [`Kind`].
    ports: [ByKind<Arc<Port>>; 2],
    pen: Arc<SnapshotQueue>,
    touchscreen: Arc<SnapshotQueue>,
    gamepad: Arc<SnapshotQueue>,
    /// The sink on which the keyboard and the tablet are expected.
    main_sink: Sink,
    /// The lights of the keyboard that is in use.
    leds: watch::Sender<Leds>,
    /// The lights of each sink's keyboard.
    sink_leds: [std::sync::Mutex<Leds>; 2],
    layout: Layout,
    screens: Arc<Screens>,
    surveyor: Surveyor,
    /// The pause after each character of a text, unless its request names another.
    type_delay: Duration,
    /// The keys that scripts hold down from one request to the next.
    held_keys: std::sync::Mutex<BTreeSet<u16>>,
    /// The buttons that scripts hold down from one request to the next.
    held_buttons: std::sync::Mutex<Buttons>,
    /// Held while a text is typed, so that two texts never mix.
    typist: Mutex<()>,
    /// Limits the texts that are being typed or wait their turn.
    waiting_texts: Arc<Semaphore>,
    /// A send here stops every text. Each text holds a receiver for as long as it lasts.
    stop_typing: watch::Sender<()>,
}

impl Input {
    /// Input with no device behind it yet. [`Self::connect`] attaches the sinks.
    pub fn new(screens: Arc<Screens>, layout: Layout, options: &Options) -> Arc<Self> {
        let ports =
            [Sink::Virtio, Sink::Qmp].map(|sink| Kind::ALL.map(|kind| Port::new(kind, sink)));
        let queue = |kind| SnapshotQueue::new(ports[Sink::Virtio as usize][kind as usize].clone());
        Arc::new(Self {
            pen: queue(Kind::Pen),
            touchscreen: queue(Kind::Touchscreen),
            gamepad: queue(Kind::Gamepad),
            ports,
            main_sink: if options.prefers_qmp { Sink::Qmp } else { Sink::Virtio },
            leds: watch::Sender::default(),
            sink_leds: Default::default(),
            layout,
            screens,
            surveyor: Surveyor::default(),
            type_delay: options.type_delay,
            held_keys: Default::default(),
            held_buttons: Default::default(),
            typist: Mutex::default(),
            waiting_texts: Arc::new(Semaphore::new(MAX_WAITING_TEXTS)),
            stop_typing: watch::Sender::default(),
        })
    }

    /// The device of that kind that input goes to now. QEMU's own stands in until the guest has
    /// started ours.
    fn port(&self, kind: Kind) -> &Arc<Port> {
        let ports = self.ports.each_ref().map(|ports| &ports[kind as usize]);
        let preferred = if kind == Kind::Mouse { Sink::Virtio } else { self.main_sink };
        ports.into_iter().find(|port| port.is_listening()).unwrap_or(ports[preferred as usize])
    }

    fn snapshot_queues(&self) -> [Arc<SnapshotQueue>; 3] {
        [&self.pen, &self.touchscreen, &self.gamepad].map(Arc::clone)
    }

    /// Whether the guest is reading a device of that kind.
    pub fn is_listening(&self, kind: Kind) -> bool {
        self.port(kind).is_listening()
    }

    /// Follows the lights of the guest's keyboard.
    pub fn leds(&self) -> watch::Receiver<Leds> {
        self.leds.subscribe()
    }

    /// The layout that the guest is taken to use.
    pub fn layout_name(&self) -> &LayoutName {
        &self.layout.name
    }

    /// Every character that can be typed.
    pub fn characters(&self) -> String {
        self.layout.characters()
    }

    /// The values of the two axes for a spot, if its head is part of the guest's desktop.
    fn axes_at(&self, HeadSpot { head, across, down }: HeadSpot) -> Option<[i32; 2]> {
        let place = (head < self.screens.count()).then(|| self.screens.place(head))??;
        Some(axes_of(place.spot_at([across, down])))
    }

    fn no_key(&self, wanted: impl std::fmt::Debug) -> InputError {
        InputError::NoKey(format!("{wanted:?}"), self.layout.name.clone())
    }
}

/// The values of a device's two axes for a spot of the desktop.
fn axes_of(spot: Spot) -> [i32; 2] {
    spot.map(|at| (at * f64::from(TABLET_MAX + 1)) as i32)
}
