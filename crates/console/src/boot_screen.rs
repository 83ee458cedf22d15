//! The boot screen, which stands in for the first head until the guest's driver has turned that on.
//!
//! QEMU does not say when it changes, so it is fetched again and again, but only while someone looks.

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
use virtgpud_ipc::qmp::Command;
use virtgpud_screen::{Frame, PixelFormat, Size};

use super::qmp::Qmp;
use crate::limits::BOOT_SCREEN_INTERVAL;

#[derive(Default)]
pub struct BootScreen {
    exists: AtomicBool,
    /// The driver has turned the head on since the last reset.
    is_replaced: AtomicBool,
    /// Each receiver is someone who looks.
    picture: watch::Sender<Picture>,
    /// Rounds of fetching are numbered as they begin, and `finished` follows.
    begun: AtomicU64,
    finished: watch::Sender<u64>,
    woken: Notify,
}

#[derive(Clone, Default)]
pub struct Picture {
    pub frame: Option<Arc<Frame>>,
    /// Counts the changes of `frame`.
    pub serial: u64,
}

impl BootScreen {
    pub fn set_exists(&self, exists: bool) {
        self.exists.store(exists, Relaxed);
        if !exists {
            self.clear();
        }
        self.woken.notify_one();
    }

    pub fn set_replaced(&self, is_replaced: bool) {
        self.is_replaced.store(is_replaced, Relaxed);
        self.woken.notify_one();
    }

    /// Whether it is what the head shows.
    pub fn is_live(&self) -> bool {
        self.exists.load(Relaxed) && !self.is_replaced.load(Relaxed)
    }

    /// The last that was fetched. It stays until it is cleared, so that no gap comes before the
    /// driver's first picture.
    pub fn picture(&self) -> Picture {
        self.picture.borrow().clone()
    }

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

    /// Waits for a picture that is newer than this call.
    pub async fn refresh(&self) {
        let (_looking, earlier) = (self.subscribe(), self.begun.load(Relaxed));
        let _ = self.finished.subscribe().wait_for(|&round| round > earlier).await;
    }

    /// Fetches it forever. `dump` is the file that QEMU writes.
    pub async fn follow(&self, qmp: &Qmp, dump: File) -> ! {
        let (dump, mut has_failed) = (Arc::new(dump), false);
        loop {
            let round = self.begun.fetch_add(1, Relaxed) + 1;
            let is_wanted = self.is_live() && self.picture.receiver_count() > 0;
            if is_wanted {
                let outcome = self.fetch(qmp, dump.clone()).await;
                if let Some(error) =
                    outcome.as_ref().err().filter(|_| !has_failed && self.is_live())
                {
                    warn!("cannot show the boot screen: {error}");
                }
                has_failed = outcome.is_err();
            }
            self.finished.send_replace(round);
            if is_wanted { sleep(BOOT_SCREEN_INTERVAL).await } else { self.woken.notified().await }
        }
    }

    async fn fetch(&self, qmp: &Qmp, dump: Arc<File>) -> io::Result<()> {
        qmp.execute(Command::Screendump).await?;
        let earlier = self.picture().frame;
        let frame = spawn_blocking(move || read_changed(&dump, earlier.as_deref())).await??;
        if let Some(frame) = frame.filter(|_| self.is_live()) {
            self.publish(Some(Arc::new(frame)));
        }
        Ok(())
    }
}

/// The picture in a PPM as QEMU writes it, unless it is the same as `earlier`.
fn read_changed(file: &File, earlier: Option<&Frame>) -> io::Result<Option<Frame>> {
    let mut start = [0; 32];
    file.read_exact_at(&mut start, 0)?;
    let (size, header) = parse_header(&start)
        .ok_or_else(|| io::Error::other("its size is not that of any monitor"))?;
    let earlier = earlier.filter(|earlier| earlier.size() == size);
    let mut frame = earlier.cloned().unwrap_or_else(|| Frame::solid(size, 0));
    let (mut bytes, mut has_changed) = (Vec::new(), false);
    for band in frame.bands() {
        bytes.resize(band.area() * 3, 0);
        file.read_exact_at(&mut bytes, header + u64::from(band.y) * u64::from(size.width) * 3)?;
        has_changed |= frame.update_from(band, PixelFormat::Bgra, |x, y, piece| {
            let from = &bytes.as_chunks().0[((y - band.y) * size.width + x) as usize..];
            for (pixel, &[red, green, blue]) in piece.iter_mut().zip(from) {
                *pixel = u32::from_le_bytes([blue, green, red, 0]);
            }
        });
    }
    Ok((has_changed || earlier.is_none()).then_some(frame))
}

/// The picture's size, and the header's length.
fn parse_header(start: &[u8]) -> Option<(Size, u64)> {
    let mut lines = start.splitn(4, |&byte| byte == b'\n');
    let (width, height) = str::from_utf8(lines.nth(1)?).ok()?.split_once(' ')?;
    let size = Size::new(width.parse().ok()?, height.parse().ok()?);
    size.is_mode().then_some((size, (start.len() - lines.nth(1)?.len()) as u64))
}
