//! What a viewer may do to the guest, as types.
//!
//! | Type | Allows | Who gets it |
//! |---|---|---|
//! | [`View`] | Pictures, sound and facts about the VM | Every viewer |
//! | [`Control`] | Input, the microphone, resizing, power, reading the clipboard, downloads | Every viewer that is not view-only |
//! | [`Paster`] | Putting texts, pictures and files into the guest | Those of the above, if `--clipboard` allows it |
//!
//! Only this module can make these, and none gives access to the next. So a front end has no check
//! to forget: without the value, it has no method to call.

use std::io;
use std::sync::Arc;

use tokio::sync::watch;
use virtgpud_control::requests::{ClipboardType, PowerAction};
use virtgpud_control::{AgentStatus, ApiError};
use virtgpud_ipc::console::{Options, Paste};
use virtgpud_ipc::evdev::{Kind, Leds};
use virtgpud_screen::{ResizeError, Size};

use crate::agent::{Agent, AgentError, Content, GuestCopies};
use crate::downloads::Downloads;
use crate::guest::Guest;
use crate::input::{Gamepad, InputError, Keyboard, Pen, Pointer, Touchscreen, Typing};
use crate::resize::Requester;
use crate::screens::Screens;
use crate::sound::{Sound, Speaker};

/// The guest, and the options that limit its viewers.
pub(super) struct Machine {
    pub guest: Guest,
    pub options: Options,
}

/// Why a viewer lacks a right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("this server is view-only")]
    ViewOnly,
    #[error("this server's --clipboard lets nothing into the guest")]
    NoPasting,
    #[error("this VM has no folder for downloads; its owner can name one with --downloads")]
    NoDownloads,
}

/// All that one viewer may do.
#[derive(Clone)]
pub struct Rights {
    view: View,
    control: Option<Control>,
}

impl Rights {
    pub(super) fn new(machine: Arc<Machine>, has_control: bool) -> Self {
        let control = has_control.then(|| Control(machine.clone()));
        Self { view: View(machine), control }
    }

    /// The right to watch, which every viewer has.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// The right to work the guest.
    pub fn control(&self) -> Result<&Control, Denied> {
        self.control.as_ref().ok_or(Denied::ViewOnly)
    }

    /// The right to paste into the guest.
    pub fn paster(&self) -> Result<Paster, Denied> {
        self.control()?.paster()
    }

    /// Whether the viewer lacks [`Control`]. This is for telling it so, and not for guarding anything.
    pub fn is_view_only(&self) -> bool {
        self.control.is_none()
    }
}

/// The right to see and hear the guest.
#[derive(Clone)]
pub struct View(pub(super) Arc<Machine>);

impl View {
    /// The title of viewers' windows.
    pub fn title(&self) -> &str {
        self.0.options.title()
    }

    /// The pictures of all heads.
    pub fn screens(&self) -> &Arc<Screens> {
        self.0.guest.device.screens()
    }

    /// The guest's sound card, if it has one.
    pub fn sound(&self) -> Option<&Arc<Sound>> {
        self.0.guest.sound.as_ref()
    }

    /// Follows the lock lights of the guest's keyboard.
    pub fn leds(&self) -> watch::Receiver<Leds> {
        self.0.guest.input.leds()
    }

    /// Whether the guest is reading an input device of this kind.
    pub fn has_input_device(&self, kind: Kind) -> bool {
        self.0.guest.input.is_listening(kind)
    }

    /// The name of the guest's keyboard layout.
    pub fn layout_name(&self) -> String {
        self.0.guest.input.layout_name().to_string()
    }

    /// Every character that the guest's keyboard layout can type.
    pub fn characters(&self) -> String {
        self.0.guest.input.characters()
    }
}

/// The right to work the guest.
#[derive(Clone)]
pub struct Control(Arc<Machine>);

impl Control {
    /// The right to watch, which this one includes.
    pub fn view(&self) -> View {
        View(self.0.clone())
    }

    /// The right to paste, if `--clipboard` allows that direction.
    pub fn paster(&self) -> Result<Paster, Denied> {
        if self.0.options.clipboard.allows_to_guest() {
            Ok(Paster(self.0.clone()))
        } else {
            Err(Denied::NoPasting)
        }
    }

    /// A keyboard for this viewer. Dropping it releases the keys that it holds.
    pub fn keyboard(&self) -> Keyboard {
        Keyboard::new(self.0.guest.input.clone())
    }

    /// A pointer for this viewer. Dropping it releases the buttons that it holds.
    pub fn pointer(&self) -> Pointer {
        Pointer::new(self.0.guest.input.clone())
    }

    /// A pen for this viewer. Dropping it lifts it.
    pub fn pen(&self) -> Pen {
        Pen::new(self.0.guest.input.clone())
    }

    /// The touchscreen, for this viewer's fingers. Dropping it lifts them.
    pub fn touchscreen(&self) -> Touchscreen {
        Touchscreen::new(self.0.guest.input.clone())
    }

    /// A gamepad for this viewer. Dropping it puts it at rest.
    pub fn gamepad(&self) -> Gamepad {
        Gamepad::new(&self.0.guest.input)
    }

    /// Takes the microphone from whoever has it. `None` without a sound card.
    pub fn take_microphone(&self) -> Option<Speaker> {
        Some(self.0.guest.microphone.as_ref()?.take())
    }

    /// The folder from which this viewer may download.
    pub fn downloads(&self) -> Result<Arc<Downloads>, Denied> {
        self.0.guest.downloads.clone().ok_or(Denied::NoDownloads)
    }

    /// Presses the power button or the reset switch.
    pub async fn power(&self, action: PowerAction) -> Result<(), ApiError> {
        self.0.guest.power(action).await
    }

    /// Asks the guest to give `head` this size. The request lasts as long as the session `viewer_id`.
    pub async fn resize(
        &self,
        viewer_id: u64,
        head: usize,
        size: Size,
    ) -> io::Result<Result<(), ResizeError>> {
        self.0.guest.resizer.resize(head, size, Requester::Viewer(viewer_id)).await
    }

    /// Whether `--clipboard` lets anything out of the guest. If not, [`Self::fetch_clipboard`] fails.
    pub fn can_fetch_clipboard(&self) -> bool {
        self.0.options.clipboard.allows_from_guest()
    }

    /// What the guest would paste. Without a type, that is text if there is any.
    pub async fn fetch_clipboard(
        &self,
        wanted: Option<ClipboardType>,
    ) -> Result<Content, AgentError> {
        self.0.guest.agent.fetch(wanted).await
    }

    /// Follows what the guest copies.
    pub fn guest_copies(&self) -> GuestCopies {
        self.0.guest.agent.guest_copies()
    }

    /// Changes when a program in the guest pastes what a viewer has given it.
    pub fn guest_pastes(&self) -> watch::Receiver<()> {
        self.0.guest.agent.pastes()
    }

    /// Returns once the guest's agent has dealt with all that it has been sent.
    pub async fn wait_for_agent(&self) -> Result<(), AgentError> {
        self.0.guest.agent.catch_up().await
    }
}

/// The right to put texts, pictures and files into the guest.
#[derive(Clone)]
pub struct Paster(Arc<Machine>);

impl Paster {
    /// The guest's agent, which takes clipboards and files.
    pub fn agent(&self) -> &Arc<Agent> {
        &self.0.guest.agent
    }

    /// Queues `text` to be typed on the guest's keyboard.
    pub fn queue_text(&self, text: &str) -> Result<Typing, InputError> {
        self.0.guest.input.queue_text(text, None)
    }

    /// Whether a viewer's clipboard is to be typed as soon as it arrives: `--paste immediate`, while
    /// no agent is there to take it.
    pub fn types_at_once(&self) -> bool {
        self.0.options.paste == Paste::Immediate && self.agent().status() != AgentStatus::Connected
    }
}
