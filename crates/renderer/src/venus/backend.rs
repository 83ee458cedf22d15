//! Vulkan contexts and their blobs, through virglrenderer.
//!
//! Each method carries out the [`Request`](virtgpud_ipc::renderer::Request) of the same name. One that returns
//! nothing ignores an object that does not exist.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, FromRawFd};
use std::sync::Arc;

use rutabaga_gfx::{
    RUTABAGA_BLOB_MEM_HOST3D, RUTABAGA_FLAG_FENCE, RUTABAGA_FLAG_INFO_RING_IDX,
    RUTABAGA_HANDLE_TYPE_MEM_DMABUF, RUTABAGA_HANDLE_TYPE_MEM_OPAQUE_FD, RUTABAGA_MAP_CACHE_MASK,
    ResourceCreateBlob, Rutabaga, RutabagaError, RutabagaFence, RutabagaIntoRawDescriptor,
};
use virtgpud_base::sys::page_bytes;
use virtgpud_ipc::renderer::{CAPSET_VENUS, ExportedBlob, HostBlob, SharedMemory};
use virtgpud_virgl_sys::raw_resource::RawResource;

use super::memory::{Export, locate};
use crate::error::{RenderError, Result};

/// A virglrenderer that has started with a render server.
pub struct Venus<'a> {
    rutabaga: &'a mut Rutabaga,
    /// The imported blobs.
    slices: HashMap<u32, RawResource>,
}

impl<'a> Venus<'a> {
    pub fn new(rutabaga: &'a mut Rutabaga) -> Self {
        Self { rutabaga, slices: HashMap::new() }
    }

    pub fn create_context(&mut self, context: u32, name: &str) -> Result<()> {
        Ok(self.rutabaga.create_context(context, CAPSET_VENUS, Some(name))?)
    }

    pub fn destroy_context(&mut self, context: u32) {
        // Destroying a context does not wait for its end, and taking a slice from it does.
        self.slices.values().for_each(|slice| slice.detach(context));
        let _ = self.rutabaga.destroy_context(context);
    }

    pub fn attach_resource(&mut self, context: u32, resource: u32) {
        match self.slices.get(&resource) {
            Some(slice) => slice.attach(context),
            None => drop(self.rutabaga.context_attach_resource(context, resource)),
        }
    }

    pub fn detach_resource(&mut self, context: u32, resource: u32) {
        match self.slices.get(&resource) {
            Some(slice) => slice.detach(context),
            None => drop(self.rutabaga.context_detach_resource(context, resource)),
        }
    }

    pub fn submit(&mut self, context: u32, commands: &mut [u32]) -> Result<()> {
        Ok(self.rutabaga.submit_command(context, bytemuck::cast_slice_mut(commands), &[])?)
    }

    /// Returns the blob's memory, if another process can use it. It fails if that cannot be, and the guest
    /// is to map the blob.
    pub fn create_blob(
        &mut self,
        context: u32,
        resource: u32,
        blob: HostBlob,
    ) -> Result<Option<ExportedBlob>> {
        let HostBlob { id: blob_id, size, flags: blob_flags } = blob;
        let request =
            ResourceCreateBlob { blob_mem: RUTABAGA_BLOB_MEM_HOST3D, blob_flags, blob_id, size };
        self.rutabaga.resource_create_blob(context, resource, request, None, None)?;
        let is_mappable = blob_flags & HostBlob::MAPPABLE != 0;
        let exported = self.export(resource, size, is_mappable);
        if !is_mappable {
            return Ok(exported.ok());
        }
        exported.map(Some).inspect_err(|_| {
            self.detach_resource(context, resource);
            self.destroy_resource(resource);
        })
    }

    fn export(&mut self, resource: u32, length: u64, is_mappable: bool) -> Result<ExportedBlob> {
        // Memory that the guest cannot map has no caching.
        let map_info = if is_mappable { self.rutabaga.map_info(resource)? } else { 0 };
        let caching = map_info & RUTABAGA_MAP_CACHE_MASK;
        let handle = magma_gpu::util::Handle::try_from(self.rutabaga.export_blob(resource)?)
            .map_err(RutabagaError::from)?;
        // SAFETY: the descriptor is open, and rutabaga_gfx gives up its ownership.
        let file = unsafe { File::from_raw_fd(handle.os_handle.into_raw_descriptor()) };
        let is_opaque = handle.handle_type == RUTABAGA_HANDLE_TYPE_MEM_OPAQUE_FD;
        let offset = locate(&file, if is_opaque { Export::Opaque } else { Export::Plain }, length)?;
        let memory = SharedMemory { file: Arc::new(file), offset, length, caching };
        Ok(ExportedBlob {
            memory,
            is_dmabuf: handle.handle_type == RUTABAGA_HANDLE_TYPE_MEM_DMABUF,
        })
    }

    /// Makes `resource` of `memory`, attaches it to `context`, and moves its Vulkan memory `blob_id` there.
    pub fn import_blob(
        &mut self,
        context: u32,
        resource: u32,
        memory: &SharedMemory,
        blob_id: u64,
    ) -> Result<()> {
        // A page that two blobs share would be within the reach of both of their contexts.
        if !(memory.offset | memory.length).is_multiple_of(page_bytes()) {
            return Err(RenderError::failed(
                "for Vulkan, the guest's pages must be as large as the host's",
            ));
        }
        let file = memory.file.as_fd();
        // SAFETY: this thread has started virglrenderer, since `Rutabaga` is not `Send`, and that outlives `self`.
        let slice = unsafe {
            RawResource::of_slice(context, resource, blob_id, file, memory.offset, memory.length)
        };
        self.slices.insert(resource, slice.map_err(RenderError::failed)?);
        Ok(())
    }

    pub fn destroy_resource(&mut self, resource: u32) {
        self.slices.remove(&resource);
        let _ = self.rutabaga.unref_resource(resource);
    }

    pub fn create_fence(&mut self, context: u32, ring: u8, id: u32) -> Result<()> {
        let flags = RUTABAGA_FLAG_FENCE | RUTABAGA_FLAG_INFO_RING_IDX;
        let fence = RutabagaFence { flags, fence_id: id.into(), ctx_id: context, ring_idx: ring };
        Ok(self.rutabaga.create_fence(fence)?)
    }
}
