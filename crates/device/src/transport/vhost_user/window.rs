//! QEMU's window: a consumer of the hub that speaks the vhost-user-gpu protocol.
//!
//! QEMU reads this socket only from its main loop, which stops whenever it waits for a vhost-user
//! reply. So the socket has a thread of its own, and nothing else ever waits for that thread. QEMU
//! closes the socket at every pause and reset, and sends a new one when the device starts again.

use std::io;
use std::net::Shutdown;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use log::debug;
use tokio::sync::Notify;
use vhost::vhost_user::GpuBackend;
use vhost::vhost_user::gpu_message::{
    VhostUserGpuCursorPos, VhostUserGpuCursorUpdate, VhostUserGpuDMABUFScanout,
    VhostUserGpuDMABUFScanout2, VhostUserGpuScanout, VhostUserGpuUpdate,
};
use vhost::vhost_user::message::VhostUserU64;
use virtgpud_base::sync::spawn;
use virtgpud_ipc::device::WindowFeed;
use virtgpud_screen::limits::MAX_HEADS;
use virtgpud_screen::{BufferView, Cursor, Frame, Rect, Screen, Size};

use crate::gpu::{Gpu, Window};
use crate::limits::{WINDOW_BUFFER_BYTES, WINDOW_UPDATE_BYTES};

/// The mask of this protocol feature. The `vhost` crate's constant is the bit's number instead.
const VHOST_USER_GPU_PROTOCOL_F_DMABUF2: u64 = 1 << 1;

/// The handle of one GPU socket's thread. Dropping it ends the thread.
pub struct QemuWindow {
    socket: UnixStream,
    signals: Arc<Signals>,
}

/// What other threads tell the window's thread, and learn from it.
#[derive(Default)]
struct Signals {
    /// The gpu thread is waiting for the sizes of QEMU's windows.
    asking: AtomicBool,
    /// The thread has ended, or must end.
    closed: AtomicBool,
    /// Wakes the thread after either flag has been set.
    changed: Notify,
}

impl Window for Signals {
    fn ask_sizes(&self) {
        self.asking.store(true, SeqCst);
        self.changed.notify_one();
    }

    fn is_asking(&self) -> bool {
        self.asking.load(SeqCst) && !self.closed.load(SeqCst)
    }
}

impl QemuWindow {
    /// Starts the thread that sends QEMU what `kind` says, and makes this the GPU's window.
    pub fn open(socket: UnixStream, gpu: Arc<Gpu>, kind: WindowFeed) -> io::Result<Self> {
        socket.set_nonblocking(false)?;
        rustix::net::sockopt::set_socket_send_buffer_size(&socket, WINDOW_BUFFER_BYTES)?;
        let signals = Arc::new(Signals::default());
        gpu.set_window(Some(signals.clone()));
        let mut feed = Feed {
            qemu: GpuBackend::from_stream(socket.try_clone()?),
            heads: if kind == WindowFeed::Nothing { 0..0 } else { 0..MAX_HEADS },
            sends_dmabufs: kind == WindowFeed::DmaBufs,
            sent: Default::default(),
            pixels: Vec::new(),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let window = Self { socket, signals: signals.clone() };
        spawn("window", move || {
            if let Err(error) = runtime.block_on(feed.run(&gpu, &signals)) {
                debug!("QEMU's window has closed: {error}");
            }
            signals.closed.store(true, SeqCst);
            gpu.wake();
        })?;
        Ok(window)
    }

    pub fn is_open(&self) -> bool {
        !self.signals.closed.load(SeqCst)
    }
}

impl Drop for QemuWindow {
    fn drop(&mut self) {
        self.signals.closed.store(true, SeqCst);
        self.signals.changed.notify_one();
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

/// The state of the window's thread.
struct Feed {
    qemu: GpuBackend,
    /// The heads that QEMU is sent.
    heads: Range<usize>,
    /// QEMU gets a dma-buf in place of pixels, whenever a head has one.
    sends_dmabufs: bool,
    /// What QEMU has of each head.
    sent: [Screen; MAX_HEADS],
    /// Room for the pixels of one message.
    pixels: Vec<u32>,
}

impl Feed {
    /// Keeps QEMU up to date until the socket fails, or the window is closed.
    async fn run(&mut self, gpu: &Gpu, signals: &Signals) -> io::Result<()> {
        let mut accepted = None;
        if self.sends_dmabufs {
            let offered = self.qemu.get_protocol_features()?.value;
            self.sends_dmabufs = offered & VHOST_USER_GPU_PROTOCOL_F_DMABUF2 != 0;
            accepted = Some(offered & VHOST_USER_GPU_PROTOCOL_F_DMABUF2);
        }
        // We subscribe before we answer, so that each flush after the answer is of the agreed kind.
        let mut subscription = gpu.hub().subscribe(self.heads.clone(), self.sends_dmabufs);
        if let Some(features) = accepted {
            self.qemu.set_protocol_features(&VhostUserU64::new(features))?;
        }
        while !signals.closed.load(SeqCst) {
            if signals.is_asking() {
                gpu.monitors().follow(self.window_sizes()?);
                signals.asking.store(false, SeqCst);
                gpu.wake();
            }
            for head in self.heads.clone() {
                self.send_screen(head, gpu.hub().screen(head))?;
            }
            tokio::select! {
                () = subscription.changed() => {}
                () = signals.changed.notified() => {}
            }
        }
        Ok(())
    }

    /// Asks QEMU for the size of each head's window.
    fn window_sizes(&self) -> io::Result<[Option<Size>; MAX_HEADS]> {
        let modes = self.qemu.get_display_info()?.pmodes;
        Ok(modes.map(|mode| (mode.enabled != 0).then(|| Size::new(mode.r.width, mode.r.height))))
    }

    /// Sends what has changed on a head: its dma-buf or else its pixels, and its cursor.
    fn send_screen(&mut self, head: usize, mut screen: Screen) -> io::Result<()> {
        let scanout_id = head as u32;
        if !self.sends_dmabufs {
            screen.buffer = None;
        }
        let sent = std::mem::take(&mut self.sent[head]);
        self.send_buffer(scanout_id, screen.buffer.as_ref(), sent.buffer.as_ref())?;
        if screen.buffer.is_some() {
            // QEMU does not have this frame, so the next one must go whole.
            screen.frame = None;
        } else if screen.serial != sent.serial || sent.buffer.is_some() {
            self.send_frame(scanout_id, screen.frame.as_deref(), sent.frame.as_deref())?;
        }
        if screen.cursor != sent.cursor {
            self.send_cursor(scanout_id, screen.cursor.as_ref(), sent.cursor.as_ref())?;
        }
        self.sent[head] = screen;
        Ok(())
    }

    /// Makes QEMU show the dma-buf `view`, or none, in place of the one that it was `sent`.
    fn send_buffer(
        &self,
        scanout_id: u32,
        view: Option<&BufferView>,
        sent: Option<&BufferView>,
    ) -> io::Result<()> {
        let Some(view) = view else {
            if sent.is_some() {
                let off = VhostUserGpuDMABUFScanout { scanout_id, ..Default::default() };
                self.qemu.set_dmabuf_scanout(&off, None::<&UnixStream>)?;
            }
            return Ok(());
        };
        let Rect { x, y, width, height } = view.rect;
        let buffer = &view.buffer;
        if !sent.is_some_and(|sent| sent.is_same_place(view)) {
            let dmabuf_scanout = VhostUserGpuDMABUFScanout {
                scanout_id,
                x,
                y,
                width,
                height,
                fd_width: buffer.size.width,
                fd_height: buffer.size.height,
                fd_stride: buffer.stride,
                fd_flags: buffer.y_0_top.into(),
                fd_drm_fourcc: buffer.fourcc,
            };
            let message = VhostUserGpuDMABUFScanout2 { dmabuf_scanout, modifier: buffer.modifier };
            self.qemu.set_dmabuf_scanout2(&message, Some(&buffer.fd.0))?;
        }
        if sent.is_some_and(|sent| sent.flush == view.flush) {
            return Ok(());
        }
        // QEMU answers once it has drawn, which paces us.
        self.qemu.update_dmabuf_scanout(&VhostUserGpuUpdate {
            scanout_id,
            x: 0,
            y: 0,
            width,
            height,
        })
    }

    /// Sends the pixels in which `frame` differs from the one that QEMU was `sent`.
    fn send_frame(
        &mut self,
        scanout_id: u32,
        frame: Option<&Frame>,
        sent: Option<&Frame>,
    ) -> io::Result<()> {
        // QEMU does not check that an update has a surface, so each socket begins with this message.
        let size = frame.map(Frame::size);
        if size != sent.map(Frame::size) {
            let Size { width, height } = size.unwrap_or_default();
            self.qemu.set_scanout(&VhostUserGpuScanout { scanout_id, width, height })?;
        }
        let Some(frame) = frame else { return Ok(()) };
        let changes = match sent {
            Some(sent) => frame.changes_since(sent),
            None => vec![frame.size().rect()],
        };
        for change in changes {
            let rows = (WINDOW_UPDATE_BYTES / size_of::<u32>()) as u32 / change.width;
            for band in change.pieces(Size::new(change.width, rows)) {
                frame.read(band, &mut self.pixels);
                let update = VhostUserGpuUpdate {
                    scanout_id,
                    x: band.x,
                    y: band.y,
                    width: band.width,
                    height: band.height,
                };
                self.qemu.update_scanout(&update, bytemuck::cast_slice(&self.pixels))?;
            }
        }
        Ok(())
    }

    /// Hides or moves the cursor. Its shape goes too, unless that is the one that QEMU was `sent`.
    fn send_cursor(
        &self,
        scanout_id: u32,
        cursor: Option<&Cursor>,
        sent: Option<&Cursor>,
    ) -> io::Result<()> {
        let Some(Cursor { shape, x, y }) = cursor else {
            return self.qemu.cursor_pos_hide(&VhostUserGpuCursorPos { scanout_id, x: 0, y: 0 });
        };
        let pos = VhostUserGpuCursorPos { scanout_id, x: x.cast_unsigned(), y: y.cast_unsigned() };
        if sent.is_some_and(|sent| sent.shape == *shape) {
            return self.qemu.cursor_pos(&pos);
        }
        let pixels = bytemuck::cast_slice(&shape.pixels).try_into().map_err(io::Error::other)?;
        self.qemu.cursor_update(
            &VhostUserGpuCursorUpdate { pos, hot_x: shape.hot_x, hot_y: shape.hot_y },
            pixels,
        )
    }
}
