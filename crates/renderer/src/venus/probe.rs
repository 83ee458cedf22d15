//! Finding out whether Venus works, by doing what a guest's driver does first.
//!
//! virglrenderer announces Venus even without a server or a Vulkan driver. So we make a device,
//! allocate memory that is less than a page, and export or import that as a guest would.

use std::os::unix::fs::FileExt;

use virtgpud_host::venus::{Context, Device, MEMORY_ID, REPLY_BYTES};
use virtgpud_ipc::renderer::{BlobMemory, HostBlob, SharedMemory, Target};

use super::Venus;
use super::error::VulkanError;
use crate::error::RenderError;
use crate::trial_memory::trial_memory;

const CONTEXT: u32 = 1;
/// The resource id of the blob for replies.
const REPLY_BLOB: u32 = 1;
/// The resource id of each blob that lives only for a moment.
const SCRATCH_BLOB: u32 = 2;
/// The blob id that asks Venus for plain shared memory, and not for memory of the Vulkan device.
const SHARED_MEMORY_ID: u32 = 0;
/// Less than a page, since an old virglrenderer does not round that up.
const ALLOCATION_BYTES: u32 = 256;

/// Tries Vulkan, and returns the name of its device. `venus` must have no context or resource, and
/// has none afterwards.
pub fn probe(
    venus: &mut Venus,
    target: &Target,
    memory: BlobMemory,
) -> Result<String, VulkanError> {
    venus.create_context(CONTEXT, "probe").map_err(|_| VulkanError::ServerStopped)?;
    let outcome = probe_in_context(venus, target, memory);
    venus.destroy_context(CONTEXT);
    outcome
}

fn probe_in_context(
    venus: &mut Venus,
    target: &Target,
    memory: BlobMemory,
) -> Result<String, VulkanError> {
    let replies = create_page_blob(venus, REPLY_BLOB, SHARED_MEMORY_ID)
        .map_err(|_| VulkanError::ServerStopped)?;
    let outcome = try_device(ProbeContext { venus, replies }, target, memory);
    venus.destroy_resource(REPLY_BLOB);
    outcome
}

fn try_device(
    context: ProbeContext,
    target: &Target,
    memory: BlobMemory,
) -> Result<String, VulkanError> {
    let mut device = Device::find(context)?;
    let is_target = match target {
        Target::Gpu(gpu) => !device.is_cpu && gpu.model.is_none_or(|model| model == device.model),
        Target::Software | Target::SoftwareEglDevice => device.is_cpu,
    };
    if !is_target {
        return Err(VulkanError::WrongDevice { name: device.name });
    }
    if memory == BlobMemory::Imported && !device.is_cpu {
        return Err(VulkanError::PinnedMemory);
    }
    device.open()?;
    match memory {
        BlobMemory::Exported => {
            device.allocate(ALLOCATION_BYTES)?;
            device.context.export_page(MEMORY_ID).map_err(VulkanError::Export)?;
        }
        BlobMemory::Imported => try_import(&mut device).map_err(VulkanError::Import)?,
    }
    device.close()?;
    Ok(device.name)
}

/// Allocates memory, moves it into a file of ours, and lets go of that file again.
fn try_import(device: &mut Device<ProbeContext>) -> anyhow::Result<()> {
    device.allocate(ALLOCATION_BYTES)?;
    let venus = &mut device.context.venus;
    venus.import_blob(CONTEXT, SCRATCH_BLOB, &trial_memory()?, MEMORY_ID.into())?;
    venus.destroy_resource(SCRATCH_BLOB);
    Ok(())
}

/// Makes `resource` a mappable blob of one page, from the memory with this `blob_id`.
fn create_page_blob(
    venus: &mut Venus,
    resource: u32,
    blob_id: u32,
) -> Result<SharedMemory, RenderError> {
    let blob = HostBlob { id: blob_id.into(), size: REPLY_BYTES.into(), flags: HostBlob::MAPPABLE };
    let exported = venus.create_blob(CONTEXT, resource, blob)?;
    exported.map(|it| it.memory).ok_or_else(|| RenderError::failed("memory cannot be mapped"))
}

/// A Venus context that is driven directly, with no guest or device in between.
struct ProbeContext<'a, 'b> {
    venus: &'a mut Venus<'b>,
    replies: SharedMemory,
}

impl ProbeContext<'_, '_> {
    /// Exports a page of the memory with this `blob_id`, and lets go of it again.
    fn export_page(&mut self, blob_id: u32) -> Result<(), RenderError> {
        create_page_blob(self.venus, SCRATCH_BLOB, blob_id)?;
        self.venus.destroy_resource(SCRATCH_BLOB);
        Ok(())
    }
}

impl Context for ProbeContext<'_, '_> {
    fn reply_blob(&self) -> u32 {
        REPLY_BLOB
    }

    fn run(&mut self, stream: &mut [u32]) -> anyhow::Result<Vec<u32>> {
        self.venus.submit(CONTEXT, stream).map_err(|_| VulkanError::ServerStopped)?;
        // The server works in order, and making a blob is the one request that waits for its answer.
        self.export_page(SHARED_MEMORY_ID).map_err(|_| VulkanError::ServerStopped)?;
        let mut reply = vec![0; REPLY_BYTES as usize / size_of::<u32>()];
        self.replies.file.read_exact_at(bytemuck::cast_slice_mut(&mut reply), 0)?;
        Ok(reply)
    }
}
