//! OpenGL through rutabaga_gfx and virglrenderer, on Mesa's llvmpipe.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, c_int, c_void};
use std::io::IoSliceMut;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;

use log::warn;
use rutabaga_gfx::{
    RUTABAGA_CAPSET_VIRGL, RUTABAGA_CAPSET_VIRGL2, RUTABAGA_FLAG_FENCE, ResourceCreate3D, Rutabaga,
    RutabagaBuilder, RutabagaError, RutabagaFence, RutabagaFenceHandler, RutabagaIntoRawDescriptor,
    RutabagaIovec, Transfer3D,
};

use super::{Capset, Direction, FenceHandler, RenderError, Renderer, Result, Texture, Transfer};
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

pub fn start_software(on_fence: FenceHandler) -> Result<(Box<dyn Renderer>, String)> {
    require_library(c"libEGL.so.1")?;
    require_library(c"libGL.so.1")?;
    let ids = [RUTABAGA_CAPSET_VIRGL, RUTABAGA_CAPSET_VIRGL2];
    let handler =
        RutabagaFenceHandler::new(move |fence: RutabagaFence| on_fence(fence.fence_id as u32));
    let rutabaga = RutabagaBuilder::new(ids.iter().map(|id| 1 << id).sum(), handler)
        .set_use_egl(true)
        .set_use_surfaceless(true)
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
    Ok((Box::new(Virgl { rutabaga, capsets, poll_fd, backings: HashMap::new() }), name))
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

    fn create_context(&mut self, context: u32, name: &str) -> Result<()> {
        Ok(self.rutabaga.create_context(context, 0, Some(name))?)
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
