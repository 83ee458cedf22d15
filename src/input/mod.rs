//! The guest's keyboard, tablet and mouse, which virtio-gpu does not carry.
//!
//! A [`Seat`] turns what one person does into reports. A [`Port`] queues and paces those for one
//! device, and a sink such as [`VirtioInput`] hands them to the guest.

mod actions;
pub mod keys;
mod layout;
mod port;
pub mod qmp;
mod seat;
mod virtio;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, watch};

use self::keys::{KEY_LEFTSHIFT, KEY_RIGHTALT, MODIFIERS};
pub use self::layout::Layout;
pub use self::port::{Event, Port, Report};
pub use self::seat::{Buttons, Seat};
pub use self::virtio::VirtioInput;
use crate::display::Hub;
use crate::limits::{MAX_TEXT_BYTES, MAX_WAITING_TEXTS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Keyboard,
    /// A pointer with absolute positions.
    Tablet,
    /// A pointer with relative motion.
    Mouse,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Keyboard => "keyboard",
            Self::Tablet => "tablet",
            Self::Mouse => "mouse",
        }
    }
}

/// The lock lights, as the guest has set them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leds {
    pub num: bool,
    pub caps: bool,
    pub scroll: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error(
        "the guest has no running {0}: give virtgpud --{0}-socket, connect the VMM to it, and let the guest boot"
    )]
    NoDevice(&'static str),
    #[error(
        "the {1} layout has no key for {0:?}, so nothing was typed; is --keyboard-layout right?"
    )]
    NoKey(char, Layout),
    #[error(
        "no key is called {0:?}; use a character, or a name such as ctrl, Return, Page_Up or F5"
    )]
    UnknownKey(String),
    #[error("the text is longer than {MAX_TEXT_BYTES} bytes")]
    TooLong,
    #[error("too many texts are waiting to be typed")]
    Busy,
    #[error("typing was stopped with the Escape key")]
    Stopped,
}

pub struct Input {
    pub keyboard: Arc<Port>,
    pub tablet: Arc<Port>,
    pub mouse: Arc<Port>,
    pub leds: watch::Sender<Leds>,
    pub layout: Layout,
    hub: Arc<Hub>,
    type_delay: Duration,
    /// Held while a text is typed, so that two never mix.
    typist: Mutex<()>,
    waiting_texts: Semaphore,
    escapes: AtomicU64,
}

impl Input {
    pub fn new(
        ports: [Arc<Port>; 3],
        hub: Arc<Hub>,
        layout: Layout,
        type_delay: Duration,
    ) -> Arc<Self> {
        let [keyboard, tablet, mouse] = ports;
        Arc::new(Self {
            keyboard,
            tablet,
            mouse,
            leds: watch::Sender::default(),
            layout,
            hub,
            type_delay,
            typist: Mutex::default(),
            waiting_texts: Semaphore::new(MAX_WAITING_TEXTS),
            escapes: AtomicU64::new(0),
        })
    }

    /// Types all of `text`, or none of it if the layout lacks a character. Returns once the guest
    /// has taken the last key.
    pub async fn type_text(&self, text: &str, delay: Option<Duration>) -> Result<(), InputError> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(InputError::TooLong);
        }
        let mut strokes = Vec::new();
        for character in text.replace("\r\n", "\n").chars() {
            strokes.extend(
                self.layout.strokes(character).ok_or(InputError::NoKey(character, self.layout))?,
            );
        }
        let escapes = self.escapes.load(SeqCst);
        let _place = self.waiting_texts.try_acquire().map_err(|_| InputError::Busy)?;
        let _turn = self.typist.lock().await;
        self.keyboard.require_guest()?;
        // Whoever pasted with a shortcut is still holding its modifiers.
        self.keyboard.send(Report::keys(MODIFIERS.map(|key| (key, false))));
        for stroke in strokes {
            if self.escapes.load(SeqCst) != escapes {
                return Err(InputError::Stopped);
            }
            let shift = stroke.needs_shift(self.leds.borrow().caps);
            let keys = [
                shift.then_some(KEY_LEFTSHIFT),
                stroke.altgr.then_some(KEY_RIGHTALT),
                Some(stroke.key),
            ];
            let chord: Vec<_> = keys.into_iter().flatten().collect();
            self.keyboard.send(Report::chord(&chord).followed_by(delay.unwrap_or(self.type_delay)));
            self.keyboard.delivered().await?;
        }
        Ok(())
    }
}
