//! Doing what one page asks. What it holds or has started ends when this is dropped.

use std::sync::Arc;

use kbvm::Keysym;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use virtgpud_control::requests::PowerAction;
use virtgpud_ipc::console::ClipboardPolicy;
use virtgpud_viewer::{Event, Request};

use super::Pastes;
use crate::guest::Guest;
use crate::input::{Buttons, Keyboard, Pointer};
use crate::web::NO_PASTING;

pub struct Controls {
    guest: Guest,
    clipboard: ClipboardPolicy,
    pastes: Arc<Pastes>,
    page: mpsc::Sender<Event>,
    keyboard: Keyboard,
    pointer: Pointer,
    /// Each of these has one task at most.
    typist: JoinSet<()>,
    reporter: JoinSet<()>,
    power: JoinSet<()>,
}

/// Ends the task that was there.
fn replace(place: &mut JoinSet<()>, task: impl Future<Output = ()> + Send + 'static) {
    *place = JoinSet::new();
    place.spawn(task);
}

impl Controls {
    pub fn new(
        guest: Guest,
        clipboard: ClipboardPolicy,
        pastes: Arc<Pastes>,
        page: mpsc::Sender<Event>,
    ) -> Self {
        let (input, (typist, reporter, power)) = (guest.input.clone(), Default::default());
        let (keyboard, pointer) = (Keyboard::new(input.clone()), Pointer::new(input));
        Self { guest, clipboard, pastes, page, keyboard, pointer, typist, reporter, power }
    }

    pub fn handle(&mut self, request: Request) {
        match request {
            Request::Key { scancode, down, .. } => {
                virtgpud_ipc::evdev::from_scancode(scancode)
                    .inspect(|&key| self.keyboard.key(key, down));
            }
            Request::Text { text } => {
                for keysym in text.chars().map(Keysym::from_char) {
                    self.keyboard.keysym(keysym, true);
                    self.keyboard.keysym(keysym, false);
                }
            }
            Request::Point { head, x, y, buttons } => {
                if head < self.guest.device.screens().count() {
                    self.pointer.point(head, x.into(), y.into(), Buttons(buttons));
                }
            }
            Request::Slide { x, y, buttons } => {
                self.pointer.slide(x.into(), y.into(), Buttons(buttons))
            }
            Request::Type { id, text } => {
                self.start_typing(id, &text);
                self.report(id);
            }
            Request::StopTyping => self.typist.abort_all(),
            Request::Recall { id } => self.report(id),
            Request::Power { action } => self.press(action),
        }
    }

    fn start_typing(&mut self, id: u64, text: &str) {
        let text = match self.clipboard.allows_to_guest() {
            true => self.guest.input.queue_text(text, None).map_err(|it| it.to_string()),
            false => Err(NO_PASTING.into()),
        };
        replace(&mut self.typist, self.pastes.add(id, text));
    }

    fn report(&mut self, id: u64) {
        replace(&mut self.reporter, self.pastes.report(id, self.page.clone()));
    }

    /// A press that comes while another is under way is taken for the same.
    fn press(&mut self, action: PowerAction) {
        self.power.try_join_next();
        if self.power.is_empty() {
            let (guest, page) = (self.guest.clone(), self.page.clone());
            self.power.spawn(async move {
                let problem = guest.power(action).await.err().map(|error| error.message);
                let _ = page.send(Event::Powered { problem }).await;
            });
        }
    }
}
