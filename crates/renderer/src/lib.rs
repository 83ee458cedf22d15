//! The renderer process, and the Vulkan renderer beside it: 3D through virglrenderer and the host's drivers.
//!
//! It gives the guest's command streams to C libraries, so it may crash or hang at any time. The
//! device then has another started. It maps the guest memory behind its resources, and has no
//! network, no secret and no connection to the VMM.
//!
//! `server` carries out the device's requests on a `Backend`, which `virgl` provides. `ledger` keeps
//! the accounts for the limit on memory. At a crash or a hang, `alarm` stops the server, and `rescue`
//! saves what the next renderer needs. All of Vulkan is in `venus`.

#[cfg(not(feature = "virgl"))]
mod absent;
mod alarm;
#[cfg(feature = "virgl")]
mod api;
mod backend;
mod contents_file;
mod environment;
mod error;
mod events;
mod ledger;
mod limits;
mod mapped_file;
mod probe;
mod profile;
mod rescue;
#[cfg(feature = "virgl")]
mod rutabaga;
mod server;
#[cfg(feature = "virgl")]
mod trial_memory;
#[cfg(feature = "virgl")]
mod venus;
#[cfg(feature = "virgl")]
mod virgl;

use std::path::Path;
use std::sync::Arc;

use anyhow::bail;
use virtgpud_control::RendererInfo;
use virtgpud_ipc::Role;
use virtgpud_ipc::renderer::{
    Capabilities, DeviceLink, Event, Setup, Target, VulkanChoice, VulkanLink,
};

#[cfg(not(feature = "virgl"))]
use self::absent as library;
use self::backend::{Listener, Started};
use self::events::Events;
pub use self::probe::probe;
use self::rescue::Rescuer;
use self::server::Server;
#[cfg(feature = "virgl")]
use self::virgl as library;

/// Runs the renderer, in a process that has started no thread.
///
/// It returns when the device has gone, or has been told why this renderer cannot go on.
pub fn main() -> anyhow::Result<()> {
    let (setup, DeviceLink { channel, rescue, readback }) =
        virtgpud_ipc::join_supervisor::<(Setup, _)>(Role::Renderer)?;
    let (sender, requests) = channel.split();
    let (_, rescue_orders) = rescue.split();
    let events = Arc::new(Events::new(sender));
    let Err(cause) = start(&setup, events.clone()).and_then(|started| {
        let info = describe(&setup, &started);
        let rescuer = Rescuer::start(rescue_orders, events.clone(), started.saver)?;
        let server = Server::new(
            started.backend,
            setup.max_memory,
            readback.0.into(),
            events.clone(),
            rescuer,
        )?;
        events.send(&Event::Started(Capabilities { info, capsets: started.capsets }))?;
        server.serve(requests)
    });
    events.fail(cause.to_string());
    Ok(())
}

/// As [`main`], for the Vulkan renderer.
pub fn vulkan_main() -> anyhow::Result<()> {
    let (setup, VulkanLink { channel, stuck_contexts }) =
        virtgpud_ipc::join_supervisor::<(Setup, _)>(Role::Vulkan)?;
    let (sender, requests) = channel.split();
    let (_, stuck_contexts) = stuck_contexts.split();
    let events = Arc::new(Events::new(sender));
    let serve = |()| library::serve_vulkan(&setup, requests, stuck_contexts, events.clone());
    let Err(cause) = prepare(&setup).and_then(serve);
    events.fail(cause.to_string());
    Ok(())
}

/// Tells the drivers where to render, and enters the sandbox for starting them.
fn prepare(setup: &Setup) -> anyhow::Result<()> {
    let cache = setup.cache.as_deref().map(Path::new);
    environment::prepare(&setup.target, cache)?;
    profile::starting(&setup.target, cache).enter_like(&setup.sandbox)?;
    Ok(())
}

/// Starts the 3D library, and then gives up the calls that only starting needs.
fn start(setup: &Setup, events: Arc<Events>) -> anyhow::Result<Started> {
    prepare(setup)?;
    let started = library::start(&setup.target, &setup.apis, setup.max_memory, events)?;
    if let (Some(cause), VulkanChoice::Needed) = (&started.vulkan.problem, &setup.apis.vulkan) {
        bail!("there is no Vulkan: {cause}");
    }
    setup.sandbox.narrow(&profile::serving(&setup.target))?;
    Ok(started)
}

/// What `status` is to say of this renderer.
fn describe(setup: &Setup, started: &Started) -> RendererInfo {
    let (kind, gpu) = match &setup.target {
        Target::Gpu(device) => ("gpu".into(), Some(device.id.clone())),
        Target::Software | Target::SoftwareEglDevice => ("software".into(), None),
    };
    RendererInfo {
        kind,
        name: Some(started.name.clone()),
        gpu,
        reason: setup.reason.clone(),
        vulkan: started.vulkan.clone(),
        buffer_storage_problem: started.buffer_storage_problem.clone(),
    }
}
