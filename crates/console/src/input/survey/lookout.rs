//! Watching every head for signs of the guest's pointer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::time::timeout;
use virtgpud_screen::{Rect, Screen, Size};

use crate::limits::{CURSOR_TOLERANCE, DRAWN_POINTER_REACH};
use crate::screens::{Screens, Subscription};

/// Compares what the heads show now with what they showed at a mark.
pub struct Lookout {
    screens: Arc<Screens>,
    subscriptions: Vec<Subscription>,
    /// The state of each head that is on, at the mark.
    marked: BTreeMap<usize, Screen>,
}

impl Lookout {
    /// Starts watching, and sets the mark.
    pub async fn new(screens: &Arc<Screens>) -> Self {
        let mut subscriptions = Vec::new();
        let mut marked = BTreeMap::new();
        for head in (0..screens.count()).filter(|&head| screens.desktop().has(head)) {
            subscriptions.push(screens.subscribe(head));
            marked.insert(head, screens.capture(head).await);
        }
        Self { screens: screens.clone(), subscriptions, marked }
    }

    /// Moves the mark to now.
    pub fn mark(&mut self) {
        for (&head, screen) in &mut self.marked {
            *screen = self.screens.screen(head);
        }
    }

    /// Waits for up to `limit` until `is_so` holds, and returns whether it does.
    pub async fn wait_until(&mut self, limit: Duration, is_so: impl Fn(&Self) -> bool) -> bool {
        let waiting = async {
            while !is_so(self) && !self.subscriptions.is_empty() {
                select_all(self.subscriptions.iter_mut().map(|head| Box::pin(head.changed())))
                    .await;
            }
        };
        timeout(limit, waiting).await.is_ok()
    }

    /// The heads that are on, with their sizes.
    pub fn heads(&self) -> BTreeMap<usize, Size> {
        let desktop = self.screens.desktop();
        self.marked.keys().filter_map(|&head| Some((head, desktop.picture(head)?))).collect()
    }

    /// The pixel that the cursor of `head` points at, if that is on the head.
    pub fn cursor(&self, head: usize) -> Option<[u32; 2]> {
        pointed_pixel(&self.screens.screen(head))
    }

    /// The same, if the cursor was elsewhere at the mark.
    pub fn new_cursor(&self, head: usize) -> Option<[u32; 2]> {
        let earlier = self.marked.get(&head).and_then(pointed_pixel);
        self.cursor(head).filter(|&pixel| earlier.is_none_or(|earlier| !is_near(earlier, pixel)))
    }

    pub fn sees_cursor(&self) -> bool {
        self.marked.keys().any(|&head| self.cursor(head).is_some())
    }

    pub fn has_new_cursor(&self) -> bool {
        self.marked.keys().any(|&head| self.new_cursor(head).is_some())
    }

    pub fn has_cursor_near(&self, head: usize, pixel: [u32; 2]) -> bool {
        self.cursor(head).is_some_and(|cursor| is_near(cursor, pixel))
    }

    /// Whether any pixel has changed since the mark.
    pub fn has_new_picture(&self) -> bool {
        self.marked.keys().any(|&head| !self.changes(head).is_empty())
    }

    /// Whether `head` has changed since the mark where a pointer at this pixel would be drawn.
    pub fn has_new_picture_at(&self, head: usize, [x, y]: [u32; 2]) -> bool {
        let area = Rect::new(x, y, DRAWN_POINTER_REACH, DRAWN_POINTER_REACH);
        self.changes(head).into_iter().any(|change| change.intersection(area).is_some())
    }

    fn changes(&self, head: usize) -> Vec<Rect> {
        let earlier = self.marked.get(&head).and_then(|screen| screen.frame.as_ref());
        match (earlier, self.screens.screen(head).frame) {
            (Some(earlier), Some(now)) => now.changes_since(earlier),
            _ => Vec::new(),
        }
    }
}

fn pointed_pixel(screen: &Screen) -> Option<[u32; 2]> {
    let cursor = screen.cursor.as_ref()?;
    let size = screen.frame.as_ref()?.size();
    let x = cursor.shape.hot_x.checked_add_signed(cursor.x)?;
    let y = cursor.shape.hot_y.checked_add_signed(cursor.y)?;
    (x < size.width && y < size.height).then_some([x, y])
}

pub fn is_near(first: [u32; 2], second: [u32; 2]) -> bool {
    first.into_iter().zip(second).all(|(a, b)| a.abs_diff(b) <= CURSOR_TOLERANCE)
}
