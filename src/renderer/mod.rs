//! The renderer process: OpenGL and Vulkan, through virglrenderer and the host's drivers.
//!
//! It gives the guest's command streams to C libraries, so it may crash or hang at any time. The
//! device then has another started. It maps the guest memory behind its resources, and has no
//! network, no secret and no connection to the VMM.

#[cfg(not(feature = "virgl"))]
mod absent;
mod backend;
#[cfg(feature = "virgl")]
mod egl;
mod events;
mod ledger;
mod profile;
mod readback;
mod server;
#[cfg(feature = "virgl")]
mod venus;
#[cfg(feature = "virgl")]
mod virgl;

use std::path::Path;
use std::sync::Arc;

use anyhow::bail;

#[cfg(not(feature = "virgl"))]
use self::absent as library;
use self::backend::{Listener, RenderError, Result, Started};
use self::events::Events;
use self::server::Server;
#[cfg(feature = "virgl")]
use self::virgl as library;
use crate::ipc::renderer::{Event, Link, Setup, Target, Timeline, VulkanChoice};
use crate::ipc::{self, Role};

/// Returns when the device has gone, or has been told why this renderer cannot go on.
pub fn main() -> anyhow::Result<()> {
    let (setup, Link { channel, readback }) = ipc::join_supervisor::<(Setup, _)>(Role::Renderer)?;
    let (sender, requests) = channel.split();
    let events = Arc::new(Events::new(sender));
    let Err(cause) = start(&setup, events.clone()).and_then(|Started { backend, capabilities }| {
        let server = Server::new(backend, &setup, readback.0.into())?;
        events.send(&Event::Started(capabilities))?;
        server.serve(requests, &events)
    });
    events.fail(cause.to_string());
    Ok(())
}

fn start(setup: &Setup, events: Arc<Events>) -> anyhow::Result<Started> {
    let cache = setup.cache.as_deref().map(Path::new);
    library::prepare_environment(&setup.target);
    library::use_shader_cache(cache);
    profile::starting(&setup.target, cache).enter_like(&setup.sandbox)?;
    let started = library::start(&setup.target, &setup.vulkan, events)?;
    if let (Some(cause), VulkanChoice::Needed) =
        (&started.capabilities.vulkan.problem, &setup.vulkan)
    {
        bail!("there is no Vulkan: {cause}");
    }
    setup.sandbox.narrow(&profile::serving(&setup.target))?;
    Ok(started)
}

/// Answers a question of [`crate::host::probe`], in a process that does nothing else.
pub fn probe(question: &str) -> serde_json::Result<String> {
    struct Nobody;
    impl Listener for Nobody {
        fn fence(&self, _: Timeline, _: u32) {}
        fn fail(&self, _: String) {}
    }
    let Some(device) = serde_json::from_str(question)? else {
        return serde_json::to_string(&library::egl_devices().map_err(|RenderError(cause)| cause));
    };
    let target = Target::Gpu(device);
    library::prepare_environment(&target);
    let started: Result<_> =
        library::start(&target, &VulkanChoice::Off(String::new()), Arc::new(Nobody));
    serde_json::to_string(
        &started.map(|it| it.capabilities.name).map_err(|RenderError(cause)| cause),
    )
}
