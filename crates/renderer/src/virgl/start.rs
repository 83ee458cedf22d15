//! Starting virglrenderer on a target, and checking that it has gone there.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rutabaga_gfx::{
    RUTABAGA_CAPSET_VIRGL, RUTABAGA_CAPSET_VIRGL2, RUTABAGA_FLAG_INFO_RING_IDX,
    RUTABAGA_PATH_TYPE_GPU, Rutabaga, RutabagaBuilder, RutabagaDescriptor, RutabagaFence,
    RutabagaFenceHandler, RutabagaFromRawDescriptor, RutabagaIntoRawDescriptor, RutabagaPath,
};
use virtgpud_control::VulkanInfo;
use virtgpud_host::venus::REBUILD;
use virtgpud_host::{MESA_CURE, MESA_VENDOR_FILE};
use virtgpud_ipc::renderer::{CAPSET_VENUS, Capset, Route, Target, Timeline, VulkanChoice};

use super::Virgl;
use crate::api::Api;
use crate::backend::{Listener, RenderError, Result, Started};
use crate::venus::Server;
use crate::{egl, venus};

/// Where `struct virgl_caps_v2` keeps the name of the host's renderer.
const NAME_IN_CAPSET: std::ops::Range<usize> = 696..760;
const FORCE_SOFTWARE: [&str; 2] = ["LIBGL_ALWAYS_SOFTWARE", "GBM_ALWAYS_SOFTWARE"];
const GPU_CURE: &str = "install the GPU's OpenGL driver (Debian and Ubuntu: libegl-mesa0 libgl1-mesa-dri), in a release that knows this model";

/// Call it before starting any thread.
pub fn prepare_environment(target: &Target) {
    let vendor = "__EGL_VENDOR_LIBRARY_FILENAMES";
    // SAFETY: no other thread exists yet to read the environment.
    unsafe {
        if let Target::Gpu(_) = target {
            return FORCE_SOFTWARE
                .iter()
                .chain(&["DRI_PRIME"])
                .for_each(|name| std::env::remove_var(name));
        }
        FORCE_SOFTWARE.iter().for_each(|name| std::env::set_var(name, "1"));
        // With one thread a core, a frame waits for whichever thread the guest's CPU has displaced.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        if matches!(cores, 2 | 3) && std::env::var_os("LP_NUM_THREADS").is_none() {
            std::env::set_var("LP_NUM_THREADS", "4");
        }
        // A vendor's driver, which ignores those, would otherwise be tried first.
        if std::env::var_os(vendor).is_none() && Path::new(MESA_VENDOR_FILE).exists() {
            std::env::set_var(vendor, MESA_VENDOR_FILE);
        }
    }
}

/// Without a folder, nothing is cached. Call it before starting any thread.
pub fn use_shader_cache(folder: Option<&Path>) {
    let settings = match folder {
        Some(folder) => ["MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH"]
            .map(|name| (name, folder.as_os_str())),
        None => [
            ("MESA_SHADER_CACHE_DISABLE", "true".as_ref()),
            ("__GL_SHADER_DISK_CACHE", "0".as_ref()),
        ],
    };
    // SAFETY: no other thread exists yet to read the environment.
    settings.into_iter().for_each(|(name, value)| unsafe { std::env::set_var(name, value) });
}

/// It works once in a process, after [`prepare_environment`].
pub fn start(
    target: &Target,
    vulkan: &VulkanChoice,
    listener: Arc<dyn Listener>,
) -> Result<Started> {
    egl::load(c"libEGL.so.1")?;
    if egl::has_system_epoxy() {
        egl::load(c"libGL.so.1")?;
    }
    let route = match target {
        Target::Software => None,
        Target::Gpu(device) => Some(device.route.clone()),
        Target::SoftwareEglDevice => {
            let index = egl::devices()?.iter().position(|device| device.is_software);
            Some(Route::EglDevice(
                index.ok_or(RenderError(format!("EGL has no software device; {MESA_CURE}")))?,
            ))
        }
    };
    let is_gpu = matches!(target, Target::Gpu(_));
    let mut socket = None;
    let server = start_render_server(target, vulkan).map(|(server, fd)| {
        socket = Some(fd);
        server
    });
    let rutabaga = build(route.as_ref(), socket, listener.clone())?;
    // A failed start is not an error to rutabaga_gfx: it falls back to 2D, which has no capsets.
    if rutabaga.get_num_capsets() == 0 {
        return Err(RenderError(format!(
            "EGL did not start; {}",
            if is_gpu { GPU_CURE } else { MESA_CURE }
        )));
    }
    let mut capsets = capsets(&rutabaga)?;
    let name = renderer_name(&capsets).unwrap_or_default();
    check_device(is_gpu, route.as_ref(), &name)?;

    // SAFETY: the descriptor is a fresh duplicate, and rutabaga_gfx gives up its ownership.
    let poll_fd = rutabaga
        .poll_descriptor()
        .map(|fd| unsafe { OwnedFd::from_raw_fd(fd.into_raw_descriptor()) });
    let mut virgl = Virgl { rutabaga, poll_fd, backings: HashMap::new(), is_gpu };
    let vulkan = server.and_then(|mut server| {
        let device = server.with_deadline(|| venus::probe(&mut virgl, target))?;
        server.watch(listener).map(|()| device)
    });
    capsets.retain(|capset| capset.id != CAPSET_VENUS || vulkan.is_ok());
    let vulkan =
        VulkanInfo { problem: vulkan.as_ref().err().map(ToString::to_string), device: vulkan.ok() };
    Ok(Started { backend: Box::new(virgl), name, vulkan, capsets })
}

fn start_render_server(target: &Target, vulkan: &VulkanChoice) -> Result<(Server, OwnedFd)> {
    unsafe extern "C" {
        safe fn virgl_renderer_get_cap_set(id: u32, version: &mut u32, size: &mut u32);
    }
    if let VulkanChoice::Off(reason) = vulkan {
        return Err(RenderError(reason.into()));
    }
    let (mut version, mut size) = (0, 0);
    virgl_renderer_get_cap_set(CAPSET_VENUS, &mut version, &mut size);
    if size == 0 {
        return Err(RenderError(format!("virglrenderer was built without Venus; {REBUILD}")));
    }
    let lavapipe = OsString::from("lvp_*");
    match target {
        // The mark at the end has Mesa's layer hide every other device.
        Target::Gpu(device) => Server::start(&[
            ("VK_LOADER_DRIVERS_DISABLE", lavapipe),
            ("DRI_PRIME", format!("pci-{}!", device.id.replace([':', '.'], "_")).into()),
        ]),
        Target::Software | Target::SoftwareEglDevice => {
            Server::start(&[("VK_LOADER_DRIVERS_SELECT", lavapipe)])
        }
    }
}

fn build(
    route: Option<&Route>,
    server: Option<OwnedFd>,
    listener: Arc<dyn Listener>,
) -> Result<Rutabaga> {
    let mut node = None;
    match route {
        Some(Route::Node(path)) => {
            node =
                Some(vec![RutabagaPath { path: path.clone(), path_type: RUTABAGA_PATH_TYPE_GPU }])
        }
        Some(Route::EglDevice(index)) => egl::steer_to(*index).and_then(|()| egl::keep_order())?,
        None => {}
    }
    let handler = RutabagaFenceHandler::new(move |fence: RutabagaFence| {
        let timeline = match fence.flags & RUTABAGA_FLAG_INFO_RING_IDX {
            0 => Timeline::Global,
            _ => Timeline::Ring { context: fence.ctx_id, ring: fence.ring_idx },
        };
        listener.fence(timeline, fence.fence_id as u32)
    });
    let capsets = 1 << RUTABAGA_CAPSET_VIRGL
        | 1 << RUTABAGA_CAPSET_VIRGL2
        | u64::from(server.is_some()) << CAPSET_VENUS;
    // SAFETY: the descriptor is open, and we give up its ownership.
    let server =
        server.map(|fd| unsafe { RutabagaDescriptor::from_raw_descriptor(fd.into_raw_fd()) });
    let builder = RutabagaBuilder::new(capsets, handler)
        .set_use_egl(true)
        .set_use_surfaceless(node.is_none())
        .set_rutabaga_paths(node)
        // Otherwise guests would ask to map GL buffers, which have no file to give to a VMM.
        .set_use_external_blob(true)
        .set_use_render_server(server.is_some())
        .set_server_descriptor(server);
    Ok(builder.build()?)
}

fn capsets(rutabaga: &Rutabaga) -> Result<Vec<Capset>> {
    let read = |index| {
        let (id, latest, _) = rutabaga.get_capset_info(index)?;
        let versions = (0..=latest).map(|version| Ok(rutabaga.get_capset(id, version)?));
        Ok(Capset {
            id,
            needs: Api::of_capset(id).needs(),
            versions: versions.collect::<Result<_>>()?,
        })
    };
    (0..rutabaga.get_num_capsets()).map(read).collect()
}

fn renderer_name(capsets: &[Capset]) -> Option<String> {
    let capset = capsets.iter().find(|capset| capset.id == RUTABAGA_CAPSET_VIRGL2)?;
    let field = capset.versions.last()?.get(NAME_IN_CAPSET)?;
    Some(String::from_utf8_lossy(field.split(|&byte| byte == 0).next()?).into_owned())
}

/// Every layer below us falls back to something else without a word.
fn check_device(is_gpu: bool, route: Option<&Route>, name: &str) -> Result<()> {
    // virglrenderer puts llvmpipe in capitals, so that guests do not take themselves for software.
    // A virtual GPU's name may have it in the middle, and is a GPU all the same.
    let lower = name.to_lowercase();
    let is_software = ["llvmpipe", "softpipe"].iter().any(|software| lower.starts_with(software))
        || (lower.starts_with("zink") && lower.contains("llvmpipe"));
    if !is_gpu && !is_software {
        return Err(RenderError(format!(
            "EGL chose `{name}`, which is not a software renderer; {MESA_CURE}"
        )));
    }
    let Some(route) = route else { return Ok(()) };
    let (device, index) = egl::current_device()?;
    if is_gpu && (is_software || device.is_software) {
        return Err(RenderError(format!("EGL fell back to `{name}`, on the CPU; {GPU_CURE}")));
    }
    let number = |path: &Path| path.metadata().map(|metadata| metadata.rdev()).ok();
    let is_right = match route {
        Route::Node(node) => device.render_node.is_some_and(|used| number(&used) == number(node)),
        Route::EglDevice(wanted) => index == Some(*wanted),
    };
    is_right
        .then_some(())
        .ok_or(RenderError(format!("EGL chose another device, `{name}`; {GPU_CURE}")))
}
