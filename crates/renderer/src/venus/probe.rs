//! Finding out whether Venus works, by doing what a guest's driver does first.
//!
//! virglrenderer announces Venus even without a server or a Vulkan driver. So we make a device,
//! allocate memory that is less than a page, and export that.

use std::os::unix::fs::FileExt;

use anyhow::ensure;
use virtgpud_host::venus::{Context, Device, MEMORY_ID, REPLY_BYTES};
use virtgpud_ipc::renderer::{HostBlob, SharedMemory, Target};

use crate::api::Api;
use crate::backend::{Backend, RenderError, Result};

const CONTEXT: u32 = 1;
const REPLY_BLOB: u32 = 1;
const SCRATCH_BLOB: u32 = 2;

/// Returns the name of the Vulkan device. The renderer must be empty, and is so again afterwards.
pub fn probe(renderer: &mut dyn Backend, target: &Target) -> Result<String> {
    renderer.create_context(CONTEXT, Api::Vulkan, "probe").map_err(server_failed)?;
    let outcome = page(renderer, REPLY_BLOB, 0).map_err(server_failed).and_then(|replies| {
        let outcome = try_device(Probe { renderer, replies }, target);
        renderer.destroy_resource(REPLY_BLOB);
        outcome.map_err(|cause| RenderError(cause.to_string()))
    });
    renderer.destroy_context(CONTEXT);
    outcome
}

fn try_device(probe: Probe, target: &Target) -> anyhow::Result<String> {
    let mut device = Device::find(probe)?;
    let is_target = match target {
        Target::Gpu(gpu) => !device.is_cpu && gpu.model.is_none_or(|model| model == device.model),
        Target::Software | Target::SoftwareEglDevice => device.is_cpu,
    };
    ensure!(is_target, "Vulkan chose {}, which is not where OpenGL runs", device.name);
    device.open(256)?;
    device.context.export_page(MEMORY_ID)?;
    device.close()?;
    Ok(device.name)
}

fn server_failed(_: RenderError) -> RenderError {
    RenderError(
        "the render server has stopped answering; it must be of the same release as virglrenderer"
            .into(),
    )
}

fn page(renderer: &mut dyn Backend, resource: u32, id: u32) -> Result<SharedMemory> {
    let blob = HostBlob { id: id.into(), size: REPLY_BYTES.into(), flags: HostBlob::MAPPABLE };
    renderer
        .create_blob(CONTEXT, resource, blob)?
        .ok_or(RenderError("memory cannot be mapped".into()))
}

struct Probe<'a> {
    renderer: &'a mut dyn Backend,
    replies: SharedMemory,
}

impl Probe<'_> {
    fn export_page(&mut self, id: u32) -> Result<()> {
        page(self.renderer, SCRATCH_BLOB, id).map(|_| self.renderer.destroy_resource(SCRATCH_BLOB))
    }
}

impl Context for Probe<'_> {
    fn reply_blob(&self) -> u32 {
        REPLY_BLOB
    }

    fn run(&mut self, stream: &mut [u32]) -> anyhow::Result<Vec<u32>> {
        self.renderer.submit(CONTEXT, stream).map_err(server_failed)?;
        // The server works in order, and this is the one request that waits for its answer.
        self.export_page(0).map_err(server_failed)?;
        let mut reply = vec![0; REPLY_BYTES as usize / 4];
        self.replies.file.read_exact_at(bytemuck::cast_slice_mut(&mut reply), 0)?;
        Ok(reply)
    }
}
