//! Blobs of the Vulkan renderer, which a head is to show or an OpenGL context is to draw with.

use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use virtgpud_ipc::renderer::{BufferLayout, ExportedBlob, SharedMemory};
use virtgpud_screen::Rect;
use virtgpud_virgl_sys::raw_resource::RawResource;

use super::import::import;
use crate::error::{RenderError, Result};

pub struct AdoptedBlob {
    memory: SharedMemory,
    /// virglrenderer knows of it only if it is a dma-buf.
    pub dmabuf: Option<RawResource>,
}

impl AdoptedBlob {
    /// # Safety
    ///
    /// virglrenderer must have been started by this thread, and must outlive the result.
    pub unsafe fn new(
        resource: u32,
        ExportedBlob { memory, is_dmabuf }: ExportedBlob,
    ) -> Result<Self> {
        // SAFETY: the caller says so.
        let import = || unsafe {
            RawResource::of_dmabuf(resource, memory.file.try_clone()?.into(), memory.length)
        };
        let dmabuf = is_dmabuf.then(import).transpose().map_err(RenderError::failed)?;
        Ok(Self { memory, dmabuf })
    }

    /// Reads `area` of the picture that the blob holds in `layout`. This takes an OpenGL context.
    pub fn read(&self, layout: BufferLayout, area: Rect, pixels: &mut [u32]) -> Result<()> {
        let SharedMemory { file, offset, .. } = &self.memory;
        let rows = pixels.chunks_mut(area.width as usize);
        if self.dmabuf.is_some() {
            let whole = import(file.as_fd(), layout)?;
            for (row, range) in rows.zip(area.rows(layout.size.width)) {
                row.copy_from_slice(&whole[range]);
            }
            return Ok(());
        }
        let left = u64::from(layout.offset) + u64::from(area.x) * size_of::<u32>() as u64;
        for (y, row) in (u64::from(area.y)..).zip(rows) {
            let start = offset.saturating_add(left + y * u64::from(layout.stride));
            file.read_exact_at(bytemuck::cast_slice_mut(row), start)
                .map_err(RenderError::failed)?;
        }
        Ok(())
    }
}
