//! A picture that a Vulkan queue writes into memory which the guest has mapped.

use anyhow::Result;
use virtgpud_host::venus::{
    Context, DEVICE, Device, MEMORY, MEMORY_ID, NONE, NULL, REPLY_BYTES, SOME,
};
use virtgpud_ipc::renderer::CAPSET_VENUS;
use virtgpud_memory::Mapping;
use virtgpud_screen::{Image, Size};

use super::command;
use super::scene::texel;
use super::vmm::Vmm;

pub const SIZE: Size = Size::new(256, 256);
const BAND_ROWS: u32 = 32;
const BYTES: u32 = SIZE.width * SIZE.height * 4;

const QUEUE_SUBMIT: u32 = 18;
const BIND_BUFFER_MEMORY: u32 = 28;
const CREATE_BUFFER: u32 = 50;
const CREATE_COMMAND_POOL: u32 = 85;
const ALLOCATE_COMMAND_BUFFERS: u32 = 88;
const BEGIN_COMMAND_BUFFER: u32 = 90;
const END_COMMAND_BUFFER: u32 = 91;
const FILL_BUFFER: u32 = 118;
const PIPELINE_BARRIER: u32 = 126;
const GET_DEVICE_QUEUE: u32 = 155;
/// The type of Mesa's structure that gives a queue a timeline for fences.
const QUEUE_TIMELINE: u32 = 1_000_384_005;

const QUEUE: &[u32] = &[MEMORY_ID + 1, 0];
const BUFFER: &[u32] = &[MEMORY_ID + 2, 0];
const POOL: &[u32] = &[MEMORY_ID + 3, 0];
const COMMANDS: &[u32] = &[MEMORY_ID + 4, 0];
/// The timeline on which the context answers, and that of its queue.
const CONTEXT_RING: u32 = 0;
const QUEUE_RING: u32 = 1;

pub fn colour(y: u32) -> u32 {
    texel(y / BAND_ROWS * 7, 50)
}

/// Returns the blob that has the picture, and what the guest reads there.
pub fn draw(vmm: &mut Vmm) -> Result<(u32, Image)> {
    let [context, reply_blob, blob] = [(); 3].map(|()| vmm.new_id());
    vmm.run([
        command::create_context(context, CAPSET_VENUS),
        command::create_blob(context, reply_blob, 0, REPLY_BYTES),
    ])?;
    let replies = vmm.map(reply_blob)?;
    let mut device = Device::find(Guest { vmm, context, reply_blob, replies })?;
    device.open(BYTES)?;
    device.context.vmm.run([command::create_blob(context, blob, MEMORY_ID, BYTES)])?;
    let memory = device.context.vmm.map(blob)?;
    record(&mut device)?;

    let queue = [SOME, &[1_000_145_003], SOME, &[QUEUE_TIMELINE], NULL, &[QUEUE_RING], &[0; 3]];
    device.tell(GET_DEVICE_QUEUE, &[DEVICE, &queue.concat(), SOME, QUEUE])?;
    let batch = [&[4], NULL, NONE, NULL, &[1], &[1, 0], COMMANDS, NONE].concat();
    device.call(QUEUE_SUBMIT, &[QUEUE, &[1], &[1, 0], &batch, NULL])?;
    device.context.vmm.run([command::submit(context, &[]).fenced_on(QUEUE_RING, 1)])?;
    Ok((blob, Image { size: SIZE, pixels: read(&memory, BYTES) }))
}

fn record(device: &mut Device<Guest>) -> Result<()> {
    let (transfer_target, transfer_stage, host_stage) = (1 << 1, 1 << 12, 1 << 14);
    let (transfer_write, host_read) = (1 << 12, 1 << 13);
    let buffer = [SOME, &[12], NULL, &[0, BYTES, 0, transfer_target, 0], NONE].concat();
    device.call(CREATE_BUFFER, &[DEVICE, &buffer, NULL, SOME, BUFFER])?;
    device.call(BIND_BUFFER_MEMORY, &[DEVICE, BUFFER, MEMORY, &[0, 0]])?;
    device.call(CREATE_COMMAND_POOL, &[DEVICE, SOME, &[39], NULL, &[0, 0], NULL, SOME, POOL])?;
    let one = [SOME, &[40], NULL, POOL, &[0, 1]].concat();
    device.call(ALLOCATE_COMMAND_BUFFERS, &[DEVICE, &one, &[1, 0], COMMANDS])?;
    device.call(BEGIN_COMMAND_BUFFER, &[COMMANDS, SOME, &[42], NULL, &[0], NULL])?;
    let row = SIZE.width * 4;
    for y in (0..SIZE.height).step_by(BAND_ROWS as usize) {
        let band = [y * row, 0, BAND_ROWS * row, 0, colour(y)];
        device.tell(FILL_BUFFER, &[COMMANDS, BUFFER, &band])?;
    }
    let barrier = [&[1], SOME, &[46], NULL, &[transfer_write, host_read]].concat();
    let stages = [transfer_stage, host_stage, 0];
    device.tell(PIPELINE_BARRIER, &[COMMANDS, &stages, &barrier, NONE, NONE])?;
    device.call(END_COMMAND_BUFFER, &[COMMANDS])
}

fn read(memory: &Mapping, bytes: u32) -> Vec<u32> {
    let mut words = vec![0; bytes as usize / 4];
    memory.read(0, bytemuck::cast_slice_mut(&mut words));
    words
}

struct Guest<'a> {
    vmm: &'a mut Vmm,
    context: u32,
    reply_blob: u32,
    replies: Mapping,
}

impl Context for Guest<'_> {
    fn reply_blob(&self) -> u32 {
        self.reply_blob
    }

    fn run(&mut self, stream: &mut [u32]) -> Result<Vec<u32>> {
        self.vmm.run([command::submit(self.context, stream).fenced_on(CONTEXT_RING, 1)])?;
        Ok(read(&self.replies, REPLY_BYTES))
    }
}
