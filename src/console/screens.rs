//! The latest picture of each head, for all in the console who look at one.
//!
//! A consumer keeps the last frame that it took, and skips frames when it is slow.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tokio::time::timeout;

use crate::ipc::AsyncSender;
use crate::ipc::screens::{Layout, Request};
use crate::limits::{CAPTURE_DEADLINE, MAX_HEADS};
use crate::screen::{DEFAULT_MODE, Rect, Screen, Size};
use crate::sync::lock;

pub struct Screens {
    device: AsyncSender<Request>,
    layout: watch::Sender<Layout>,
    heads: [Head; MAX_HEADS],
}

#[derive(Default)]
struct Head {
    /// With the number of captures that it answers.
    screen: watch::Sender<(Screen, u64)>,
    watchers: Mutex<usize>,
    captures: Mutex<u64>,
}

impl Screens {
    pub fn new(device: AsyncSender<Request>) -> Arc<Self> {
        Arc::new(Self { device, layout: watch::Sender::default(), heads: Default::default() })
    }

    pub fn set_layout(&self, layout: Layout) {
        self.layout.send_replace(layout);
    }

    pub fn publish(&self, head: usize, screen: Screen, captures: u64) {
        self.heads[head].screen.send_replace((screen, captures));
        self.device.post(&Request::Taken { head });
    }

    pub async fn wait_for_layout(&self) {
        let _ = self.layout.subscribe().wait_for(|layout| !layout.modes.is_empty()).await;
    }

    /// The number of heads, which never shrinks.
    pub fn count(&self) -> usize {
        self.layout.borrow().modes.len()
    }

    /// The size that the guest is asked to use.
    pub fn mode(&self, head: usize) -> Size {
        self.layout.borrow().modes[head].unwrap_or(DEFAULT_MODE)
    }

    /// The part of the desktop that `head` shows, and the size of the whole.
    pub fn place(&self, head: usize) -> Option<(Rect, Size)> {
        self.layout.borrow().desktop.place(head)
    }

    /// The last that has come of `head`, which lags behind the guest if nobody watches it.
    pub fn screen(&self, head: usize) -> Screen {
        self.heads[head].screen.borrow().0.clone()
    }

    /// The state of `head` with every flush that the guest has had answered, or else a stale one.
    pub async fn capture(&self, head: usize) -> Screen {
        let number = {
            let mut captures = lock(&self.heads[head].captures);
            self.device.post(&Request::Capture { head });
            *captures += 1;
            *captures
        };
        let mut changes = self.heads[head].screen.subscribe();
        let answered = changes.wait_for(|&(_, captures)| captures >= number);
        let is_late = timeout(CAPTURE_DEADLINE, answered).await.is_err();
        let screen = self.screen(head);
        Screen { is_stale: screen.is_stale || is_late, ..screen }
    }

    /// Keeps `head` up to date, at the refresh rate, for as long as the subscription lives.
    pub fn subscribe(self: &Arc<Self>, head: usize) -> Subscription {
        self.count_watcher(head, 1);
        Subscription { screens: self.clone(), head, changes: self.heads[head].screen.subscribe() }
    }

    fn count_watcher(&self, head: usize, change: isize) {
        let mut watchers = lock(&self.heads[head].watchers);
        let was_watched = *watchers > 0;
        *watchers = watchers.saturating_add_signed(change);
        if was_watched != (*watchers > 0) {
            self.device.post(&Request::Watch { head, is_watched: !was_watched });
        }
    }
}

pub struct Subscription {
    screens: Arc<Screens>,
    head: usize,
    changes: watch::Receiver<(Screen, u64)>,
}

impl Subscription {
    pub async fn wait_for(&mut self, is_wanted: impl Fn(&Screen) -> bool) -> Screen {
        loop {
            let screen = self.screens.screen(self.head);
            if is_wanted(&screen) {
                return screen;
            }
            drop(screen);
            self.changed().await;
        }
    }

    /// Waits until the head has changed since this last returned.
    pub async fn changed(&mut self) {
        // The sender lives in `screens`, so this cannot fail.
        let _ = self.changes.changed().await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.screens.count_watcher(self.head, -1);
    }
}
