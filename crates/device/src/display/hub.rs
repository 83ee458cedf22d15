//! The hub between the gpu thread and the consumers of its pictures: QEMU's window and the console.
//!
//! It holds the latest picture of each head, and no older one. A consumer keeps the last frame it
//! took, asks the next one what changed, and skips frames when it is slow, so none can stall the
//! guest. The hub also tells the gpu thread who is watching, since an unwatched head needs no captures.
//!
//! The exceptions are the [`Taps`], which get every flush, and so may slow the guest.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use virtgpud_base::sync::lock;
use virtgpud_screen::limits::MAX_HEADS;
use virtgpud_screen::{BufferView, Cursor, Desktop, Frame, Rect, Screen};

use super::taps::Taps;

/// The latest picture of each head, and what the consumers want of it.
pub struct Hub {
    /// Where the heads lie relative to each other.
    desktop: watch::Sender<Desktop>,
    has_vmm: watch::Sender<bool>,
    screens: watch::Sender<[Screen; MAX_HEADS]>,
    demand: [Demand; MAX_HEADS],
    taps: Taps,
    /// Wakes the gpu thread.
    wake_device: Box<dyn Fn() + Send + Sync>,
}

/// What the consumers want of one head.
#[derive(Default)]
struct Demand {
    /// The subscriptions that need pixels.
    watchers: AtomicUsize,
    /// The subscriptions that can import a dma-buf, and so need pixels only when there is none.
    importers: AtomicUsize,
    /// The area in which the console can do with YUV tiles.
    video: Mutex<Option<Rect>>,
    /// The number of the last capture that was asked for. They count from 1.
    asked: AtomicU64,
    /// The number of the last capture that has been published.
    answered: AtomicU64,
}

/// The consumers' side.
impl Hub {
    /// `wake_device` is called whenever a consumer wants more than it did.
    pub fn new(wake_device: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            desktop: watch::Sender::default(),
            has_vmm: watch::Sender::default(),
            screens: watch::Sender::default(),
            demand: Default::default(),
            taps: Taps::default(),
            wake_device: Box::new(wake_device),
        })
    }

    /// The last published state of `head`, which lags behind the guest if nobody watches it.
    pub fn screen(&self, head: usize) -> Screen {
        self.screens.borrow()[head].clone()
    }

    /// Follows the arrangement of the heads.
    pub fn desktop(&self) -> watch::Receiver<Desktop> {
        self.desktop.subscribe()
    }

    /// Follows whether a VMM is connected to the GPU.
    pub fn has_vmm(&self) -> watch::Receiver<bool> {
        self.has_vmm.subscribe()
    }

    pub fn set_has_vmm(&self, has_vmm: bool) {
        self.has_vmm.send_replace(has_vmm);
    }

    /// Asks for a picture of `head` that includes every flush which the guest has had answered.
    /// Returns the capture's number, for comparing with [`Self::answered_capture`].
    pub fn ask_capture(&self, head: usize) -> u64 {
        let number = self.demand[head].asked.fetch_add(1, SeqCst) + 1;
        (self.wake_device)();
        number
    }

    /// Sets the area of `head` in which the console can do with YUV tiles.
    pub fn set_video(&self, head: usize, area: Option<Rect>) {
        *lock(&self.demand[head].video) = area;
        (self.wake_device)();
    }

    /// The number of the last capture that is in [`Self::screen`].
    pub fn answered_capture(&self, head: usize) -> u64 {
        self.demand[head].answered.load(SeqCst)
    }

    pub fn taps(&self) -> &Taps {
        &self.taps
    }

    /// Wakes the gpu thread. Call this when a tap has made room or has gone, since the guest may be
    /// waiting for that.
    pub fn wake_device(&self) {
        (self.wake_device)();
    }

    /// Keeps `heads` up to date, at the refresh rate, for as long as the subscription lives.
    ///
    /// With `is_importer`, the consumer reads [`Screen::buffer`] whenever there is one, and the frame
    /// is then not kept up to date for it.
    pub fn subscribe(self: &Arc<Self>, heads: Range<usize>, is_importer: bool) -> Subscription {
        let changes = self.screens.subscribe();
        let subscription = Subscription { hub: self.clone(), heads, is_importer, changes };
        for counter in subscription.counters() {
            counter.fetch_add(1, SeqCst);
        }
        (self.wake_device)();
        subscription
    }
}

/// The gpu thread's side.
impl Hub {
    /// Whether any subscription needs the frame of `head` kept up to date.
    pub fn is_watched(&self, head: usize) -> bool {
        self.needs_pixels(head)
            || (self.is_imported(head) && self.screens.borrow()[head].buffer.is_none())
    }

    /// Whether `head` has a subscription that cannot use a dma-buf.
    pub fn needs_pixels(&self, head: usize) -> bool {
        self.demand[head].watchers.load(SeqCst) > 0
    }

    /// The area of `head` in which YUV tiles will do, because the console says so and nobody else needs pixels.
    pub fn video(&self, head: usize) -> Option<Rect> {
        let demand = &self.demand[head];
        let area = (*lock(&demand.video))?;
        let has_importer_for_pixels =
            self.is_imported(head) && self.screens.borrow()[head].buffer.is_none();
        let is_alone = demand.watchers.load(SeqCst) == 1 && !has_importer_for_pixels;
        (is_alone && !self.taps.is_tapped(head)).then_some(area)
    }

    /// Whether `head` has a subscription that can use a dma-buf.
    pub fn is_imported(&self, head: usize) -> bool {
        self.demand[head].importers.load(SeqCst) > 0
    }

    /// Gives the taps the picture of a numbered flush, or `None` if that is lost, and wakes the
    /// subscriptions so that their owners look at the taps.
    pub fn feed_taps(&self, head: usize, flush: u64, frame: Option<Frame>) {
        let screen = frame.map(|frame| Screen { frame: Some(frame.into()), ..self.screen(head) });
        self.taps.deliver(head, flush, screen);
        self.screens.send_modify(|_| {});
    }

    /// The number of the latest capture that was asked for, if it is still unanswered.
    pub fn capture_request(&self, head: usize) -> Option<u64> {
        let Demand { asked, answered, .. } = &self.demand[head];
        let asked = asked.load(SeqCst);
        (asked > answered.load(SeqCst)).then_some(asked)
    }

    /// Declares that the published frame answers capture number `request`, and all before it. With
    /// `is_stale`, the frame lacks flushes that could not be read back in time.
    pub fn answer_capture(&self, head: usize, request: u64, is_stale: bool) {
        self.screens.send_modify(|screens| {
            screens[head].is_stale = is_stale;
            self.demand[head].answered.store(request, SeqCst);
        });
    }

    /// Replaces a head's picture. `None` means that the head is off.
    pub fn publish_frame(&self, head: usize, frame: Option<Frame>) {
        self.screens.send_modify(|screens| {
            screens[head].frame = frame.map(Arc::new);
            screens[head].serial += 1;
        });
    }

    /// Replaces the dma-buf that importers show in place of a head's frame.
    pub fn publish_buffer(&self, head: usize, buffer: Option<BufferView>) {
        self.screens.send_modify(|screens| screens[head].buffer = buffer);
    }

    /// Replaces a head's cursor. Subscriptions are woken only if it differs.
    pub fn publish_cursor(&self, head: usize, cursor: Option<Cursor>) {
        self.screens.send_if_modified(|screens| {
            let changed = screens[head].cursor != cursor;
            screens[head].cursor = cursor;
            changed
        });
    }

    /// Changes the arrangement of the heads. Its followers are woken only if it then differs.
    pub fn change_desktop(&self, change: impl FnOnce(&mut Desktop)) {
        self.desktop.send_if_modified(|desktop| {
            let before = *desktop;
            change(desktop);
            *desktop != before
        });
    }
}

/// A consumer's interest in some heads, which lasts until it is dropped.
pub struct Subscription {
    hub: Arc<Hub>,
    heads: Range<usize>,
    is_importer: bool,
    changes: watch::Receiver<[Screen; MAX_HEADS]>,
}

impl Subscription {
    /// The counters of [`Demand`] that this subscription adds one to.
    fn counters(&self) -> impl Iterator<Item = &AtomicUsize> {
        let heads = self.hub.demand[self.heads.clone()].iter();
        heads.map(|head| if self.is_importer { &head.importers } else { &head.watchers })
    }

    /// Waits until some head has changed since this last returned.
    pub async fn changed(&mut self) {
        // The sender lives in the hub, which we hold, so this cannot fail.
        let _ = self.changes.changed().await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        for counter in self.counters() {
            counter.fetch_sub(1, SeqCst);
        }
    }
}
