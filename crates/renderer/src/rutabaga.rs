//! What both renderers need in order to start virglrenderer through rutabaga_gfx.
#![allow(unsafe_code)]

use std::os::fd::{IntoRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rutabaga_gfx::{
    RUTABAGA_FLAG_INFO_RING_IDX, RutabagaBuilder, RutabagaDescriptor, RutabagaFence,
    RutabagaFenceHandler, RutabagaFromRawDescriptor,
};
use virtgpud_ipc::renderer::{CAPSET_VENUS, Timeline};

use crate::backend::Listener;
use crate::error::{RenderError, Result};

/// Prepares virglrenderer's start with the capsets in `capset_mask`, and with Venus if there is a `socket` to
/// the render server. It works once in a process, so its success shows that virglrenderer has not started.
pub fn builder(
    mut capset_mask: u64,
    socket: Option<OwnedFd>,
    listener: Arc<dyn Listener>,
) -> Result<RutabagaBuilder> {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    if HAS_STARTED.swap(true, Ordering::SeqCst) {
        return Err(RenderError::failed("virglrenderer can start only once in a process"));
    }
    if socket.is_some() {
        capset_mask |= 1 << CAPSET_VENUS;
    }
    // SAFETY: the descriptor is open, and we give up its ownership.
    let socket =
        socket.map(|fd| unsafe { RutabagaDescriptor::from_raw_descriptor(fd.into_raw_fd()) });
    Ok(RutabagaBuilder::new(capset_mask, fence_handler(listener))
        // Otherwise virglrenderer would offer buffer storage of its own, which no VMM can map.
        .set_use_external_blob(true)
        .set_use_render_server(socket.is_some())
        .set_server_descriptor(socket))
}

fn fence_handler(listener: Arc<dyn Listener>) -> RutabagaFenceHandler {
    RutabagaFenceHandler::new(move |fence: RutabagaFence| {
        let timeline = match fence.flags & RUTABAGA_FLAG_INFO_RING_IDX {
            0 => Timeline::Global,
            _ => Timeline::Ring { context: fence.ctx_id, ring: fence.ring_idx },
        };
        listener.fence(timeline, fence.fence_id as u32)
    })
}
