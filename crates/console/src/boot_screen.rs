//! The boot screen, which stands in for the first head until the guest's driver has turned that on.
//!
//! QEMU does not say when it changes, so it is fetched again and again, but only while someone watches.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use log::warn;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use virtgpud_screen::{Frame, PixelFormat, Size};

use crate::limits::BOOT_SCREEN_INTERVAL;

const MAX_PPM_HEADER_BYTES: usize = 32;
/// Red, green and blue.
const PPM_PIXEL_BYTES: usize = 3;

/// What QEMU's own display device shows: the firmware, the boot loader and the early kernel.
#[derive(Default)]
pub struct BootScreen {
    /// Whether the VM has such a device.
    exists: AtomicBool,
    /// Whether the guest's driver has turned the head on since the last reset.
    is_replaced: AtomicBool,
    /// Each receiver is someone who watches.
    picture: watch::Sender<Picture>,
    /// Rounds of fetching are numbered as they begin. This is the number of the last to begin.
    rounds_begun: AtomicU64,
    /// The number of the last round that has ended.
    rounds_finished: watch::Sender<u64>,
    /// Wakes the fetching loop, which sleeps while nobody wants a picture.
    woken: Notify,
}

/// The boot screen as it was last fetched.
#[derive(Clone, Default)]
pub struct Picture {
    pub frame: Option<Arc<Frame>>,
    /// Counts the changes of `frame`.
    pub serial: u64,
}

impl BootScreen {
    /// Records whether the VM has a boot screen.
    pub fn set_exists(&self, exists: bool) {
        self.exists.store(exists, Relaxed);
        if !exists {
            self.clear();
        }
        self.woken.notify_one();
    }

    /// Records whether the guest's driver has taken the head over.
    pub fn set_replaced(&self, is_replaced: bool) {
        self.is_replaced.store(is_replaced, Relaxed);
        self.woken.notify_one();
    }

    /// Whether the head shows the boot screen now.
    pub fn is_live(&self) -> bool {
        self.exists.load(Relaxed) && !self.is_replaced.load(Relaxed)
    }

    /// The last picture that was fetched. It stays until it is cleared, so that there is no gap
    /// before the driver's first picture.
    pub fn picture(&self) -> Picture {
        self.picture.borrow().clone()
    }

    /// Forgets the last picture.
    pub fn clear(&self) {
        if self.picture.borrow().frame.is_some() {
            self.publish(None);
        }
    }

    fn publish(&self, frame: Option<Arc<Frame>>) {
        self.picture
            .send_modify(|picture| *picture = Picture { frame, serial: picture.serial + 1 });
    }

    /// Keeps the picture up to date for as long as the receiver lives.
    pub fn subscribe(&self) -> watch::Receiver<Picture> {
        self.woken.notify_one();
        self.picture.subscribe()
    }

    /// Waits for the end of a round of fetching that has begun after this call.
    pub async fn refresh(&self) {
        let _watcher = self.subscribe();
        let earlier = self.rounds_begun.load(Relaxed);
        let _ = self.rounds_finished.subscribe().wait_for(|&round| round > earlier).await;
    }

    /// Keeps fetching the boot screen while it is watched. Each call of `screendump` has QEMU write a
    /// picture to `dump`.
    pub async fn follow<F>(&self, screendump: impl Fn() -> F, dump: File) -> !
    where
        F: Future<Output = io::Result<()>>,
    {
        let dump = Arc::new(dump);
        let mut has_failed = false;
        loop {
            let round = self.rounds_begun.fetch_add(1, Relaxed) + 1;
            let is_wanted = self.is_live() && self.picture.receiver_count() > 0;
            if is_wanted {
                let outcome = match screendump().await {
                    Ok(()) => self.load(dump.clone()).await,
                    Err(error) => Err(error),
                };
                if let Err(error) = &outcome
                    && !has_failed
                    && self.is_live()
                {
                    warn!("cannot show the boot screen: {error}");
                }
                has_failed = outcome.is_err();
            }
            self.rounds_finished.send_replace(round);
            if is_wanted { sleep(BOOT_SCREEN_INTERVAL).await } else { self.woken.notified().await }
        }
    }

    /// Publishes the picture that QEMU has written to `dump`, if it is a new one.
    async fn load(&self, dump: Arc<File>) -> io::Result<()> {
        let earlier = self.picture().frame;
        let frame = spawn_blocking(move || read_changed(&dump, earlier.as_deref())).await??;
        if let Some(frame) = frame
            && self.is_live()
        {
            self.publish(Some(Arc::new(frame)));
        }
        Ok(())
    }
}

/// Reads the PPM that QEMU has written to `file`. Returns `None` if it shows the same as `earlier`.
fn read_changed(file: &File, earlier: Option<&Frame>) -> io::Result<Option<Frame>> {
    let mut start = [0; MAX_PPM_HEADER_BYTES];
    file.read_exact_at(&mut start, 0)?;
    let (size, header) = parse_header(&start)
        .ok_or_else(|| io::Error::other("its size is not that of any monitor"))?;
    let earlier = earlier.filter(|earlier| earlier.size() == size);
    let mut frame = earlier.cloned().unwrap_or_else(|| Frame::solid(size, 0));
    let mut bytes = Vec::new();
    let mut has_changed = false;
    for band in frame.bands() {
        bytes.resize(band.area() * PPM_PIXEL_BYTES, 0);
        let offset = band.y as usize * size.width as usize * PPM_PIXEL_BYTES;
        file.read_exact_at(&mut bytes, header + offset as u64)?;
        has_changed |= frame.update_from(band, PixelFormat::Bgra, |x, y, piece| {
            let from = &bytes.as_chunks().0[((y - band.y) * size.width + x) as usize..];
            for (pixel, &[red, green, blue]) in piece.iter_mut().zip(from) {
                *pixel = u32::from_le_bytes([blue, green, red, 0]);
            }
        });
    }
    Ok((has_changed || earlier.is_none()).then_some(frame))
}

/// Parses a PPM's header as QEMU writes it, in three lines. Returns the picture's size and the
/// header's length.
fn parse_header(start: &[u8]) -> Option<(Size, u64)> {
    let mut lines = start.splitn(4, |&byte| byte == b'\n');
    let _magic = lines.next()?;
    let (width, height) = str::from_utf8(lines.next()?).ok()?.split_once(' ')?;
    let _max_value = lines.next()?;
    let pixels = lines.next()?;
    let size = Size::new(width.parse().ok()?, height.parse().ok()?);
    size.is_mode().then_some((size, (start.len() - pixels.len()) as u64))
}
