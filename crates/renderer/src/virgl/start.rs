//! Starting virglrenderer on a target, and checking that it has gone there.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use log::info;
use rutabaga_gfx::{
    RUTABAGA_CAPSET_VIRGL, RUTABAGA_CAPSET_VIRGL2, RUTABAGA_PATH_TYPE_GPU, Rutabaga, RutabagaPath,
};
use virtgpud_control::VulkanInfo;
use virtgpud_host::MESA_HINT;
use virtgpud_ipc::renderer::{
    ApiOptions, BufferStorageChoice, CAPSET_VENUS, Capset, Route, Target, latest_virgl2,
};
use virtgpud_virgl::capset;
use virtgpud_virgl_sys::{contexts, epoxy, names};

use super::backend::Virgl;
use super::buffer_storage;
use super::egl_device::{Device, egl_devices};
use crate::backend::{Listener, Started};
use crate::error::{RenderError, Result};
use crate::venus::{self, RenderServer, Venus};
use crate::{api, rutabaga};

const GPU_HINT: &str = "install the GPU's OpenGL driver (Debian and Ubuntu: libegl-mesa0 libgl1-mesa-dri), in a release that knows this model";

/// Starts OpenGL on `target`, and finds out which of the wanted `apis` work. The guest is told that its GPU
/// has `max_memory` bytes.
///
/// It works once in a process, and needs [`crate::environment::prepare`] to have run.
pub fn start(
    target: &Target,
    apis: &ApiOptions,
    max_memory: u64,
    listener: Arc<dyn Listener>,
) -> Result<Started> {
    epoxy::load_libraries()?;
    let route = route_to(target)?;
    let is_gpu = matches!(target, Target::Gpu(_));
    let (server, socket) = match RenderServer::start(target, apis) {
        Ok((server, socket)) => (Ok(server), Some(socket)),
        Err(problem) => (Err(problem), None),
    };
    let mut rutabaga = start_rutabaga(route.as_ref(), socket, listener)?;
    // A failed start is not an error to rutabaga_gfx: it falls back to 2D, which has no capsets.
    if rutabaga.get_num_capsets() == 0 {
        let hint = if is_gpu { GPU_HINT } else { MESA_HINT };
        return Err(RenderError::Failed(format!("EGL did not start; {hint}")));
    }
    let mut capsets = read_capsets(&rutabaga, apis)?;
    let name = latest_virgl2(&capsets).and_then(capset::renderer_name).unwrap_or_default();
    check_device(is_gpu, route.as_ref(), &name)?;

    // The server ends after this trial. The guest's contexts get one in the Vulkan renderer.
    let probe = || venus::probe(&mut Venus::new(&mut rutabaga), target, apis.vulkan_memory);
    let vulkan = match server.and_then(|mut server| server.with_deadline(probe)) {
        Ok(device) => VulkanInfo { device: Some(device), problem: None, code: None },
        Err(problem) => {
            capsets.retain(|capset| capset.id != CAPSET_VENUS);
            VulkanInfo {
                device: None,
                problem: Some(problem.to_string()),
                code: Some(problem.code()),
            }
        }
    };

    let mut virgl = Virgl::new(rutabaga, is_gpu, runs_one_context_at_a_time(route.as_ref()))?;
    let buffer_storage_problem = match &apis.buffer_storage {
        BufferStorageChoice::Off(reason) => Some(reason.clone()),
        BufferStorageChoice::IfAvailable => {
            buffer_storage::probe(&mut virgl).err().map(|it| it.to_string())
        }
    };
    // On the CPU there is no bus to spare. Its EGL device stands in for a GPU in tests.
    if route.is_some()
        && let Err(cause) = virgl.use_mirrors()
    {
        info!("pictures are read back whole: {cause}");
    }
    amend_capsets(&mut capsets, buffer_storage_problem.is_none(), max_memory);
    if let Some(limit) = &apis.capset_limit {
        let of_virgl = capsets.iter_mut().filter(|it| it.needs.virgl_streams);
        of_virgl.flat_map(|it| &mut it.versions).for_each(|it| capset::keep_common(it, limit));
    }
    let saver = Box::new(virgl.saver());
    Ok(Started { backend: Box::new(virgl), saver, name, vulkan, buffer_storage_problem, capsets })
}

/// How to reach `target`. With `None`, EGL's surfaceless platform chooses by our environment.
fn route_to(target: &Target) -> Result<Option<Route>> {
    match target {
        Target::Software => Ok(None),
        Target::Gpu(device) => Ok(Some(device.route.clone())),
        Target::SoftwareEglDevice => {
            match egl_devices()?.iter().position(|device| device.is_software) {
                Some(index) => Ok(Some(Route::EglDevice(index))),
                None => Err(RenderError::Unsupported(format!(
                    "EGL has no software device; {MESA_HINT}"
                ))),
            }
        }
    }
}

/// Whether each OpenGL context must finish its work before another begins. NVIDIA's driver needs that for
/// right pixels. On the CPU it tells whose drawing is stuck, and keeps that from holding up a rescue.
fn runs_one_context_at_a_time(route: Option<&Route>) -> bool {
    !matches!(route, Some(Route::Node(_)))
}

/// Starts virglrenderer. It has Venus if it gets a `socket` to the render server.
fn start_rutabaga(
    route: Option<&Route>,
    socket: Option<OwnedFd>,
    listener: Arc<dyn Listener>,
) -> Result<Rutabaga> {
    let capset_mask = 1 << RUTABAGA_CAPSET_VIRGL | 1 << RUTABAGA_CAPSET_VIRGL2;
    let builder = rutabaga::builder(capset_mask, socket, listener)?;
    let mut nodes = None;
    match route {
        Some(Route::Node(path)) => {
            nodes =
                Some(vec![RutabagaPath { path: path.clone(), path_type: RUTABAGA_PATH_TYPE_GPU }]);
        }
        Some(&Route::EglDevice(index)) => {
            let Some(&device) = Device::all()?.get(index) else {
                return Err(RenderError::Failed(format!("EGL has no device {index}")));
            };
            // SAFETY: the device is from EGL, and the builder shows that virglrenderer has not started.
            unsafe { epoxy::use_device(device.handle())? }
        }
        None => {}
    }
    // SAFETY: the builder shows that virglrenderer has not started.
    unsafe {
        names::watch()?;
        if runs_one_context_at_a_time(route) {
            epoxy::finish_at_context_switches()?;
            contexts::watch()?;
        }
    }
    let builder = builder.set_use_egl(true).set_use_surfaceless(nodes.is_none());
    Ok(builder.set_rutabaga_paths(nodes).build()?)
}

/// Reads every version of every capset, so that the device can answer the guest by itself.
fn read_capsets(rutabaga: &Rutabaga, apis: &ApiOptions) -> Result<Vec<Capset>> {
    let read = |index| {
        let (id, latest, _) = rutabaga.get_capset_info(index)?;
        let versions = (0..=latest).map(|version| Ok(rutabaga.get_capset(id, version)?));
        Ok(Capset { id, needs: api::needs(id, apis), versions: versions.collect::<Result<_>>()? })
    };
    (0..rutabaga.get_num_capsets()).map(read).collect()
}

/// Adds to the capsets what is our doing, and so unknown to virglrenderer.
fn amend_capsets(capsets: &mut [Capset], has_buffer_storage: bool, max_memory: u64) {
    let virgl2 = capsets.iter_mut().filter(|capset| capset.id == RUTABAGA_CAPSET_VIRGL2);
    for version in virgl2.flat_map(|capset| &mut capset.versions) {
        capset::set_video_memory(version, max_memory);
        if has_buffer_storage {
            capset::set_buffer_storage(version);
        }
    }
}

/// Checks that OpenGL, whose renderer has this `name`, runs where it was asked to. Every layer below us
/// falls back to something else without a word.
fn check_device(is_gpu: bool, route: Option<&Route>, name: &str) -> Result<()> {
    if !is_gpu && !is_software_name(name) {
        return Err(RenderError::Failed(format!(
            "EGL chose `{name}`, which is not a software renderer; {MESA_HINT}"
        )));
    }
    let Some(route) = route else { return Ok(()) };
    let device = Device::current()?;
    let description = device.describe()?;
    if is_gpu && (is_software_name(name) || description.is_software) {
        return Err(RenderError::Failed(format!(
            "EGL fell back to `{name}`, on the CPU; {GPU_HINT}"
        )));
    }
    let device_number = |path: &Path| path.metadata().map(|metadata| metadata.rdev()).ok();
    let is_right = match route {
        Route::Node(wanted) => description
            .render_node
            .is_some_and(|used| device_number(&used) == device_number(wanted)),
        Route::EglDevice(wanted) => device.index()? == Some(*wanted),
    };
    if !is_right {
        return Err(RenderError::Failed(format!("EGL chose another device, `{name}`; {GPU_HINT}")));
    }
    Ok(())
}

/// Whether an OpenGL renderer's name is that of one of Mesa's renderers on the CPU.
fn is_software_name(name: &str) -> bool {
    // virglrenderer puts llvmpipe in capitals, so that guests do not take themselves for software.
    let name = name.to_lowercase();
    // A virtual GPU's name may have llvmpipe in the middle, and is a GPU all the same.
    name.starts_with("llvmpipe")
        || name.starts_with("softpipe")
        || (name.starts_with("zink") && name.contains("llvmpipe"))
}
