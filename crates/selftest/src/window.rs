//! A VMM's window, at the far end of the GPU socket.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use vhost::vhost_user::gpu_message::GpuBackendReq as Message;
use virtgpud_ipc::renderer::BufferLayout;
use virtgpud_screen::Size;
use vmm_sys_util::sock_ctrl_msg::ScmSocket;

use super::vmm::Vmm;
use crate::limits::SELFTEST_DEADLINE;

const IS_REPLY: u32 = 4;
const FEATURE_DMABUF2: u32 = 1 << 1;

pub struct Window {
    socket: UnixStream,
    takes_dmabufs: bool,
    /// That of the latest message.
    body: Vec<u32>,
}

impl Window {
    pub fn open(vmm: &Vmm, takes_dmabufs: bool) -> Result<Self> {
        let socket = vmm.send_gpu_socket()?;
        socket.set_read_timeout(Some(SELFTEST_DEADLINE))?;
        let mut window = Self { socket, takes_dmabufs, body: Vec::new() };
        window.wait_for(|message, _| message == Message::SET_PROTOCOL_FEATURES)?;
        Ok(window)
    }

    /// Waits until the last pixel of a picture of that size has come, and returns it.
    pub fn next_corner(&mut self, size: Size) -> Result<u32> {
        self.wait_for(|message, body| match (message, body) {
            (Message::UPDATE, &[_, x, y, width, height, ..]) => {
                Size::new(x + width, y + height) == size
            }
            _ => false,
        })?;
        self.body.last().copied().context("an update is empty")
    }

    /// Waits for a picture of that size. There is no dma-buf if it has come as pixels.
    pub fn next_dmabuf(&mut self, size: Size) -> Result<Option<(File, BufferLayout)>> {
        let file = self.wait_for(|message, body| match (message, body) {
            (Message::DMABUF_SCANOUT2, &[_, _, _, width, height, ..])
            | (Message::SCANOUT, &[_, width, height]) => Size::new(width, height) == size,
            _ => false,
        })?;
        let (Some(file), &[.., stride, _, fourcc, low, high]) = (file, &self.body[..]) else {
            return Ok(None);
        };
        self.wait_for(|message, _| message == Message::DMABUF_UPDATE)?;
        let modifier = u64::from(low) | u64::from(high) << 32;
        Ok(Some((file, BufferLayout { size, stride, offset: 0, fourcc, modifier })))
    }

    /// Serves messages up to one that `is_it` accepts, and returns the file that has come with that.
    fn wait_for(&mut self, is_it: impl Fn(Message, &[u32]) -> bool) -> Result<Option<File>> {
        loop {
            let (message, file) = self.serve_one().context("no picture has reached the window")?;
            if is_it(message, &self.body) {
                return Ok(file);
            }
        }
    }

    fn serve_one(&mut self) -> Result<(Message, Option<File>)> {
        let mut header = [0u32; 3];
        let bytes = bytemuck::cast_slice_mut(&mut header);
        let (length, file) = self.socket.recv_with_fd(bytes)?;
        self.socket.read_exact(&mut bytes[length..])?;
        let [kind, _, length] = header;
        self.body.resize(length as usize / 4, 0);
        self.socket.read_exact(bytemuck::cast_slice_mut(&mut self.body))?;
        let message = Message::try_from(kind).ok().context("a message is unknown")?;
        let features = if self.takes_dmabufs { FEATURE_DMABUF2 } else { 0 };
        let reply: &[u32] = match message {
            Message::GET_PROTOCOL_FEATURES => &[kind, IS_REPLY, 8, features, 0],
            Message::DMABUF_UPDATE => &[kind, IS_REPLY, 0],
            _ => &[],
        };
        self.socket.write_all(bytemuck::cast_slice(reply))?;
        Ok((message, file))
    }
}
