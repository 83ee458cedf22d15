//! A VMM's window, at the far end of the GPU socket.

use std::fs::File;

use anyhow::{Context, Result};
use virtgpud_ipc::renderer::BufferLayout;
use virtgpud_screen::Size;
use virtgpud_test_vmm::gpu_socket::{DmabufScanout, GpuSocket, Message, PROTOCOL_F_DMABUF2};

use crate::guest::Guest;
use crate::limits::SELFTEST_DEADLINE;

/// A window that waits for frames. It keeps no picture, so that the frame rate is the backend's.
pub struct Window {
    socket: GpuSocket,
}

impl Window {
    /// Gives the guest's backend a window, and waits until the two have agreed on their features.
    pub fn open(guest: &Guest, takes_dmabufs: bool) -> Result<Self> {
        let features = if takes_dmabufs { PROTOCOL_F_DMABUF2 } else { 0 };
        let socket = GpuSocket::try_new(guest.send_gpu_socket()?, features, SELFTEST_DEADLINE)?;
        let mut window = Self { socket };
        while !matches!(window.receive()?, Message::SetProtocolFeatures) {}
        Ok(window)
    }

    /// Waits for the bottom right pixel of a picture of this size, which comes last, and returns it.
    pub fn next_corner(&mut self, size: Size) -> Result<u32> {
        loop {
            if let Message::Update { rect: [x, y, width, height], pixels, .. } = self.receive()?
                && Size::new(x + width, y + height) == size
            {
                return pixels.last().copied().context("an update is empty");
            }
        }
    }

    /// Waits for a picture of this size. Returns its dma-buf, or `None` if it comes as pixels.
    pub fn next_dmabuf(&mut self, size: Size) -> Result<Option<(File, BufferLayout)>> {
        let dmabuf = loop {
            match self.receive()? {
                Message::Scanout { width, height, .. } if Size::new(width, height) == size => {
                    return Ok(None);
                }
                Message::DmabufScanout(DmabufScanout {
                    file,
                    rect: [_, _, width, height],
                    stride,
                    fourcc,
                    modifier: Some(modifier),
                    ..
                }) if Size::new(width, height) == size => {
                    let Some(file) = file else { return Ok(None) };
                    break (file, BufferLayout { size, stride, offset: 0, fourcc, modifier });
                }
                _ => {}
            }
        };
        while !matches!(self.receive()?, Message::DmabufUpdate) {}
        Ok(Some(dmabuf))
    }

    fn receive(&mut self) -> Result<Message<'_>> {
        // The backend asks for the sizes of heads only when the guest does, and this guest never does.
        self.socket.try_receive(&[]).context("no picture has reached the window")
    }
}
