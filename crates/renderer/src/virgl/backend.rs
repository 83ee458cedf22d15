//! The [`Backend`] that virglrenderer provides.

use std::collections::{HashMap, HashSet};
use std::io::IoSliceMut;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use log::warn;
use rutabaga_gfx::{
    RUTABAGA_FLAG_FENCE, ResourceCreate3D, Rutabaga, RutabagaFence, RutabagaIntoRawDescriptor,
    RutabagaIovec, Transfer3D,
};
use virtgpud_base::descriptor::Fd;
use virtgpud_base::sync::lock;
use virtgpud_ipc::renderer::{
    BufferLayout, Direction, ExportedBlob, MirrorRead, SentTile, SharedMemory, Texture, Transfer,
};
use virtgpud_memory::Mapping;
use virtgpud_screen::{DmaBuf, Rect, Size};
use virtgpud_virgl::{CheckedTexture, Kind};
use virtgpud_virgl_sys::export::{ExportedTexture, export};
use virtgpud_virgl_sys::names::name_made_by;
use virtgpud_virgl_sys::pinned;
use virtgpud_virgl_sys::raw_resource::RawResource;

use super::adopted::AdoptedBlob;
use super::contents::Object;
use super::gl::Functions;
use super::mirror::{Mirrors, try_mirrors};
use super::saver::{Objects, SharedContextSaver};
use super::slots::Slots;
use crate::backend::{Backend, HOST_CONTEXT};
use crate::error::{RenderError, Result};

/// Asks for the default kind of context, which is OpenGL's.
const DEFAULT_CAPSET: u32 = 0;
const PIXEL_BYTES: u32 = 4;
/// The longest answer that virglrenderer writes into a buffer for answers.
const ANSWER_BYTES: usize = 64;

/// virglrenderer, once it has started.
pub struct Virgl {
    /// These come first, to be dropped while virglrenderer runs.
    adopted: HashMap<u32, AdoptedBlob>,
    rutabaga: Rutabaga,
    /// The memory of the imported blobs.
    slots: Slots,
    poll_fd: Option<OwnedFd>,
    /// The backing of each resource. virglrenderer keeps raw pointers into these, so they must stay mapped.
    backings: HashMap<u32, Mapping>,
    /// Whether OpenGL runs on a GPU. On the CPU, there are no dma-bufs to export.
    is_gpu: bool,
    runs_one_context_at_a_time: bool,
    gl: Functions,
    objects: Objects,
    /// `None` where heads are read back whole.
    mirrors: Option<Mirrors>,
    /// The resources of [`Kind::Answer`].
    answer_buffers: HashSet<u32>,
}

impl Virgl {
    pub fn new(rutabaga: Rutabaga, is_gpu: bool, runs_one_context_at_a_time: bool) -> Result<Self> {
        let poll_fd = rutabaga.poll_descriptor().map(|fd| {
            // SAFETY: the descriptor is a fresh duplicate, and rutabaga_gfx gives up its ownership.
            unsafe { OwnedFd::from_raw_fd(fd.into_raw_descriptor()) }
        });
        Ok(Self {
            adopted: HashMap::new(),
            rutabaga,
            slots: Slots::default(),
            poll_fd,
            backings: HashMap::new(),
            is_gpu,
            runs_one_context_at_a_time,
            gl: Functions::load()?,
            objects: Objects::default(),
            mirrors: None,
            answer_buffers: HashSet::new(),
        })
    }

    /// Has heads read back by tiles, if that works on this driver. There must be no resource yet.
    pub fn use_mirrors(&mut self) -> Result<()> {
        self.rutabaga.force_ctx_0();
        // SAFETY: as in `save_contents`.
        self.mirrors = Some(unsafe { Mirrors::new(self.gl)? });
        try_mirrors(self).inspect_err(|_| self.mirrors = None)
    }

    pub fn saver(&mut self) -> SharedContextSaver {
        self.rutabaga.force_ctx_0();
        SharedContextSaver::new(self.gl, self.objects.clone())
    }

    /// Returns a resource's texture or buffer, and makes virglrenderer's own context current.
    fn reach_object(&mut self, resource: u32) -> Result<Object> {
        self.rutabaga.force_ctx_0();
        let object = lock(&self.objects).get(&resource).copied();
        object.ok_or_else(|| RenderError::failed("it has no texture or buffer"))
    }

    fn dmabuf(&self, resource: u32) -> Option<&RawResource> {
        self.adopted.get(&resource)?.dmabuf.as_ref()
    }
}

/// The transfer of `area` to or from a buffer that holds just those pixels.
fn packed(area: Rect) -> Transfer3D {
    transfer_3d(Transfer::flat(area, 0, area.width * PIXEL_BYTES))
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
    fn create_context(&mut self, context: u32, name: &str) -> Result<()> {
        let outcome = self.rutabaga.create_context(context, DEFAULT_CAPSET, Some(name));
        // The new OpenGL context is current now, but virglrenderer believes that the previous one still
        // is, and would run that one's next stream in the new one.
        self.rutabaga.force_ctx_0();
        Ok(outcome?)
    }

    fn destroy_context(&mut self, context: u32) {
        let _ = self.rutabaga.destroy_context(context);
        self.rutabaga.force_ctx_0();
        self.slots.forget(context);
    }

    fn attach_resource(&mut self, context: u32, resource: u32) {
        if let Some(dmabuf) = self.dmabuf(resource) {
            return dmabuf.attach(context);
        }
        self.slots.attach(context, resource);
        let _ = self.rutabaga.context_attach_resource(context, resource);
    }

    fn detach_resource(&mut self, context: u32, resource: u32) {
        if let Some(dmabuf) = self.dmabuf(resource) {
            return dmabuf.detach(context);
        }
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
        let request = ResourceCreate3D {
            target,
            format,
            bind,
            width: size.width,
            height: size.height,
            depth,
            array_size,
            last_level,
            nr_samples: samples,
            flags,
        };
        let texture = CheckedTexture::new(*texture).map_err(RenderError::failed)?;
        let (outcome, name) = name_made_by(|| self.rutabaga.resource_create_3d(resource, request));
        outcome?;
        if let Some(name) = name {
            lock(&self.objects).insert(resource, Object { name, texture });
        } else if texture.kind() == Kind::Answer {
            self.answer_buffers.insert(resource);
        }
        Ok(())
    }

    fn adopt_blob(&mut self, resource: u32, blob: ExportedBlob) -> Result<()> {
        // SAFETY: `self` is not `Send`, so this thread has started virglrenderer, and `adopted` is dropped
        // before that ends.
        self.adopted.insert(resource, unsafe { AdoptedBlob::new(resource, blob)? });
        Ok(())
    }

    fn import_buffer(
        &mut self,
        context: u32,
        resource: u32,
        memory: &SharedMemory,
        buffer: &Texture,
    ) -> Result<()> {
        let length = buffer.size.width as usize;
        if length as u64 > memory.length {
            return Err(RenderError::failed("the buffer is larger than its memory"));
        }
        let address = self.slots.map(context, resource, memory).map_err(RenderError::failed)?;
        self.rutabaga.force_ctx_0();
        // SAFETY: `self` is not `Send`, so this thread has started virglrenderer, and it has just made its
        // own context current. The memory is long enough, and `slots` keeps its addresses mapped.
        let created = unsafe {
            pinned::with_storage(address, length, || self.create_resource(resource, buffer))
        };
        created
            .map_err(RenderError::from)
            .flatten()
            .inspect_err(|_| self.destroy_resource(resource))?;
        self.attach_resource(context, resource);
        Ok(())
    }

    fn destroy_resource(&mut self, resource: u32) {
        self.adopted.remove(&resource);
        lock(&self.objects).remove(&resource);
        self.answer_buffers.remove(&resource);
        // A context can keep the resource alive past this call, and its pointers with it.
        self.set_backing(resource, None);
        let _ = self.rutabaga.unref_resource(resource);
        self.slots.retire(resource);
    }

    fn set_backing(&mut self, resource: u32, backing: Option<Mapping>) {
        if let Some(_still_mapped) = self.backings.remove(&resource) {
            let _ = self.rutabaga.detach_backing(resource);
        }
        if let Some(backing) = backing {
            let iovecs =
                backing.spans().map(|(base, len)| RutabagaIovec { base: base.cast(), len });
            // virglrenderer overwrites a buffer for answers here. The guest may be waiting to read what an
            // earlier renderer has put there.
            let mut answer = self.answer_buffers.contains(&resource).then_some([0; ANSWER_BYTES]);
            answer.iter_mut().for_each(|answer| backing.read(0, answer));
            let _ = self.rutabaga.attach_backing(resource, iovecs.collect());
            answer.inspect(|answer| backing.write(0, answer));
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
        let transfer = transfer_3d(transfer);
        match direction {
            Direction::ToHost => self.rutabaga.transfer_write(context, resource, transfer, None)?,
            Direction::FromHost => {
                self.rutabaga.transfer_read(context, resource, transfer, None)?
            }
        }
        Ok(())
    }

    fn write_pixels(&mut self, resource: u32, area: Rect, pixels: &mut [u32]) -> Result<()> {
        // rutabaga_gfx uploads only from a backing, so `pixels` is one for the length of this call.
        let iovec = RutabagaIovec { base: pixels.as_mut_ptr().cast(), len: size_of_val(pixels) };
        self.rutabaga.attach_backing(resource, vec![iovec])?;
        let outcome = self.rutabaga.transfer_write(HOST_CONTEXT, resource, packed(area), None);
        let _ = self.rutabaga.detach_backing(resource);
        Ok(outcome?)
    }

    fn save_contents(&mut self, resource: u32, room: &mut [u8]) -> Result<usize> {
        let object = self.reach_object(resource)?;
        // SAFETY: virglrenderer's own context is current, and it leaves that one's state at its defaults.
        unsafe { object.save(&self.gl, room) }
    }

    fn load_contents(&mut self, resource: u32, contents: &[u8]) -> Result<()> {
        let object = self.reach_object(resource)?;
        // SAFETY: as in `save_contents`.
        unsafe { object.load(&self.gl, contents) }
    }

    fn read_pixels(&mut self, resource: u32, area: Rect, pixels: &mut [u32]) -> Result<()> {
        let buffer = IoSliceMut::new(bytemuck::cast_slice_mut(pixels));
        Ok(self.rutabaga.transfer_read(HOST_CONTEXT, resource, packed(area), Some(buffer))?)
    }

    fn read_tiles(
        &mut self,
        read: MirrorRead,
        source: Option<(u32, Rect)>,
        room: &mut [u8],
    ) -> Option<Vec<SentTile>> {
        self.mirrors.as_ref()?;
        self.rutabaga.force_ctx_0();
        let find = |(resource, area)| self.reach_object(resource).map(|object| (object, area));
        let Ok(source) = source.map(find).transpose() else {
            self.forget_mirror(read.head);
            return None;
        };
        // SAFETY: as in `save_contents`.
        unsafe { self.mirrors.as_mut()?.read(read, source, room) }
    }

    fn forget_mirror(&mut self, head: usize) {
        if let Some(mirrors) = &mut self.mirrors {
            self.rutabaga.force_ctx_0();
            // SAFETY: as in `save_contents`.
            unsafe { mirrors.forget(head) };
        }
    }

    fn read_blob(
        &mut self,
        resource: u32,
        layout: BufferLayout,
        area: Rect,
        pixels: &mut [u32],
    ) -> Result<()> {
        let blob = self.adopted.get(&resource);
        let blob =
            blob.ok_or_else(|| RenderError::failed("only its own driver can read its memory"))?;
        self.rutabaga.force_ctx_0();
        blob.read(layout, area, pixels)
    }

    fn export(&mut self, resource: u32) -> Option<DmaBuf> {
        if !self.is_gpu {
            return None;
        }
        self.rutabaga.force_ctx_0();
        // SAFETY: `self` is not `Send`, so this thread has started virglrenderer. It has just made its
        // own context current.
        match unsafe { export(resource) } {
            Ok(ExportedTexture { fd, width, height, stride, fourcc, modifier, y_0_top }) => {
                let size = Size::new(width, height);
                Some(DmaBuf { fd: Fd(fd), size, stride, fourcc, modifier, y_0_top })
            }
            Err(cause) => {
                warn!("resource {resource} goes to the window as pixels: {cause}");
                None
            }
        }
    }

    fn finish(&mut self) {
        // SAFETY: `self` is not `Send`, and virglrenderer always leaves a context current on its thread.
        unsafe { (self.gl.finish)() }
    }

    fn runs_one_context_at_a_time(&self) -> bool {
        self.runs_one_context_at_a_time
    }

    fn create_fence(&mut self, id: u32) -> Result<()> {
        let fence = RutabagaFence {
            flags: RUTABAGA_FLAG_FENCE,
            fence_id: id.into(),
            ctx_id: 0,
            ring_idx: 0,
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
