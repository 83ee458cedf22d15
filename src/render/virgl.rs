//! OpenGL and Vulkan through rutabaga_gfx and virglrenderer, on Mesa's llvmpipe.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, OsString, c_int, c_void};
use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use log::warn;
use rutabaga_gfx::{
    RUTABAGA_BLOB_MEM_HOST3D, RUTABAGA_CAPSET_VIRGL, RUTABAGA_CAPSET_VIRGL2, RUTABAGA_FLAG_FENCE,
    RUTABAGA_FLAG_INFO_RING_IDX, RUTABAGA_HANDLE_TYPE_MEM_OPAQUE_FD, RUTABAGA_MAP_CACHE_MASK,
    ResourceCreate3D, ResourceCreateBlob, Rutabaga, RutabagaBuilder, RutabagaDescriptor,
    RutabagaError, RutabagaFence, RutabagaFenceHandler, RutabagaFromRawDescriptor,
    RutabagaIntoRawDescriptor, RutabagaIovec, Transfer3D,
};

use super::venus::{self, Export, Server};
use super::{
    Api, CAPSET_VENUS, Capset, Direction, FenceHandler, HostBlob, RenderError, Renderer, Result,
    SharedMemory, Started, Texture, Timeline, Transfer, VulkanChoice,
};
use crate::display::{Rect, Size};
use crate::virtio::Mapping;

/// Where `struct virgl_caps_v2` keeps the name of the host's renderer.
const NAME_IN_CAPSET: std::ops::Range<usize> = 696..760;
const MESA_VENDOR_FILE: &str = "/usr/share/glvnd/egl_vendor.d/50_mesa.json";
const MESA_CURE: &str =
    "install Mesa (Debian and Ubuntu: libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri)";

/// Keeps EGL on the CPU even where the host has a GPU. Call it before starting any thread.
pub fn prepare_environment() {
    let vendor = "__EGL_VENDOR_LIBRARY_FILENAMES";
    // SAFETY: no other thread exists yet to read the environment.
    unsafe {
        std::env::set_var("LIBGL_ALWAYS_SOFTWARE", "1");
        // A vendor's driver, which ignores the variable above, would otherwise be tried first.
        if std::env::var_os(vendor).is_none() && Path::new(MESA_VENDOR_FILE).exists() {
            std::env::set_var(vendor, MESA_VENDOR_FILE);
        }
    }
}

/// Takes the place of `virgl_renderer_resource_get_info_ext`; `build.rs` tells the linker so.
///
/// rutabaga_gfx calls it for each new resource on the way to exporting a dma-buf, which crashes
/// the llvmpipe of Mesa 22.3. We have no use for a dma-buf from the CPU, so the call fails.
#[unsafe(no_mangle)]
extern "C" fn __wrap_virgl_renderer_resource_get_info_ext(
    _resource: c_int,
    _info: *mut c_void,
) -> c_int {
    libc::EINVAL
}

/// libepoxy aborts the process when it cannot load a library, so look first.
fn require_library(name: &CStr) -> Result<()> {
    // SAFETY: `name` is a C string, and virglrenderer is about to load the same library.
    if unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) }.is_null() {
        return Err(RenderError(format!("{} is missing; {MESA_CURE}", name.to_string_lossy())));
    }
    Ok(())
}

fn start_render_server(vulkan: VulkanChoice) -> Result<(Server, OwnedFd)> {
    unsafe extern "C" {
        safe fn virgl_renderer_get_cap_set(id: u32, version: &mut u32, size: &mut u32);
    }
    if let VulkanChoice::Off(reason) = vulkan {
        return Err(RenderError(reason.into()));
    }
    let (mut version, mut size) = (0, 0);
    virgl_renderer_get_cap_set(CAPSET_VENUS, &mut version, &mut size);
    if size == 0 {
        return Err(RenderError(
            "virglrenderer was built without Venus; run scripts/setup and build again".into(),
        ));
    }
    Server::start(&[("VK_LOADER_DRIVERS_SELECT", OsString::from("lvp_*"))])
}

pub(super) fn start_software(vulkan: VulkanChoice, on_fence: FenceHandler) -> Result<Started> {
    require_library(c"libEGL.so.1")?;
    require_library(c"libGL.so.1")?;
    let mut ids = vec![RUTABAGA_CAPSET_VIRGL, RUTABAGA_CAPSET_VIRGL2];
    let mut socket = None;
    let server = start_render_server(vulkan).map(|(server, fd)| {
        ids.push(CAPSET_VENUS);
        // SAFETY: the descriptor is open, and we give up its ownership.
        socket = Some(unsafe { RutabagaDescriptor::from_raw_descriptor(fd.into_raw_fd()) });
        server
    });
    let handler = RutabagaFenceHandler::new(move |fence: RutabagaFence| {
        let timeline = match fence.flags & RUTABAGA_FLAG_INFO_RING_IDX {
            0 => Timeline::Global,
            _ => Timeline::Ring { context: fence.ctx_id, ring: fence.ring_idx },
        };
        on_fence(timeline, fence.fence_id as u32)
    });
    let rutabaga = RutabagaBuilder::new(ids.iter().map(|id| 1 << id).sum(), handler)
        .set_use_egl(true)
        .set_use_surfaceless(true)
        // Otherwise guests would ask to map GL buffers, which have no file to give to a VMM.
        .set_use_external_blob(true)
        .set_use_render_server(socket.is_some())
        .set_server_descriptor(socket)
        .build()?;
    // A failed start is not an error to rutabaga_gfx: it falls back to 2D, which has no capsets.
    if rutabaga.get_num_capsets() as usize != ids.len() {
        return Err(RenderError(format!("EGL did not start without a display; {MESA_CURE}")));
    }
    let capsets = (0..rutabaga.get_num_capsets())
        .map(|index| {
            let (id, latest, _) = rutabaga.get_capset_info(index)?;
            let versions = (0..=latest).map(|version| Ok(rutabaga.get_capset(id, version)?));
            Ok(Capset { id, versions: versions.collect::<Result<_>>()? })
        })
        .collect::<Result<Vec<_>>>()?;
    let name = renderer_name(&capsets).unwrap_or_default();
    // virglrenderer puts the name in capitals, so that guests do not take themselves for software.
    if !["llvmpipe", "softpipe"].iter().any(|software| name.to_lowercase().starts_with(software)) {
        return Err(RenderError(format!(
            "EGL chose `{name}`, which is not a software renderer; {MESA_CURE}"
        )));
    }
    // SAFETY: the descriptor is a fresh duplicate, and rutabaga_gfx gives up its ownership.
    let poll_fd = rutabaga
        .poll_descriptor()
        .map(|fd| unsafe { OwnedFd::from_raw_fd(fd.into_raw_descriptor()) });
    let mut virgl = Virgl { rutabaga, capsets, poll_fd, backings: HashMap::new(), server: None };
    let vulkan = server.and_then(|mut server| {
        let device = server.with_deadline(|| venus::probe(&mut virgl))?;
        virgl.server = Some(server);
        Ok(device)
    });
    virgl.capsets.retain(|capset| capset.id != CAPSET_VENUS || vulkan.is_ok());
    Ok(Started { renderer: Box::new(virgl), name, vulkan })
}

fn renderer_name(capsets: &[Capset]) -> Option<String> {
    let capset = capsets.iter().find(|capset| capset.id == RUTABAGA_CAPSET_VIRGL2)?;
    let field = capset.versions.last()?.get(NAME_IN_CAPSET)?;
    Some(String::from_utf8_lossy(field.split(|&byte| byte == 0).next()?).into_owned())
}

struct Virgl {
    rutabaga: Rutabaga,
    capsets: Vec<Capset>,
    poll_fd: Option<OwnedFd>,
    /// virglrenderer keeps raw pointers into these, so they must stay mapped.
    backings: HashMap<u32, Mapping>,
    server: Option<Server>,
}

impl Virgl {
    fn share(&mut self, resource: u32, length: u64) -> Result<SharedMemory> {
        let caching = self.rutabaga.map_info(resource)? & RUTABAGA_MAP_CACHE_MASK;
        let handle = magma_gpu::util::Handle::try_from(self.rutabaga.export_blob(resource)?)
            .map_err(RutabagaError::from)?;
        // SAFETY: the descriptor is open, and rutabaga_gfx gives up its ownership.
        let file = unsafe { File::from_raw_fd(handle.os_handle.into_raw_descriptor()) };
        let is_opaque = handle.handle_type == RUTABAGA_HANDLE_TYPE_MEM_OPAQUE_FD;
        let offset =
            venus::locate(&file, if is_opaque { Export::Opaque } else { Export::Plain }, length)?;
        Ok(SharedMemory { file: Arc::new(file), offset, length, caching })
    }
}

impl From<RutabagaError> for RenderError {
    fn from(error: RutabagaError) -> Self {
        Self(error.to_string())
    }
}

impl From<Transfer> for Transfer3D {
    fn from(transfer: Transfer) -> Self {
        let Transfer { rect, z, depth, level, offset, stride, layer_stride } = transfer;
        Self {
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
}

/// For calls that fail only on an unknown id, which the device has ruled out.
fn expect_known(outcome: std::result::Result<(), RutabagaError>) {
    if let Err(error) = outcome {
        warn!("the renderer has lost track of an object: {error}");
    }
}

impl Renderer for Virgl {
    fn capsets(&self) -> &[Capset] {
        &self.capsets
    }

    fn create_context(&mut self, context: u32, api: Api, name: &str) -> Result<()> {
        let capset = if api == Api::Vulkan { CAPSET_VENUS } else { 0 };
        Ok(self.rutabaga.create_context(context, capset, Some(name))?)
    }

    fn destroy_context(&mut self, context: u32) {
        expect_known(self.rutabaga.destroy_context(context));
        self.rutabaga.force_ctx_0();
    }

    fn attach_resource(&mut self, context: u32, resource: u32) {
        expect_known(self.rutabaga.context_attach_resource(context, resource));
    }

    fn detach_resource(&mut self, context: u32, resource: u32) {
        expect_known(self.rutabaga.context_detach_resource(context, resource));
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
        expect_known(self.rutabaga.unref_resource(resource));
    }

    fn set_backing(&mut self, resource: u32, backing: Option<Mapping>) {
        if let Some(_still_mapped) = self.backings.remove(&resource) {
            expect_known(self.rutabaga.detach_backing(resource));
        }
        if let Some(backing) = backing {
            let iovecs =
                backing.spans().map(|(base, len)| RutabagaIovec { base: base.cast(), len });
            expect_known(self.rutabaga.attach_backing(resource, iovecs.collect()));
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
                self.rutabaga.transfer_write(context, resource, transfer.into(), None)
            }
            Direction::FromHost => {
                self.rutabaga.transfer_read(context, resource, transfer.into(), None)
            }
        }?)
    }

    fn write_pixels(&mut self, resource: u32, size: Size, pixels: &mut [u32]) -> Result<()> {
        // rutabaga_gfx uploads only from a backing, so `pixels` is one for the length of this call.
        let iovec = RutabagaIovec { base: pixels.as_mut_ptr().cast(), len: size_of_val(pixels) };
        self.rutabaga.attach_backing(resource, vec![iovec])?;
        let outcome = self.transfer(
            0,
            resource,
            Direction::ToHost,
            Transfer::flat(size.rect(), 0, size.width * 4),
        );
        expect_known(self.rutabaga.detach_backing(resource));
        outcome
    }

    fn read_pixels(&mut self, resource: u32, area: Rect, pixels: &mut [u32]) -> Result<()> {
        let buffer = IoSliceMut::new(bytemuck::cast_slice_mut(pixels));
        let transfer = Transfer::flat(area, 0, area.width * 4);
        Ok(self.rutabaga.transfer_read(0, resource, transfer.into(), Some(buffer))?)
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
