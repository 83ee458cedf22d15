//! The latest picture of each head, for all in the console who look at one.
//!
//! A consumer keeps the last frame that it took, and skips frames when it is slow.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use virtgpud_base::sync::lock;
use virtgpud_control::Signal;
use virtgpud_ipc::AsyncSender;
use virtgpud_ipc::screens::{Layout, Request};
use virtgpud_screen::limits::MAX_HEADS;
use virtgpud_screen::{DEFAULT_MODE, HeadLayout, Rect, Screen, Size};

use super::boot_screen::{BootScreen, Picture};
use crate::limits::CAPTURE_DEADLINE;

pub struct Screens {
    device: AsyncSender<Request>,
    layout: watch::Sender<Layout>,
    heads: [Head; MAX_HEADS],
    boot: BootScreen,
    head_layout: HeadLayout,
}

#[derive(Default)]
struct Head {
    /// With the number of captures that it answers.
    screen: watch::Sender<(Screen, u64)>,
    watchers: Mutex<usize>,
    captures: Mutex<u64>,
}

impl Screens {
    pub fn new(device: AsyncSender<Request>, head_layout: HeadLayout) -> Arc<Self> {
        let (layout, heads, boot) = Default::default();
        Arc::new(Self { device, layout, heads, boot, head_layout })
    }

    pub fn boot_screen(&self) -> &BootScreen {
        &self.boot
    }

    pub fn set_layout(&self, layout: Layout) {
        // OVMF turns on every card that it knows, but GRUB and Linux then draw on the other one.
        self.boot.set_replaced(layout.desktop.has_been_on(0) && !layout.is_firmware);
        self.layout.send_replace(layout);
        // The reason for a missing picture may be another now.
        self.heads.iter().for_each(|head| head.screen.send_modify(|_| {}));
    }

    pub fn publish(&self, head: usize, screen: Screen, captures: u64) {
        if head == 0 && screen.frame.is_some() && !self.boot.is_live() {
            self.boot.clear();
        }
        self.heads[head].screen.send_replace((screen, captures));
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

    /// The part of the desktop that `head` shows, and the size that the tablet is stretched over.
    pub fn place(&self, head: usize) -> Option<(Rect, Size)> {
        match self.boot.picture().frame.filter(|_| head == 0 && self.boot.is_live()) {
            Some(frame) => Some((frame.size().rect(), frame.size())),
            None => self.layout.borrow().desktop.place(head, &self.head_layout),
        }
    }

    /// Where the heads would lie if each had the size that `size_of` makes of its present one.
    pub fn arrange(&self, size_of: impl Fn(usize, Option<Size>) -> Option<Size>) -> Vec<Rect> {
        let places = self.layout.borrow().desktop.rearrange(&self.head_layout, size_of);
        places.into_iter().take(self.count()).map(Option::unwrap_or_default).collect()
    }

    /// Waits until the size of what the driver shows on `head` passes `is_wanted`, or for `patience`.
    /// Returns that size.
    pub async fn wait_for_size(
        &self,
        head: usize,
        patience: Duration,
        is_wanted: impl Fn(Option<Size>) -> bool,
    ) -> Option<Size> {
        let mut layout = self.layout.subscribe();
        let has_it = |layout: &Layout| is_wanted(layout.desktop.picture(head));
        let _ = timeout(patience, layout.wait_for(has_it)).await;
        self.layout.borrow().desktop.picture(head)
    }

    /// Where the picture of `head` comes from, or why there is none.
    pub fn signal(&self, head: usize) -> Signal {
        let Layout { desktop, has_vmm, .. } = &*self.layout.borrow();
        if head == 0 && self.boot.is_live() {
            Signal::BootScreen
        } else if desktop.picture(head).is_some() {
            Signal::Gpu
        } else if !has_vmm {
            Signal::NoVmm
        } else if (0..MAX_HEADS).any(|head| desktop.has_been_on(head)) {
            Signal::Off
        } else {
            Signal::NoDriver
        }
    }

    /// The last that has come of `head`, which lags behind the guest if nobody watches it.
    pub fn screen(&self, head: usize) -> Screen {
        let mut screen = self.heads[head].screen.borrow().0.clone();
        if head == 0 {
            let Picture { frame, serial } = self.boot.picture();
            (screen.frame, screen.serial) = (frame.or(screen.frame), screen.serial + serial);
        }
        screen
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
        let answered = async {
            let _ = changes.wait_for(|&(_, captures)| captures >= number).await;
            if head == 0 && self.boot.is_live() {
                self.boot.refresh().await;
            } else if head == 0 {
                self.boot.clear();
            }
        };
        let is_late = timeout(CAPTURE_DEADLINE, answered).await.is_err();
        let screen = self.screen(head);
        Screen { is_stale: screen.is_stale || is_late, ..screen }
    }

    /// Keeps `head` up to date, at the refresh rate, for as long as the subscription lives.
    pub fn subscribe(self: &Arc<Self>, head: usize) -> Subscription {
        self.count_watcher(head, 1);
        let (changes, boot) = (self.heads[head].screen.subscribe(), self.subscribe_to_boot(head));
        Subscription { screens: self.clone(), head, changes, boot }
    }

    pub fn subscribe_to_boot(&self, head: usize) -> BootPictures {
        BootPictures((head == 0).then(|| self.boot.subscribe()))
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
    boot: BootPictures,
}

/// The changes of the boot screen, of which the other heads have none.
pub struct BootPictures(Option<watch::Receiver<Picture>>);

impl BootPictures {
    pub async fn next(&mut self) -> Picture {
        if let Some(pictures) = &mut self.0
            && pictures.changed().await.is_ok()
        {
            return pictures.borrow().clone();
        }
        std::future::pending().await
    }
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
        tokio::select! {
            // The sender lives in `screens`, so this cannot fail.
            _ = self.changes.changed() => {}
            _ = self.boot.next() => {}
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.screens.count_watcher(self.head, -1);
    }
}
