//! Finding out whether Venus works, by doing what a guest's driver does first.
//!
//! virglrenderer announces Venus even without a server or a Vulkan driver. So we speak its wire
//! protocol here: make a device, allocate memory that is less than a page, and export that.
//!
//! On the wire all is 32-bit words. A pointer is a 64-bit flag before what it points at, an array is
//! a 64-bit length before its elements, and the caller chooses the 64-bit id of each new object.

use std::os::unix::fs::FileExt;

use crate::ipc::renderer::{Api, HostBlob, SharedMemory, Target};
use crate::renderer::backend::{Backend, RenderError, Result};

const CREATE_INSTANCE: u32 = 0;
const DESTROY_INSTANCE: u32 = 1;
const ENUMERATE_PHYSICAL_DEVICES: u32 = 2;
const GET_PROPERTIES: u32 = 6;
const GET_MEMORY_PROPERTIES: u32 = 8;
const CREATE_DEVICE: u32 = 11;
const DESTROY_DEVICE: u32 = 12;
const ALLOCATE_MEMORY: u32 = 21;
const FREE_MEMORY: u32 = 22;
const SET_REPLY_STREAM: u32 = 178;
const WANT_REPLY: u32 = 1;
const CPU: u32 = 4;
const HOST_VISIBLE: u32 = 1 << 1;

const NULL: &[u32] = &[0, 0];
const SOME: &[u32] = &[1, 0];
const NO_NAMES: &[u32] = &[0, 0, 0];
const INSTANCE: &[u32] = &[1, 0];
const PHYSICAL_DEVICE: &[u32] = &[2, 0];
const DEVICE: &[u32] = &[3, 0];
const MEMORY_ID: u32 = 4;

const CONTEXT: u32 = 1;
const REPLY_BLOB: u32 = 1;
const SCRATCH_BLOB: u32 = 2;
const PAGE: u32 = 4096;
const NO_DRIVER: &str = "the host has no Vulkan driver for this renderer; install the packages libvulkan1 and mesa-vulkan-drivers";

/// Returns the name of the Vulkan device. The renderer must be empty, and is so again afterwards.
pub fn probe(renderer: &mut dyn Backend, target: &Target) -> Result<String> {
    renderer.create_context(CONTEXT, Api::Vulkan, "probe").map_err(server_failed)?;
    let outcome = page(renderer, REPLY_BLOB, 0).map_err(server_failed).and_then(|replies| {
        let outcome = Probe { renderer, replies }.run(target);
        renderer.destroy_resource(REPLY_BLOB);
        outcome
    });
    renderer.destroy_context(CONTEXT);
    outcome
}

fn server_failed(_: RenderError) -> RenderError {
    RenderError(
        "the render server has stopped answering; it must be of the same release as virglrenderer"
            .into(),
    )
}

fn page(renderer: &mut dyn Backend, resource: u32, id: u32) -> Result<SharedMemory> {
    let blob = HostBlob { id: id.into(), size: PAGE.into(), flags: HostBlob::MAPPABLE };
    renderer
        .create_blob(CONTEXT, resource, blob)?
        .ok_or(RenderError("memory cannot be mapped".into()))
}

struct Probe<'a> {
    renderer: &'a mut dyn Backend,
    replies: SharedMemory,
}

impl Probe<'_> {
    fn run(&mut self, target: &Target) -> Result<String> {
        let instance_info = [SOME, &[1], NULL, &[0], NULL, NO_NAMES, NO_NAMES].concat();
        self.call(CREATE_INSTANCE, &[&instance_info, NULL, SOME, INSTANCE], NO_DRIVER)?;
        let room_for_two = [INSTANCE, SOME, &[2], &[2, 0], PHYSICAL_DEVICE, &[MEMORY_ID + 1, 0]];
        match self.call(ENUMERATE_PHYSICAL_DEVICES, &room_for_two, NO_DRIVER)?[2] {
            0 => return Err(RenderError(NO_DRIVER.into())),
            1 => {}
            _ => return Err(RenderError("the guest would see other Vulkan devices too; that takes Mesa 23's device-select layer to prevent".into())),
        }

        let properties = self.ask(GET_PROPERTIES, &[PHYSICAL_DEVICE, SOME])?;
        let name: &[u8] = bytemuck::cast_slice(&properties[9..][..64]);
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        let name = String::from_utf8_lossy(name).into_owned();
        let is_target = match target {
            Target::Gpu(device) => {
                properties[6] != CPU && device.model.is_none_or(|model| model == properties[4..6])
            }
            Target::Software | Target::SoftwareEglDevice => properties[6] == CPU,
        };
        if !is_target {
            return Err(RenderError(format!(
                "Vulkan chose {name}, which is not where OpenGL runs"
            )));
        }
        let failed = format!("the Vulkan device {name} does not work");

        let memory =
            self.ask(GET_MEMORY_PROPERTIES, &[PHYSICAL_DEVICE, SOME, &[32, 0], &[16, 0]])?;
        let mut types = memory[5..].chunks(2).take(memory[2].min(32) as usize);
        let visible = types.position(|kind| kind[0] & HOST_VISIBLE != 0).unwrap_or(0) as u32;

        let queue = [&[2], NULL, &[0, 0, 1], &[1, 0], &[1f32.to_bits()]].concat();
        let device_info =
            [SOME, &[3], NULL, &[0, 1], &[1, 0], &queue, NO_NAMES, NO_NAMES, NULL].concat();
        self.call(CREATE_DEVICE, &[PHYSICAL_DEVICE, &device_info, NULL, SOME, DEVICE], &failed)?;
        let allocation = [SOME, &[5], NULL, &[256, 0, visible]].concat();
        self.call(ALLOCATE_MEMORY, &[DEVICE, &allocation, NULL, SOME, &[MEMORY_ID, 0]], &failed)?;
        page(self.renderer, SCRATCH_BLOB, MEMORY_ID)?;
        self.renderer.destroy_resource(SCRATCH_BLOB);
        self.ask(FREE_MEMORY, &[DEVICE, &[MEMORY_ID, 0], NULL])?;
        self.ask(DESTROY_DEVICE, &[DEVICE, NULL])?;
        self.ask(DESTROY_INSTANCE, &[INSTANCE, NULL])?;
        Ok(name)
    }

    /// For commands with a `VkResult`. Returns what follows that.
    fn call(&mut self, command: u32, arguments: &[&[u32]], failure: &str) -> Result<Vec<u32>> {
        let mut reply = self.ask(command, arguments)?;
        if reply.remove(0).cast_signed() < 0 {
            return Err(RenderError(failure.into()));
        }
        Ok(reply)
    }

    fn ask(&mut self, command: u32, arguments: &[&[u32]]) -> Result<Vec<u32>> {
        let rewind = [&[SET_REPLY_STREAM, 0], SOME, &[REPLY_BLOB, 0, 0, PAGE, 0]].concat();
        let mut stream = [rewind, vec![command, WANT_REPLY], arguments.concat()].concat();
        self.renderer.submit(CONTEXT, &mut stream).map_err(server_failed)?;
        // The server works in order, and this is the one request that waits for its answer.
        page(self.renderer, SCRATCH_BLOB, 0).map_err(server_failed)?;
        self.renderer.destroy_resource(SCRATCH_BLOB);
        let mut reply = vec![0; PAGE as usize / 4];
        let read = self.replies.file.read_exact_at(bytemuck::cast_slice_mut(&mut reply), 0);
        read.map_err(|cause| RenderError(cause.to_string()))?;
        Ok(reply.split_off(1))
    }
}
