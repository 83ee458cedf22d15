//! The VMM's end of the GPU socket, on which a backend sends what a window should show.
//!
//! The names are those of the vhost-user-gpu specification, less their `VHOST_USER_GPU_` prefix.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::command::{Command, Rect};
use crate::error::{Error, Result};
use crate::vhost_user::{Channel, HEADER_BYTES, REPLY};
use crate::virtio_gpu::{MAX_SCANOUTS, RESP_OK_DISPLAY_INFO};
use crate::words::{bytes_of, join};

pub const PROTOCOL_F_EDID: u64 = 1 << 0;
pub const PROTOCOL_F_DMABUF2: u64 = 1 << 1;

const GET_PROTOCOL_FEATURES: u32 = 1;
const SET_PROTOCOL_FEATURES: u32 = 2;
const GET_DISPLAY_INFO: u32 = 3;
const CURSOR_POS: u32 = 4;
const CURSOR_POS_HIDE: u32 = 5;
const CURSOR_UPDATE: u32 = 6;
const SCANOUT: u32 = 7;
const UPDATE: u32 = 8;
const DMABUF_SCANOUT: u32 = 9;
const DMABUF_UPDATE: u32 = 10;
const DMABUF_SCANOUT2: u32 = 12;

/// A message from the backend. It has been answered already, if it needs an answer.
#[derive(Debug)]
pub enum Message<'a> {
    GetProtocolFeatures,
    SetProtocolFeatures,
    GetDisplayInfo,
    CursorPosition {
        x: i32,
        y: i32,
    },
    CursorHide,
    /// A cursor of 64 by 64 pixels.
    CursorUpdate {
        x: i32,
        y: i32,
        hot_x: u32,
        hot_y: u32,
        pixels: &'a [u32],
    },
    /// The head will get pixels for a surface of this size. A width of 0 turns it off.
    Scanout {
        head: u32,
        width: u32,
        height: u32,
    },
    Update {
        head: u32,
        rect: Rect,
        pixels: &'a [u32],
    },
    DmabufScanout(DmabufScanout<'a>),
    DmabufUpdate,
}

/// A head shows a dma-buf from now on.
#[derive(Debug)]
pub struct DmabufScanout<'a> {
    /// `None` if the head is turned off.
    pub file: Option<File>,
    pub head: u32,
    /// The part of the buffer that the head shows.
    pub rect: Rect,
    pub stride: u32,
    pub fourcc: u32,
    /// Only `DMABUF_SCANOUT2` has a modifier.
    pub modifier: Option<u64>,
    /// The whole payload, for a test that checks the other fields.
    pub payload: &'a [u32],
}

/// A window's connection to the backend. It reads only in [`Self::try_receive`], so between calls it
/// plays a window that has stopped reading.
pub struct GpuSocket {
    channel: Channel,
    protocol_features: u64,
    /// Holds the latest payload. It never shrinks, so that a frame costs no allocation.
    buffer: Vec<u32>,
    bytes_received: usize,
}

impl GpuSocket {
    /// Serves `socket`, which comes from [`crate::Frontend::try_send_gpu_socket`].
    pub fn try_new(socket: UnixStream, protocol_features: u64, timeout: Duration) -> Result<Self> {
        let channel = Channel::new(socket, timeout)?;
        Ok(Self { channel, protocol_features, buffer: Vec::new(), bytes_received: 0 })
    }

    /// The size of all messages so far, with their headers.
    pub fn bytes_received(&self) -> usize {
        self.bytes_received
    }

    /// Waits for the next message, and answers it. `head_sizes` is the answer to `GET_DISPLAY_INFO`.
    pub fn try_receive(&mut self, head_sizes: &[(u32, u32)]) -> Result<Message<'_>> {
        let header = self.channel.receive_header()?;
        let length = header.payload_bytes / 4;
        if self.buffer.len() < length {
            self.buffer.resize(length, 0);
        }
        self.channel.read_exact(bytemuck::cast_slice_mut(&mut self.buffer[..length]))?;
        self.bytes_received += HEADER_BYTES + header.payload_bytes;

        let answer = |payload: &[u8]| self.channel.send(header.request, REPLY, payload, &[]);
        match header.request {
            GET_PROTOCOL_FEATURES => answer(&self.protocol_features.to_le_bytes())?,
            GET_DISPLAY_INFO => answer(&display_info(head_sizes))?,
            DMABUF_UPDATE => answer(&[])?,
            _ => {}
        }
        parse(header.request, &self.buffer[..length], header.file)
    }
}

fn parse(request: u32, payload: &[u32], file: Option<File>) -> Result<Message<'_>> {
    Ok(match (request, payload) {
        (GET_PROTOCOL_FEATURES, _) => Message::GetProtocolFeatures,
        (SET_PROTOCOL_FEATURES, _) => Message::SetProtocolFeatures,
        (GET_DISPLAY_INFO, _) => Message::GetDisplayInfo,
        (CURSOR_POS, &[_head, x, y]) => Message::CursorPosition { x: x as i32, y: y as i32 },
        (CURSOR_POS_HIDE, _) => Message::CursorHide,
        (CURSOR_UPDATE, &[_head, x, y, hot_x, hot_y, ref pixels @ ..]) => {
            Message::CursorUpdate { x: x as i32, y: y as i32, hot_x, hot_y, pixels }
        }
        (SCANOUT, &[head, width, height]) => Message::Scanout { head, width, height },
        (UPDATE, &[head, x, y, width, height, ref pixels @ ..]) => {
            Message::Update { head, rect: [x, y, width, height], pixels }
        }
        (
            DMABUF_SCANOUT | DMABUF_SCANOUT2,
            &[
                head,
                x,
                y,
                width,
                height,
                _fd_width,
                _fd_height,
                stride,
                _flags,
                fourcc,
                ref rest @ ..,
            ],
        ) => {
            let modifier = rest.first_chunk().map(|&[low, high]| join(low, high));
            let rect = [x, y, width, height];
            Message::DmabufScanout(DmabufScanout {
                file,
                head,
                rect,
                stride,
                fourcc,
                modifier,
                payload,
            })
        }
        (DMABUF_UPDATE, _) => Message::DmabufUpdate,
        _ => {
            return Err(Error::Protocol(format!(
                "an unexpected message {request} on the GPU socket"
            )));
        }
    })
}

/// The bytes of a `virtio_gpu_resp_display_info` in which the first heads are enabled.
fn display_info(head_sizes: &[(u32, u32)]) -> Vec<u8> {
    let mut heads = [[0; 6]; MAX_SCANOUTS];
    for (head, &(width, height)) in heads.iter_mut().zip(head_sizes) {
        let (enabled, flags) = (1, 0);
        *head = [0, 0, width, height, enabled, flags];
    }
    // A reply has the same header as a command.
    bytes_of(&Command::new(RESP_OK_DISPLAY_INFO, &[heads.as_flattened()]).0)
}
