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
use virtgpud_ipc::screens::{Answer, DeviceStatus, Event, FrameUpdate, LentTile, Request, Update};
use virtgpud_ipc::{AsyncReceiver, AsyncSender, Endpoint, malformed};
use virtgpud_screen::limits::MAX_HEADS;
use virtgpud_screen::{Borrower, Cursor, Frame, HeadLayout, ResizeError, Screen, Size, Slot};

use super::calls::Calls;
use super::screens::{BootPictures, Screens};
use crate::limits::RETURN_BATCH;
use crate::tasks::Tasks;

/// The console's end of its channel to the device process.
pub struct Device {
    requests: AsyncSender<Request>,
    calls: Calls<Answer>,
    screens: Arc<Screens>,
    /// The open taps, by id.
    taps: Mutex<HashMap<u64, mpsc::UnboundedSender<Tapped>>>,
    last_tap: AtomicU64,
}

/// The borrowed tiles that the console is done with, and has yet to give back to the device.
#[derive(Default)]
struct Returns {
    tiles: Mutex<Vec<Slot>>,
    /// Notified when a whole batch has gathered.
    are_due: Notify,
}

impl Device {
    /// Starts following the device's screens. `tiles` is the shared memory that holds their pixels.
    pub fn connect(
        channel: Endpoint<Request, Event>,
        tiles: File,
        head_layout: Option<HeadLayout>,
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

    /// What each head shows.
    pub fn screens(&self) -> &Arc<Screens> {
        &self.screens
    }

    /// Asks the device for its part of the status.
    pub async fn status(&self) -> io::Result<DeviceStatus> {
        match self.call(Request::Status).await? {
            Answer::Status(status) => Ok(*status),
            _ => Err(malformed("the device has answered another question")),
        }
    }

    /// Asks the guest to change a head's mode. With `is_kept`, `size` becomes the preferred mode
    /// even if the guest cannot be told now.
    pub async fn resize(
        &self,
        head: usize,
        size: Size,
        is_kept: bool,
    ) -> io::Result<Result<(), ResizeError>> {
        self.change_monitor(Request::Resize { head, size, is_kept }).await
    }

    /// Plugs a monitor into `head`. Without `size`, it has the mode that it had last.
    pub async fn plug(
        &self,
        head: usize,
        size: Option<Size>,
    ) -> io::Result<Result<(), ResizeError>> {
        self.change_monitor(Request::Plug { head, size }).await
    }

    /// Unplugs the monitor of `head`. With `is_brief`, the device plugs it in again if this process
    /// ends.
    pub async fn unplug(&self, head: usize, is_brief: bool) -> io::Result<Result<(), ResizeError>> {
        self.change_monitor(Request::Unplug { head, is_brief }).await
    }

    async fn change_monitor(&self, request: Request) -> io::Result<Result<(), ResizeError>> {
        match self.call(request).await? {
            Answer::Resized(outcome) => Ok(outcome),
            _ => Err(malformed("the device has answered another question")),
        }
    }

    /// Tells the device that the VM was reset. QEMU's generic device does not pass a reset on, so
    /// the last picture would stay.
    pub fn note_machine_reset(&self) {
        self.requests.post(&Request::MachineReset);
    }

    /// Opens a tap on `head`, which gets every flush that comes after this has returned.
    pub async fn tap(self: &Arc<Self>, head: usize) -> io::Result<Tap> {
        // This needs no bound, since the device sends one screen at a time.
        let (sender, screens) = mpsc::unbounded_channel();
        let id = self.last_tap.fetch_add(1, Relaxed);
        let boot = self.screens.subscribe_to_boot(head);
        let tap = Tap { device: self.clone(), id, screens, boot };
        lock(&self.taps).insert(tap.id, sender);
        self.call(Request::OpenTap { tap: tap.id, head }).await?;
        Ok(tap)
    }

    async fn call(&self, request: Request) -> io::Result<Answer> {
        self.calls.call(|| self.requests.post(&request)).await
    }

    /// Handles the device's events until the channel closes.
    async fn listen(
        self: Arc<Self>,
        mut events: AsyncReceiver<Event>,
        tiles: File,
    ) -> io::Result<()> {
        let returns = Arc::new(Returns::default());
        let collected = returns.clone();
        let tiles = Borrower::new(tiles, move |slot| collected.push(slot));
        // Each head's screen after its last update. An update holds only what has changed since.
        let mut known: [Screen; MAX_HEADS] = Default::default();
        // The weight of each head's updates that we have not yet acknowledged to the device.
        let mut taken = [0; MAX_HEADS];
        loop {
            let event = tokio::select! {
                event = events.receive() => event?,
                () = returns.are_due.notified() => {
                    let due = std::mem::take(&mut *lock(&returns.tiles));
                    for tiles in due.chunks(Request::MAX_TILES) {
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
                    if let Some(tap) = lock(&self.taps).get(&tap) {
                        let _ = tap.send(Tapped::Flush(screen));
                    }
                }
                Event::TapEnded { tap, missed } => {
                    if let Some(tap) = lock(&self.taps).remove(&tap) {
                        let _ = tap.send(Tapped::End { missed });
                    }
                }
                Event::Answer(answer) => self.calls.answer(answer),
            }
        }
    }
}

/// Applies an update to `known`, which is the screen after the last update, and returns the result.
fn apply(update: Update, known: &mut Screen, borrower: &Arc<Borrower>) -> io::Result<Screen> {
    let earlier = std::mem::take(known);
    if let Some(FrameUpdate { size, tiles }) = update.frame {
        let same_size = earlier.frame.filter(|frame| frame.size() == size);
        let mut frame = same_size.unwrap_or_else(|| Arc::new(Frame::solid(size, 0)));
        for LentTile { index, slot, is_yuv } in tiles {
            Arc::make_mut(&mut frame).set_tile(index, borrower.borrow(slot, is_yuv)?);
        }
        known.frame = Some(frame);
    }
    known.cursor = update.cursor.and_then(|cursor| {
        // An update has a shape only if that has changed.
        let shape = cursor.shape.map(Arc::new).or(earlier.cursor.map(|cursor| cursor.shape))?;
        Some(Cursor { shape, x: cursor.x, y: cursor.y })
    });
    known.serial = update.serial;
    known.is_stale = update.is_stale;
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

/// A stream of every flush of one head, in order, and of each picture of the boot screen that is
/// fetched. The guest is held up while a few flushes wait to be taken.
pub struct Tap {
    device: Arc<Device>,
    id: u64,
    screens: mpsc::UnboundedReceiver<Tapped>,
    boot: BootPictures,
}

/// What comes out of a [`Tap`].
pub enum Tapped {
    /// The screen as one flush has left it.
    Flush(Screen),
    /// The tap is closed and empty. The renderer has lost `missed` of its flushes.
    End { missed: u64 },
}

impl Tap {
    /// Waits for the next flush, or for the end.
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

    /// Stops taking flushes. The ones that are under way still come, and then [`Tapped::End`].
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
