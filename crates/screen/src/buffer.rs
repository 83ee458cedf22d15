//! A picture that stays on the host's GPU.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use virtgpud_base::descriptor::Fd;

use super::{Rect, Size};

/// A dma-buf with one plane, which begins at the start of its file.
#[derive(Serialize, Deserialize)]
pub struct DmaBuf {
    pub fd: Fd,
    pub size: Size,
    pub stride: u32,
    pub fourcc: u32,
    pub modifier: u64,
    /// virtio-gpu's flag of that name. With it, the last row in memory is the top of the picture.
    pub y_0_top: bool,
}

/// What a head shows of a buffer. The guest may draw into it at any time.
#[derive(Clone)]
pub struct BufferView {
    pub buffer: Arc<DmaBuf>,
    pub rect: Rect,
    /// A number that differs after each flush of the buffer.
    pub flush: u64,
}

impl BufferView {
    /// Whether both views show the same part of the same buffer, whatever has been drawn since.
    pub fn is_same_place(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.buffer, &other.buffer) && self.rect == other.rect
    }
}
