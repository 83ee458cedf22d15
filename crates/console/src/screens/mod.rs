//! The latest picture of each head, for every consumer in the console: viewers, screenshots and waits.
//!
//! A consumer keeps the last frame that it took, and skips frames when it is slow.

mod demand;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use virtgpud_base::sync::lock;
use virtgpud_control::Signal;
use virtgpud_ipc::AsyncSender;
use virtgpud_ipc::screens::{Layout, Request};
use virtgpud_screen::limits::MAX_HEADS;
use virtgpud_screen::{DEFAULT_MODE, Desktop, HeadLayout, Place, Rect, Screen, Size};

use self::demand::Demand;
pub use self::demand::Need;
use super::boot_screen::{BootScreen, Picture};
use crate::limits::CAPTURE_DEADLINE;

/// The pictures of all heads, and their layout, as the device has last reported them.
pub struct Screens {
    device: AsyncSender<Request>,
    layout: watch::Sender<Layout>,
    heads: [Head; MAX_HEADS],
    boot: BootScreen,
    /// The user's word on how the guest arranges its heads.
    head_layout: Option<HeadLayout>,
    learnt: Mutex<LearntPlaces>,
}

/// Where the guest's pointer has shown the heads to be.
#[derive(Default)]
struct LearntPlaces {
    /// Grows whenever a head changes its size, or goes on or off.
    generation: u64,
    /// The heads of the desktop that `places` are for. So those outlast a sleep of the monitors.
    sizes: [Option<Size>; MAX_HEADS],
    places: BTreeMap<usize, Place>,
}

#[derive(Default)]
struct Head {
    latest: watch::Sender<Latest>,
    demand: Mutex<Demand>,
    /// The number of captures that the device has been asked for.
    captures_requested: Mutex<u64>,
}

/// The device's last report of one head.
#[derive(Default)]
struct Latest {
    screen: Screen,
    /// The number of requests for a capture that `screen` answers.
    captures_answered: u64,
}

impl Screens {
    /// Requests for captures go to `device`. There are no heads until [`Self::set_layout`].
    pub fn new(device: AsyncSender<Request>, head_layout: Option<HeadLayout>) -> Arc<Self> {
        Arc::new(Self {
            device,
            layout: watch::Sender::default(),
            heads: Default::default(),
            boot: BootScreen::default(),
            head_layout,
            learnt: Mutex::default(),
        })
    }

    /// The boot screen, which stands in for the first head until the guest's driver turns that on.
    pub fn boot_screen(&self) -> &BootScreen {
        &self.boot
    }

    /// Takes the device's report of the heads' modes and places.
    pub fn set_layout(&self, layout: Layout) {
        // OVMF turns on every card that it knows, but GRUB and Linux then draw on the other one.
        self.boot.set_replaced(layout.desktop.has_been_on(0) && !layout.is_firmware);
        if layout.desktop != self.desktop() {
            lock(&self.learnt).generation += 1;
        }
        self.layout.send_replace(layout);
        // Wake every subscriber, since the reason for a missing picture may have changed.
        for head in &self.heads {
            head.latest.send_modify(|_| {});
        }
    }

    /// Takes the device's new picture of `head`, which answers so many requests for a capture.
    pub fn publish(&self, head: usize, screen: Screen, captures_answered: u64) {
        if head == 0 && screen.frame.is_some() && !self.boot.is_live() {
            self.boot.clear();
        }
        self.heads[head].latest.send_replace(Latest { screen, captures_answered });
    }

    /// Waits until the device has reported its heads.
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

    pub fn desktop(&self) -> Desktop {
        self.layout.borrow().desktop
    }

    /// Where `head` lies on the desktop, as far as that is known.
    pub fn place(&self, head: usize) -> Option<Place> {
        if self.shows_boot_screen(head)
            && let Some(frame) = self.boot.picture().frame
        {
            return Some(Place { rect: frame.size().rect(), span: frame.size() });
        }
        let desktop = self.desktop();
        let learnt = lock(&self.learnt);
        let is_learnt = !desktop.is_one_framebuffer && learnt.sizes == desktop.sizes();
        let place = learnt.places.get(&head).copied().filter(|_| is_learnt);
        place.or_else(|| desktop.place(head, self.head_layout_or_default()))
    }

    /// The user's layout, or else the heads in order.
    fn head_layout_or_default(&self) -> &HeadLayout {
        static IN_ORDER: LazyLock<HeadLayout> = LazyLock::new(HeadLayout::default);
        self.head_layout.as_ref().unwrap_or(&IN_ORDER)
    }

    /// A number that changes with the desktop, or `None` if the guest or the user has said where its heads lie.
    pub fn generation_to_learn(&self) -> Option<u64> {
        let is_unknown = self.head_layout.is_none() && self.desktop().hides_places();
        is_unknown.then(|| lock(&self.learnt).generation)
    }

    /// Takes the places of heads, unless the desktop has changed since that `generation`.
    pub fn learn_places(&self, generation: u64, places: BTreeMap<usize, Place>) {
        let sizes = self.desktop().sizes();
        let mut learnt = lock(&self.learnt);
        if learnt.generation == generation {
            *learnt = LearntPlaces { generation, sizes, places };
        }
    }

    fn shows_boot_screen(&self, head: usize) -> bool {
        head == 0 && self.boot.is_live()
    }

    /// Where the heads would lie if each had the size that `size_of` makes of its present one.
    pub fn arrange(&self, size_of: impl Fn(usize, Option<Size>) -> Option<Size>) -> Vec<Rect> {
        let places = self.desktop().rearrange(self.head_layout_or_default(), size_of);
        places.into_iter().take(self.count()).map(Option::unwrap_or_default).collect()
    }

    /// Waits until the size of what the driver shows on `head` passes `is_wanted`, but no longer than
    /// `limit`. Returns the size at that time, which is `None` while the head is off.
    pub async fn wait_for_size(
        &self,
        head: usize,
        limit: Duration,
        is_wanted: impl Fn(Option<Size>) -> bool,
    ) -> Option<Size> {
        let mut layout = self.layout.subscribe();
        let has_it = |layout: &Layout| is_wanted(layout.desktop.picture(head));
        let _ = timeout(limit, layout.wait_for(has_it)).await;
        self.layout.borrow().desktop.picture(head)
    }

    /// Where the picture of `head` comes from, or why there is none.
    pub fn signal(&self, head: usize) -> Signal {
        let Layout { desktop, has_vmm, .. } = &*self.layout.borrow();
        if self.shows_boot_screen(head) {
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

    /// The last state of `head` that the device has sent, which lags behind the guest if nobody watches it.
    pub fn screen(&self, head: usize) -> Screen {
        let mut screen = self.heads[head].latest.borrow().screen.clone();
        if head == 0 {
            let Picture { frame, serial } = self.boot.picture();
            screen.frame = frame.or(screen.frame);
            screen.serial += serial;
        }
        screen
    }

    /// The state of `head`, including every flush that the device has answered to the guest. If that does
    /// not come in time, this returns the last state, marked as stale.
    pub async fn capture(&self, head: usize) -> Screen {
        let _capture = PendingCapture::new(self, head);
        let number = {
            let mut captures = lock(&self.heads[head].captures_requested);
            self.device.post(&Request::Capture { head });
            *captures += 1;
            *captures
        };
        let mut changes = self.heads[head].latest.subscribe();
        let answered = async {
            let _ = changes.wait_for(|latest| latest.captures_answered >= number).await;
            if self.shows_boot_screen(head) {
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
        self.subscribe_with(head, Need::Exact)
    }

    /// Like [`Self::subscribe`], for a consumer that may not need exact pixels.
    pub fn subscribe_with(self: &Arc<Self>, head: usize, need: Need) -> Subscription {
        let id = self.change_demand(head, |demand| demand.add(need));
        let changes = self.heads[head].latest.subscribe();
        let boot = self.subscribe_to_boot(head);
        Subscription { screens: self.clone(), head, id, changes, boot }
    }

    /// Whether `head` has any subscription.
    pub fn is_watched(&self, head: usize) -> bool {
        lock(&self.heads[head].demand).is_watched()
    }

    /// Keeps the boot screen up to date for as long as the result lives, if `head` is the first.
    pub fn subscribe_to_boot(&self, head: usize) -> BootPictures {
        BootPictures((head == 0).then(|| self.boot.subscribe()))
    }

    /// Changes what the consumers want of `head`, and tells the device.
    fn change_demand<T>(&self, head: usize, change: impl FnOnce(&mut Demand) -> T) -> T {
        let mut demand = lock(&self.heads[head].demand);
        let outcome = change(&mut demand);
        demand.take_news(head).for_each(|request| self.device.post(&request));
        outcome
    }
}

/// Keeps a head free of YUV tiles, which could otherwise follow a capture before its caller has it.
struct PendingCapture<'a> {
    screens: &'a Screens,
    head: usize,
}

impl<'a> PendingCapture<'a> {
    fn new(screens: &'a Screens, head: usize) -> Self {
        screens.change_demand(head, |demand| demand.captures += 1);
        Self { screens, head }
    }
}

impl Drop for PendingCapture<'_> {
    fn drop(&mut self) {
        self.screens.change_demand(self.head, |demand| demand.captures -= 1);
    }
}

/// One consumer's interest in a head. While there is any, the device captures that head as it changes.
pub struct Subscription {
    screens: Arc<Screens>,
    head: usize,
    id: u64,
    changes: watch::Receiver<Latest>,
    boot: BootPictures,
}

/// Follows the changes of the boot screen. For any head but the first, there are none.
pub struct BootPictures(Option<watch::Receiver<Picture>>);

impl BootPictures {
    /// Waits for the next change, and returns the new picture.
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
    pub fn set_need(&self, need: Need) {
        self.screens.change_demand(self.head, |demand| demand.change(self.id, need));
    }

    /// Waits until the state of the head passes `is_wanted`, and returns that state.
    pub async fn wait_for(&mut self, is_wanted: impl Fn(&Screen) -> bool) -> Screen {
        loop {
            let screen = self.screens.screen(self.head);
            if is_wanted(&screen) {
                return screen;
            }
            // Holding the frame would keep its tiles from the device.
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
        self.screens.change_demand(self.head, |demand| demand.remove(self.id));
    }
}
