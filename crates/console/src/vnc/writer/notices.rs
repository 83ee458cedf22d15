//! The pseudo-rectangles of an update: the size, the cursor, the lock lights and our extensions.

use std::sync::Arc;

use virtgpud_ipc::evdev::Leds;
use virtgpud_rfb::encoding;
use virtgpud_rfb::server::{Rectangle, SizeNews};
use virtgpud_screen::{CursorShape, Frame, Screen};

use super::Writer;

/// What the viewer has been told last. Each field is `None` until it has been told anything.
#[derive(Default)]
pub struct Announced {
    /// The inner `None` is a hidden cursor.
    cursor: Option<Option<Arc<CursorShape>>>,
    leds: Option<Leds>,
    is_pointer_relative: Option<bool>,
    takes_scancodes: Option<bool>,
    has_sound: Option<bool>,
}

impl Announced {
    /// Has the next update send the cursor again.
    pub fn forget_cursor(&mut self) {
        self.cursor = None;
    }
}

/// Records `now` as announced, and returns whether it differs from what was.
fn is_news<T: PartialEq + Clone>(announced: &mut Option<T>, now: &T) -> bool {
    announced.replace(now.clone()).as_ref() != Some(now)
}

impl Writer<'_> {
    /// Whether we draw the cursor into the picture. The viewer's own pointer can stand for the guest's
    /// only while it moves the guest's to the same place.
    pub(super) fn draws_cursor(&self) -> bool {
        self.session.rights.is_view_only() || self.is_pointer_relative || !self.takes_cursor()
    }

    fn takes_cursor(&self) -> bool {
        self.supports(encoding::CURSOR) || self.supports(encoding::ALPHA_CURSOR)
    }

    /// The pseudo-rectangle that tells the viewer the size of `frame`, if that size is new or the viewer
    /// is owed an answer. A new size restarts the stream.
    pub(super) fn size_notice(&mut self, frame: &Arc<Frame>) -> Option<Vec<u8>> {
        let size = frame.size();
        let is_extended = self.supports(encoding::EXTENDED_DESKTOP_SIZE);
        let owed = self.size_news.take().filter(|_| is_extended);
        let news = if size == self.stream.size() {
            owed?
        } else {
            self.stream.resize(frame.clone());
            // Viewers widen their area when they hear of this, but may first wait for pixels.
            self.continuous = self.continuous.map(|_| size.rect());
            // An answer that is still owed follows in the next update.
            self.size_news = owed.filter(|owed| !matches!(owed, SizeNews::Current));
            if self.session.was_resized_by_another() {
                SizeNews::ByAnother
            } else {
                SizeNews::Current
            }
        };
        if is_extended {
            Some(Rectangle::ExtendedDesktopSize(size, news).encode())
        } else {
            Some(Rectangle::DesktopSize(size).encode())
        }
    }

    /// The pseudo-rectangles for whatever has changed apart from the picture and its size.
    pub(super) fn notices(&mut self, screen: &Screen) -> Vec<Vec<u8>> {
        let mut notices = Vec::from_iter(self.cursor_notice(screen));
        let leds = *self.view.leds().borrow();
        if self.supports(encoding::LEDS) && is_news(&mut self.announced.leds, &leds) {
            let Leds { scroll, num, caps, .. } = leds;
            notices.push(Rectangle::Leds { scroll, num, caps }.encode());
        }
        if self.supports(encoding::POINTER_MODE)
            && is_news(&mut self.announced.is_pointer_relative, &self.is_pointer_relative)
        {
            let is_relative = self.is_pointer_relative;
            notices.push(Rectangle::PointerMode { is_relative, size: self.stream.size() }.encode());
        }
        if self.supports(encoding::SCANCODES) && is_news(&mut self.announced.takes_scancodes, &true)
        {
            notices.push(Rectangle::Acknowledge(encoding::SCANCODES).encode());
        }
        if self.view.sound().is_some()
            && self.supports(encoding::SOUND)
            && is_news(&mut self.announced.has_sound, &true)
        {
            notices.push(Rectangle::Acknowledge(encoding::SOUND).encode());
        }
        notices
    }

    /// The cursor's shape, if it is new. A view-only viewer keeps its own pointer, and gets none.
    fn cursor_notice(&mut self, screen: &Screen) -> Option<Vec<u8>> {
        if !self.takes_cursor() || self.session.rights.is_view_only() {
            return None;
        }
        let shape = match &screen.cursor {
            Some(cursor) if !self.draws_cursor() => Some(cursor.shape.clone()),
            _ => None,
        };
        if !is_news(&mut self.announced.cursor, &shape) {
            return None;
        }
        let cursor = if self.supports(encoding::ALPHA_CURSOR) {
            Rectangle::AlphaCursor(shape.as_deref())
        } else {
            Rectangle::Cursor(shape.as_deref(), self.stream.preferences().format)
        };
        Some(cursor.encode())
    }
}
