//! Doing what one page asks. What it holds or has started ends when this is dropped.

use std::sync::Arc;

use kbvm::Keysym;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use virtgpud_control::requests::PowerAction;
use virtgpud_viewer::{Event, Pastes, Request, Typist};

use crate::input::{Buttons, Gamepad, Keyboard, Pen, Pointer, Touchscreen};
use crate::session::Control;

/// The input devices and the power switches of one page that is not view-only.
pub struct Controls {
    control: Control,
    page: mpsc::Sender<Event>,
    keyboard: Keyboard,
    pointer: Pointer,
    pen: Pen,
    touchscreen: Touchscreen,
    gamepad: Gamepad,
    typist: Typist,
    /// The press of a power switch that is under way, if any.
    power: JoinSet<()>,
}

impl Controls {
    /// The page's answers go to `page`.
    pub fn new(control: Control, pastes: Arc<Pastes>, page: mpsc::Sender<Event>) -> Self {
        Self {
            keyboard: control.keyboard(),
            pointer: control.pointer(),
            pen: control.pen(),
            touchscreen: control.touchscreen(),
            gamepad: control.gamepad(),
            control,
            typist: Typist::new(pastes, page.clone()),
            page,
            power: JoinSet::new(),
        }
    }

    /// Carries out a request, or starts a task for one that takes time.
    pub fn handle(&mut self, request: Request) {
        match request {
            Request::Key { scancode, down, .. } => {
                if let Some(key) = virtgpud_ipc::evdev::from_scancode(scancode) {
                    self.keyboard.key(key, down);
                }
            }
            Request::Text { text } => {
                for keysym in text.chars().map(Keysym::from_char) {
                    self.keyboard.keysym(keysym, true);
                    self.keyboard.keysym(keysym, false);
                }
            }
            Request::Point { head, x, y, buttons } => {
                if head < self.control.view().screens().count() {
                    self.pointer.point(head, x.into(), y.into(), Buttons(buttons));
                }
            }
            Request::Slide { x, y, buttons } => {
                self.pointer.slide(x.into(), y.into(), Buttons(buttons))
            }
            Request::Pen { pose } => self.pen.set(pose),
            Request::Touch { fingers } => self.touchscreen.set(&fingers),
            Request::Gamepad { buttons, axes } => self.gamepad.set(&buttons, &axes),
            Request::Type { id, text } => self.start_typing(id, &text),
            Request::StopTyping => self.typist.stop(),
            Request::Recall { id } => self.typist.report(id),
            Request::Power { action } => self.press(action),
        }
    }

    fn start_typing(&mut self, id: u64, text: &str) {
        let text = match self.control.paster() {
            Ok(paster) => paster.queue_text(text).map_err(|error| error.to_string()),
            Err(denied) => Err(denied.to_string()),
        };
        self.typist.start(id, |progress| async move {
            let typed = text?.run_counting(|| progress.count_character()).await;
            typed.map_err(|error| error.to_string())
        });
    }

    /// A press that comes while another is under way is taken for the same.
    fn press(&mut self, action: PowerAction) {
        self.power.try_join_next();
        if self.power.is_empty() {
            let control = self.control.clone();
            let page = self.page.clone();
            self.power.spawn(async move {
                let problem = control.power(action).await.err().map(|error| error.message);
                let _ = page.send(Event::Powered { problem }).await;
            });
        }
    }
}
