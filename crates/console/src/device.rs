//! The device, as the console reaches it.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, mpsc};
use virtgpud_base::sync::lock;
use virtgpud_ipc::limits::UPDATE_CREDIT;
use virtgpud_ipc::screens::{Answer, DeviceStatus, Event, FrameUpdate, Request, Update};
use virtgpud_ipc::{AsyncReceiver, AsyncSender, Endpoint, malformed};
use virtgpud_screen::limits::MAX_HEADS;
use virtgpud_screen::{Borrower, Cursor, Frame, HeadLayout, ResizeError, Screen, Size, Slot};

use super::Tasks;
use super::calls::Calls;
use super::screens::{BootPictures, Screens};
use crate::limits::RETURN_BATCH;

pub struct Device {
    requests: AsyncSender<Request>,
    calls: Calls<Answer>,
    screens: Arc<Screens>,
    taps: Mutex<HashMap<u64, mpsc::UnboundedSender<Tapped>>>,
    last_tap: AtomicU64,
}

/// The tiles that the console is done with.
#[derive(Default)]
struct Returns {
    tiles: Mutex<Vec<Slot>>,
    are_due: Notify,
}

impl Device {
    pub fn connect(
        channel: Endpoint<Request, Event>,
        tiles: File,
        head_layout: HeadLayout,
        tasks: &mut Tasks,
    ) -> io::Result<Arc<Self>> {
        let (requests, events) = channel.split_async()?;
        let device = Arc::new(Self {
            screens: Screens::new(requests.clone(), head_layout),
            requests,
            calls: Calls::new("device"),
            taps: Mutex::default(),
            last_tap: AtomicU64::new(0),
        });
        tasks.spawn(device.clone().listen(events, tiles));
        Ok(device)
    }

    pub fn screens(&self) -> &Arc<Screens> {
        &self.screens
    }

    pub async fn status(&self) -> io::Result<DeviceStatus> {
        match self.call(Request::Status).await? {
            Answer::Status(status) => Ok(*status),
            _ => Err(malformed("the device has answered another question")),
        }
    }

    /// Asks the guest to change a head's mode. With `is_kept`, that is the preferred one from now
    /// on, even if the guest cannot be told.
    pub async fn resize(
        &self,
        head: usize,
        size: Size,
        is_kept: bool,
    ) -> io::Result<Result<(), ResizeError>> {
        self.change_monitor(Request::Resize { head, size, is_kept }).await
    }

    pub async fn plug(
        &self,
        head: usize,
        size: Option<Size>,
    ) -> io::Result<Result<(), ResizeError>> {
        self.change_monitor(Request::Plug { head, size }).await
    }

    /// With `is_brief`, the monitor comes back by itself if this process ends.
    pub async fn unplug(&self, head: usize, is_brief: bool) -> io::Result<Result<(), ResizeError>> {
        self.change_monitor(Request::Unplug { head, is_brief }).await
    }

    async fn change_monitor(&self, request: Request) -> io::Result<Result<(), ResizeError>> {
        match self.call(request).await? {
            Answer::Resized(outcome) => Ok(outcome),
            _ => Err(malformed("the device has answered another question")),
        }
    }

    /// QEMU's generic device does not pass a reset on, so the last picture would stay.
    pub fn note_machine_reset(&self) {
        self.requests.post(&Request::MachineReset);
    }

    /// No flush after this has returned is missed.
    pub async fn tap(self: &Arc<Self>, head: usize) -> io::Result<Tap> {
        // The device sends one screen at a time.
        let (sender, screens) = mpsc::unbounded_channel();
        let (id, boot) =
            (self.last_tap.fetch_add(1, Relaxed), self.screens.subscribe_to_boot(head));
        let tap = Tap { device: self.clone(), id, screens, boot };
        lock(&self.taps).insert(tap.id, sender);
        self.call(Request::OpenTap { tap: tap.id, head }).await.map(|_| tap)
    }

    async fn call(&self, request: Request) -> io::Result<Answer> {
        self.calls.call(|| self.requests.post(&request)).await
    }

    async fn listen(
        self: Arc<Self>,
        mut events: AsyncReceiver<Event>,
        tiles: File,
    ) -> io::Result<()> {
        let returns = Arc::new(Returns::default());
        let collected = returns.clone();
        let tiles = Borrower::new(tiles, move |slot| collected.push(slot));
        // What the last update of each head stood for.
        let mut known: [Screen; MAX_HEADS] = Default::default();
        // The weight of each head's updates that the device does not know to be taken.
        let mut taken = [0; MAX_HEADS];
        loop {
            let event = tokio::select! {
                event = events.receive() => event?,
                () = returns.are_due.notified() => {
                    for tiles in std::mem::take(&mut *lock(&returns.tiles)).chunks(Request::MAX_TILES) {
                        self.requests.post(&Request::Return { tiles: tiles.to_vec() });
                    }
                    continue;
                }
            };
            match event {
                Event::Layout(layout) => self.screens.set_layout(*layout),
                Event::Screen { update, captures } => {
                    let head = update.head;
                    taken[head] += update.weight();
                    self.screens.publish(head, apply(update, &mut known[head], &tiles)?, captures);
                    if taken[head] >= UPDATE_CREDIT {
                        let weight = std::mem::take(&mut taken[head]);
                        self.requests.post(&Request::Taken { head, weight });
                    }
                }
                Event::Flush { tap, update } => {
                    let head = update.head;
                    let screen = apply(update, &mut known[head], &tiles)?;
                    lock(&self.taps).get(&tap).map(|tap| tap.send(Tapped::Flush(screen)));
                }
                Event::TapEnded { tap, missed } => {
                    lock(&self.taps).remove(&tap).map(|tap| tap.send(Tapped::End { missed }));
                }
                Event::Answer(answer) => self.calls.answer(answer),
            }
        }
    }
}

fn apply(update: Update, known: &mut Screen, borrower: &Arc<Borrower>) -> io::Result<Screen> {
    let earlier = std::mem::take(known);
    if let Some(FrameUpdate { size, tiles }) = update.frame {
        let same_size = earlier.frame.filter(|frame| frame.size() == size);
        let mut frame = same_size.unwrap_or_else(|| Arc::new(Frame::solid(size, 0)));
        for (index, slot) in tiles {
            Arc::make_mut(&mut frame).set_tile(index, borrower.borrow(slot)?);
        }
        known.frame = Some(frame);
    }
    known.cursor = update.cursor.and_then(|cursor| {
        let shape = cursor.shape.map(Arc::new).or(earlier.cursor.map(|cursor| cursor.shape))?;
        Some(Cursor { shape, x: cursor.x, y: cursor.y })
    });
    (known.serial, known.is_stale) = (update.serial, update.is_stale);
    Ok(known.clone())
}

impl Returns {
    fn push(&self, slot: Slot) {
        let mut tiles = lock(&self.tiles);
        tiles.push(slot);
        if tiles.len() == RETURN_BATCH {
            self.are_due.notify_one();
        }
    }
}

/// Every flush of one head, in order, and each picture of the boot screen that is fetched. The guest
/// waits while a few flushes are untaken.
pub struct Tap {
    device: Arc<Device>,
    id: u64,
    screens: mpsc::UnboundedReceiver<Tapped>,
    boot: BootPictures,
}

pub enum Tapped {
    Flush(Screen),
    /// The tap is closed and empty. The renderer has lost `missed` of its flushes.
    End {
        missed: u64,
    },
}

impl Tap {
    pub async fn next(&mut self) -> Tapped {
        tokio::select! {
            biased;
            Some(tapped) = self.screens.recv() => {
                self.device.requests.post(&Request::TakenFromTap { tap: self.id });
                tapped
            }
            boot = self.boot.next() => Tapped::Flush(Screen { frame: boot.frame, ..Screen::default() }),
        }
    }

    /// Takes no further flushes.
    pub fn close(&self) {
        self.device.requests.post(&Request::CloseTap { tap: self.id });
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        lock(&self.device.taps).remove(&self.id);
        self.device.requests.post(&Request::DropTap { tap: self.id });
    }
}
