//! The Vulkan renderer: a process that passes the device's requests on to Vulkan contexts.
//!
//! It loads no driver itself. It is apart from the renderer so that each outlives the other's failure.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use anyhow::ensure;
use virtgpud_base::sync::spawn;
use virtgpud_ipc::Receiver;
use virtgpud_ipc::renderer::{
    BlobContents, Event, Outcome, Request, Setup, StuckContext, Timeline,
};

use super::{RenderServer, Venus};
use crate::error::{RenderError, Result};
use crate::events::Events;
use crate::{profile, rutabaga};

/// Answers each request, until the device goes. The process must be in its sandbox for starting.
pub fn serve(
    setup: &Setup,
    mut requests: Receiver<Request>,
    stuck_contexts: Receiver<StuckContext>,
    events: Arc<Events>,
) -> anyhow::Result<Infallible> {
    let (server, socket) = RenderServer::start(&setup.target, &setup.apis)?;
    let kill_context = server.context_killer();
    let mut rutabaga = rutabaga::builder(0, Some(socket), events.clone())?.build()?;
    ensure!(rutabaga.get_num_capsets() > 0, "virglrenderer did not start");
    server.watch(events.clone())?;
    spawn("stuck-contexts", move || kill_each(stuck_contexts, kill_context))?;
    setup.sandbox.narrow(&profile::serving(&setup.target))?;

    let mut venus = Venus::new(&mut rutabaga);
    loop {
        let outcome = execute(&mut venus, requests.receive_blocking()?);
        // The next request may get stuck, and the device goes by the oldest that it has no answer to.
        events.send(&Event::Done(
            outcome.unwrap_or_else(|cause| Outcome::Refused(cause.to_string())),
        ))?;
    }
}

/// Kills the contexts that the device names, which frees a request that waits for one.
fn kill_each(
    mut stuck_contexts: Receiver<StuckContext>,
    kill: impl Fn(u32) -> io::Result<()>,
) -> io::Result<()> {
    loop {
        kill(stuck_contexts.receive_blocking()?.0)?;
    }
}

fn execute(venus: &mut Venus, request: Request) -> Result<Outcome> {
    match request {
        Request::CreateContext { context, name, .. } => venus.create_context(context, &name)?,
        Request::DestroyContext { context } => venus.destroy_context(context),
        Request::AttachResource { context, resource } => venus.attach_resource(context, resource),
        Request::DetachResource { context, resource } => venus.detach_resource(context, resource),
        Request::Submit { context, mut stream } => venus.submit(context, &mut stream.0)?,
        Request::CreateBlob { context, resource, blob } => {
            return Ok(venus
                .create_blob(context, resource, blob)?
                .map_or(Outcome::Done, Outcome::Blob));
        }
        Request::ImportBlob {
            context,
            resource,
            memory,
            contents: BlobContents::VulkanMemory(id),
        } => venus.import_blob(context, resource, &memory, id)?,
        Request::DestroyResource { resource } => venus.destroy_resource(resource),
        Request::CreateFence { timeline: Timeline::Ring { context, ring }, id } => {
            venus.create_fence(context, ring, id)?
        }
        _ => return Err(RenderError::failed("a Vulkan context cannot do that")),
    }
    Ok(Outcome::Done)
}
