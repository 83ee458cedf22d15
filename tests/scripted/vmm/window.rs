//! What QEMU's window would show, from the messages on the GPU socket.

use std::fs::File;
use std::os::unix::net::UnixStream;

use virtgpud_test_vmm::gpu_socket::{
    DmabufScanout, GpuSocket, Message, PROTOCOL_F_DMABUF2, PROTOCOL_F_EDID,
};
use virtgpud_test_vmm::virtio_gpu::MAX_SCANOUTS;

use crate::support::{DEADLINE, Picture};

const CURSOR_SIDE: u32 = 64;

/// QEMU's window. It reads only while a test waits for it, so in between it is a window that has
/// stopped reading.
pub struct Window {
    socket: GpuSocket,
    /// The sizes that the window reports for its heads.
    pub sizes: Vec<(u32, u32)>,
    pub surfaces: [Option<Picture>; MAX_SCANOUTS],
    /// Where the cursor is, unless it is hidden.
    pub cursor_position: Option<(i32, i32)>,
    /// The cursor's shape, and its hotspot.
    pub cursor: Option<(Picture, u32, u32)>,
    /// Head 0's dma-buf, with the words of the message that brought it.
    pub dmabuf: Option<(File, Vec<u32>)>,
    pub dmabuf_updates: usize,
    pub scanout_messages: usize,
    pub pixels_received: usize,
}

impl Window {
    /// Serves the VMM's end of a GPU socket.
    pub fn new(socket: UnixStream, sizes: &[(u32, u32)]) -> Self {
        let features = PROTOCOL_F_EDID | PROTOCOL_F_DMABUF2;
        Self {
            socket: GpuSocket::try_new(socket, features, DEADLINE).unwrap(),
            sizes: sizes.to_vec(),
            surfaces: Default::default(),
            cursor_position: None,
            cursor: None,
            dmabuf: None,
            dmabuf_updates: 0,
            scanout_messages: 0,
            pixels_received: 0,
        }
    }

    /// Serves messages until `condition` holds.
    #[track_caller]
    pub fn wait_until(&mut self, condition: impl Fn(&Self) -> bool) {
        while !condition(self) {
            self.serve_one();
        }
    }

    /// Serves messages until a head shows exactly `picture`.
    #[track_caller]
    pub fn wait_for(&mut self, head: usize, picture: &Picture) {
        self.wait_until(|window| window.surfaces[head].as_ref() == Some(picture));
    }

    /// Serves the next message, and panics at one that QEMU would get wrong.
    #[track_caller]
    pub fn serve_one(&mut self) {
        match self.socket.try_receive(&self.sizes).expect("the window is waiting for a message") {
            Message::GetProtocolFeatures
            | Message::SetProtocolFeatures
            | Message::GetDisplayInfo => {}
            Message::CursorPosition { x, y } => self.cursor_position = Some((x, y)),
            Message::CursorHide => self.cursor_position = None,
            Message::CursorUpdate { x, y, hot_x, hot_y, pixels } => {
                let shape =
                    Picture { width: CURSOR_SIDE, height: CURSOR_SIDE, pixels: pixels.into() };
                self.cursor = Some((shape, hot_x, hot_y));
                self.cursor_position = Some((x, y));
            }
            Message::Scanout { head, width, height } => {
                self.surfaces[head as usize] =
                    (width != 0).then(|| Picture::solid(width, height, 0));
                self.scanout_messages += 1;
            }
            Message::Update { head, rect: [x, y, width, height], pixels } => {
                assert_eq!(pixels.len() as u32, width * height);
                let surface = self.surfaces[head as usize].as_mut();
                let surface = surface.expect("an update with no surface crashes QEMU");
                assert!(x + width <= surface.width && y + height <= surface.height);
                surface.paste(x, y, &Picture { width, height, pixels: pixels.into() });
                self.pixels_received += pixels.len();
            }
            Message::DmabufScanout(DmabufScanout {
                file, head, rect: [x, y, ..], payload, ..
            }) => {
                assert_eq!([head, x, y], [0; 3], "QEMU takes no notice of a place in a dma-buf");
                self.dmabuf = file.map(|file| (file, payload.into()));
                self.surfaces[0] = None;
            }
            Message::DmabufUpdate => {
                assert!(self.dmabuf.is_some());
                self.dmabuf_updates += 1;
            }
        }
    }
}
