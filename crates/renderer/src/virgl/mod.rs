//! OpenGL and Vulkan through rutabaga_gfx and virglrenderer.
#![allow(unsafe_code)]

mod export;
mod import;
mod start;

use std::collections::HashMap;
use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use log::warn;
use rutabaga_gfx::{
    RUTABAGA_BLOB_MEM_HOST3D, RUTABAGA_FLAG_FENCE, RUTABAGA_FLAG_INFO_RING_IDX,
    RUTABAGA_HANDLE_TYPE_MEM_DMABUF, RUTABAGA_HANDLE_TYPE_MEM_OPAQUE_FD, RUTABAGA_MAP_CACHE_MASK,
    ResourceCreate3D, ResourceCreateBlob, Rutabaga, RutabagaError, RutabagaFence,
    RutabagaIntoRawDescriptor, RutabagaIovec, Transfer3D,
};
use virtgpud_ipc::renderer::{
    BufferLayout, CAPSET_VENUS, Direction, HostBlob, SharedMemory, Texture, Timeline, Transfer,
};
use virtgpud_memory::Mapping;
use virtgpud_screen::{DmaBuf, Rect};

pub use self::import::import;
pub use self::start::{prepare_environment, start, use_shader_cache};
use super::backend::{Backend, RenderError, Result};
pub use super::egl::devices as egl_devices;
use super::venus::{self, Export};
use crate::api::Api;

struct Virgl {
    rutabaga: Rutabaga,
    poll_fd: Option<OwnedFd>,
    /// virglrenderer keeps raw pointers into these, so they must stay mapped.
    backings: HashMap<u32, Mapping>,
    /// The CPU has no dma-bufs.
    is_gpu: bool,
}

impl Virgl {
    /// A blob's file, and its `RUTABAGA_HANDLE_TYPE_`.
    fn file_of(&mut self, resource: u32) -> Result<(File, u32)> {
        let handle = magma_gpu::util::Handle::try_from(self.rutabaga.export_blob(resource)?)
            .map_err(RutabagaError::from)?;
        // SAFETY: the descriptor is open, and rutabaga_gfx gives up its ownership.
        let file = unsafe { File::from_raw_fd(handle.os_handle.into_raw_descriptor()) };
        Ok((file, handle.handle_type))
    }

    fn share(&mut self, resource: u32, length: u64) -> Result<SharedMemory> {
        let caching = self.rutabaga.map_info(resource)? & RUTABAGA_MAP_CACHE_MASK;
        let (file, kind) = self.file_of(resource)?;
        let offset = venus::locate(&file, export_of(kind), length)?;
        Ok(SharedMemory { file: Arc::new(file), offset, length, caching })
    }
}

fn export_of(kind: u32) -> Export {
    if kind == RUTABAGA_HANDLE_TYPE_MEM_OPAQUE_FD { Export::Opaque } else { Export::Plain }
}

impl From<RutabagaError> for RenderError {
    fn from(error: RutabagaError) -> Self {
        Self(error.to_string())
    }
}

fn transfer_3d(transfer: Transfer) -> Transfer3D {
    let Transfer { rect, z, depth, level, offset, stride, layer_stride } = transfer;
    Transfer3D {
        x: rect.x,
        y: rect.y,
        z,
        w: rect.width,
        h: rect.height,
        d: depth,
        level,
        stride,
        layer_stride,
        offset,
    }
}

impl Backend for Virgl {
    fn create_context(&mut self, context: u32, api: Api, name: &str) -> Result<()> {
        let capset = if api == Api::Vulkan { CAPSET_VENUS } else { 0 };
        let outcome = self.rutabaga.create_context(context, capset, Some(name));
        // The new one is current now, and virglrenderer would run the last one's next stream in it.
        self.rutabaga.force_ctx_0();
        Ok(outcome?)
    }

    fn destroy_context(&mut self, context: u32) {
        let _ = self.rutabaga.destroy_context(context);
        self.rutabaga.force_ctx_0();
    }

    fn attach_resource(&mut self, context: u32, resource: u32) {
        let _ = self.rutabaga.context_attach_resource(context, resource);
    }

    fn detach_resource(&mut self, context: u32, resource: u32) {
        let _ = self.rutabaga.context_detach_resource(context, resource);
    }

    fn submit(&mut self, context: u32, commands: &mut [u32]) -> Result<()> {
        Ok(self.rutabaga.submit_command(context, bytemuck::cast_slice_mut(commands), &[])?)
    }

    fn create_resource(&mut self, resource: u32, texture: &Texture) -> Result<()> {
        // Creating a texture changes the bindings of whichever GL context is current.
        self.rutabaga.force_ctx_0();
        let Texture { target, format, bind, size, depth, array_size, last_level, samples, flags } =
            *texture;
        let (width, height, nr_samples) = (size.width, size.height, samples);
        let request = ResourceCreate3D {
            target,
            format,
            bind,
            width,
            height,
            depth,
            array_size,
            last_level,
            nr_samples,
            flags,
        };
        Ok(self.rutabaga.resource_create_3d(resource, request)?)
    }

    fn create_blob(
        &mut self,
        context: u32,
        resource: u32,
        blob: HostBlob,
    ) -> Result<Option<SharedMemory>> {
        let HostBlob { id: blob_id, size, flags: blob_flags } = blob;
        let request =
            ResourceCreateBlob { blob_mem: RUTABAGA_BLOB_MEM_HOST3D, blob_flags, blob_id, size };
        self.rutabaga.resource_create_blob(context, resource, request, None, None)?;
        if blob_flags & HostBlob::MAPPABLE == 0 {
            return Ok(None);
        }
        self.share(resource, size).map(Some).inspect_err(|_| {
            self.detach_resource(context, resource);
            self.destroy_resource(resource);
        })
    }

    fn destroy_resource(&mut self, resource: u32) {
        // A context can keep the resource alive past this call, and its pointers with it.
        self.set_backing(resource, None);
        let _ = self.rutabaga.unref_resource(resource);
    }

    fn set_backing(&mut self, resource: u32, backing: Option<Mapping>) {
        if let Some(_still_mapped) = self.backings.remove(&resource) {
            let _ = self.rutabaga.detach_backing(resource);
        }
        if let Some(backing) = backing {
            let iovecs =
                backing.spans().map(|(base, len)| RutabagaIovec { base: base.cast(), len });
            let _ = self.rutabaga.attach_backing(resource, iovecs.collect());
            self.backings.insert(resource, backing);
        }
    }

    fn transfer(
        &mut self,
        context: u32,
        resource: u32,
        direction: Direction,
        transfer: Transfer,
    ) -> Result<()> {
        Ok(match direction {
            Direction::ToHost => {
                self.rutabaga.transfer_write(context, resource, transfer_3d(transfer), None)
            }
            Direction::FromHost => {
                self.rutabaga.transfer_read(context, resource, transfer_3d(transfer), None)
            }
        }?)
    }

    fn write_pixels(&mut self, resource: u32, area: Rect, pixels: &mut [u32]) -> Result<()> {
        // rutabaga_gfx uploads only from a backing, so `pixels` is one for the length of this call.
        let iovec = RutabagaIovec { base: pixels.as_mut_ptr().cast(), len: size_of_val(pixels) };
        self.rutabaga.attach_backing(resource, vec![iovec])?;
        let outcome =
            self.transfer(0, resource, Direction::ToHost, Transfer::flat(area, 0, area.width * 4));
        let _ = self.rutabaga.detach_backing(resource);
        outcome
    }

    fn read_pixels(&mut self, resource: u32, area: Rect, pixels: &mut [u32]) -> Result<()> {
        let buffer = IoSliceMut::new(bytemuck::cast_slice_mut(pixels));
        let transfer = Transfer::flat(area, 0, area.width * 4);
        Ok(self.rutabaga.transfer_read(0, resource, transfer_3d(transfer), Some(buffer))?)
    }

    fn read_blob(
        &mut self,
        resource: u32,
        layout: BufferLayout,
        area: Rect,
        pixels: &mut [u32],
    ) -> Result<()> {
        let (file, kind) = self.file_of(resource)?;
        let rows = pixels.chunks_mut(area.width as usize);
        if kind == RUTABAGA_HANDLE_TYPE_MEM_DMABUF {
            self.rutabaga.force_ctx_0();
            let all = import(file.as_fd(), layout)?;
            rows.zip(area.rows(layout.size.width))
                .for_each(|(row, at)| row.copy_from_slice(&all[at]));
            return Ok(());
        }
        let start = venus::locate(&file, export_of(kind), 0)? + u64::from(layout.offset);
        for (y, row) in (u64::from(area.y)..).zip(rows) {
            let at = start + y * u64::from(layout.stride) + u64::from(area.x) * 4;
            file.read_exact_at(bytemuck::cast_slice_mut(row), at)
                .map_err(|cause| RenderError(cause.to_string()))?;
        }
        Ok(())
    }

    fn export(&mut self, resource: u32) -> Option<DmaBuf> {
        if !self.is_gpu {
            return None;
        }
        self.rutabaga.force_ctx_0();
        let complain =
            |cause: &_| warn!("resource {resource} goes to the window as pixels: {cause}");
        export::export(resource).inspect_err(complain).ok()
    }

    fn create_fence(&mut self, timeline: Timeline, id: u32) -> Result<()> {
        let (flags, ctx_id, ring_idx) = match timeline {
            Timeline::Global => (0, 0, 0),
            Timeline::Ring { context, ring } => (RUTABAGA_FLAG_INFO_RING_IDX, context, ring),
        };
        let fence = RutabagaFence {
            flags: flags | RUTABAGA_FLAG_FENCE,
            fence_id: id.into(),
            ctx_id,
            ring_idx,
        };
        Ok(self.rutabaga.create_fence(fence)?)
    }

    fn poll_fd(&self) -> Option<BorrowedFd<'_>> {
        self.poll_fd.as_ref().map(AsFd::as_fd)
    }

    fn poll(&mut self) {
        self.rutabaga.event_poll();
    }
}
