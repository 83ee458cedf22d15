//! What a viewer is told apart from pixels: the size, the cursor, the lock lights and our extensions.

use std::sync::Arc;

use virtgpud_ipc::evdev::Leds;
use virtgpud_rfb::{encoding, rect_header};
use virtgpud_screen::{CursorShape, Frame, Rect, Screen, Size};

use super::Viewer;
use crate::vnc::damage::Damage;
use crate::vnc::wire;
use crate::vnc::wire::SizeNews;

/// `None` for nothing yet.
#[derive(Default)]
pub struct Announced {
    pub cursor: Option<Option<Arc<CursorShape>>>,
    leds: Option<Leds>,
    is_relative: Option<bool>,
    scancodes: Option<()>,
    sound: Option<()>,
}

impl Viewer<'_> {
    /// The viewer's own pointer stands for the guest's only while it moves the guest's to the same place.
    pub(super) fn draws_cursor(&self) -> bool {
        self.view_only
            || self.is_relative
            || !(self.supports(encoding::CURSOR) || self.supports(encoding::ALPHA_CURSOR))
    }

    pub(super) fn size_notice(&mut self, frame: &Frame) -> Option<Vec<u8>> {
        let size: Size = frame.size();
        let mut news =
            self.size_news.take().filter(|_| self.supports(encoding::EXTENDED_DESKTOP_SIZE));
        if size != self.frame.size() {
            self.damage = Damage::new(size);
            // Viewers widen their area when they hear of this, but may first wait for pixels.
            self.continuous = self.continuous.map(|_| size.rect());
            // An answer that is still owed follows in the next update.
            self.size_news = news.filter(|owed| !matches!(owed, SizeNews::Current));
            let asker = self.server.guest.resizer.last_asker(self.head);
            let is_by_another = asker.is_some_and(|asker| asker != self.asker());
            news = Some(if is_by_another { SizeNews::ByAnother } else { SizeNews::Current });
        }
        news.map(|news| match self.supports(encoding::EXTENDED_DESKTOP_SIZE) {
            true => wire::extended_desktop_size(size, news),
            false => rect_header(size.rect(), encoding::DESKTOP_SIZE),
        })
    }

    /// The pseudo-rectangles for whatever has changed apart from the picture.
    pub(super) fn notices(&mut self, screen: &Screen) -> Vec<Vec<u8>> {
        fn is_news<T: PartialEq + Clone>(announced: &mut Option<T>, now: &T) -> bool {
            announced.replace(now.clone()).as_ref() != Some(now)
        }
        let mut notices = Vec::new();
        let has_alpha = self.supports(encoding::ALPHA_CURSOR);
        let shape = screen
            .cursor
            .as_ref()
            .filter(|_| !self.draws_cursor())
            .map(|cursor| cursor.shape.clone());
        if (has_alpha || self.supports(encoding::CURSOR))
            && !self.view_only
            && is_news(&mut self.announced.cursor, &shape)
        {
            notices.push(wire::cursor(shape.as_deref(), has_alpha, self.preferences.format));
        }
        let leds = *self.server.guest.input.leds().borrow();
        if self.supports(encoding::LEDS) && is_news(&mut self.announced.leds, &leds) {
            notices.push(wire::leds(leds));
        }
        if self.supports(encoding::POINTER_MODE)
            && is_news(&mut self.announced.is_relative, &self.is_relative)
        {
            notices.push(wire::pointer_mode(self.is_relative, self.frame.size()));
        }
        if self.supports(encoding::SCANCODES) && is_news(&mut self.announced.scancodes, &()) {
            notices.push(rect_header(Rect::default(), encoding::SCANCODES));
        }
        let has_sound = self.server.guest.sound.is_some();
        if has_sound && self.supports(encoding::SOUND) && is_news(&mut self.announced.sound, &()) {
            notices.push(rect_header(Rect::default(), encoding::SOUND));
        }
        notices
    }
}
