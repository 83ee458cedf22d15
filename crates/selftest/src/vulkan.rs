//! A picture of coloured bands, which a Vulkan queue writes into memory that the guest has mapped.
//!
//! The commands are in Venus's encoding: a handle, a size or a pointer takes two words, and each
//! structure starts with its type and the pointer `pNext`.

use anyhow::Result;
use virtgpud_host::venus::{
    Context, DEVICE, Device, MEMORY, MEMORY_ID, NONE, NULL, REPLY_BYTES, SOME,
};
use virtgpud_memory::Mapping;
use virtgpud_screen::{Image, Size};
use virtgpud_test_vmm::command;

use crate::guest::{BlobFile, Guest};
use crate::picture::texel;

/// The size of the picture.
pub const SIZE: Size = Size::new(256, 256);
/// The bytes in one of its rows.
pub const STRIDE: u32 = SIZE.width * 4;
const BYTES: u32 = STRIDE * SIZE.height;
const BAND_ROWS: u32 = 32;
/// Room for the replies, in whole pages on any host.
const REPLY_BLOB_BYTES: u32 = 64 << 10;

// Venus's numbers for Vulkan's commands.
const QUEUE_SUBMIT: u32 = 18;
const BIND_BUFFER_MEMORY: u32 = 28;
const CREATE_BUFFER: u32 = 50;
const CREATE_COMMAND_POOL: u32 = 85;
const ALLOCATE_COMMAND_BUFFERS: u32 = 88;
const BEGIN_COMMAND_BUFFER: u32 = 90;
const END_COMMAND_BUFFER: u32 = 91;
const CMD_FILL_BUFFER: u32 = 118;
const CMD_PIPELINE_BARRIER: u32 = 126;
const GET_DEVICE_QUEUE_2: u32 = 155;

// `VK_STRUCTURE_TYPE_*`.
const SUBMIT_INFO: u32 = 4;
const BUFFER_CREATE_INFO: u32 = 12;
const COMMAND_POOL_CREATE_INFO: u32 = 39;
const COMMAND_BUFFER_ALLOCATE_INFO: u32 = 40;
const COMMAND_BUFFER_BEGIN_INFO: u32 = 42;
const MEMORY_BARRIER: u32 = 46;
const DEVICE_QUEUE_INFO_2: u32 = 1_000_145_003;
/// Mesa's structure that gives a queue a timeline for fences.
const DEVICE_QUEUE_TIMELINE_INFO_MESA: u32 = 1_000_384_005;

const BUFFER_USAGE_TRANSFER_DST_BIT: u32 = 1 << 1;
const PIPELINE_STAGE_TRANSFER_BIT: u32 = 1 << 12;
const PIPELINE_STAGE_HOST_BIT: u32 = 1 << 14;
const ACCESS_TRANSFER_WRITE_BIT: u32 = 1 << 12;
const ACCESS_HOST_READ_BIT: u32 = 1 << 13;

// The handles of our objects. In Venus, the guest chooses them.
const QUEUE: &[u32] = &[MEMORY_ID + 1, 0];
const BUFFER: &[u32] = &[MEMORY_ID + 2, 0];
const POOL: &[u32] = &[MEMORY_ID + 3, 0];
const COMMAND_BUFFER: &[u32] = &[MEMORY_ID + 4, 0];

/// The length that comes before an array of one element.
const ARRAY_OF_ONE: &[u32] = &[1, 0];
/// The timeline whose fences pass when the context has decoded its commands.
const CONTEXT_RING: u32 = 0;
/// The timeline whose fences pass when the queue has done its work.
const QUEUE_RING: u32 = 1;

/// The colour that the picture must have in row `y`.
pub fn colour(y: u32) -> u32 {
    texel(y / BAND_ROWS * 7, 50)
}

/// Draws the picture. Returns the blob that holds it, and what the guest reads in its mapping.
pub fn draw(guest: &mut Guest) -> Result<(u32, Image)> {
    let [context, reply_blob, blob] = [(); 3].map(|()| guest.new_id());
    guest.run([
        command::create_vulkan_context(context),
        command::host_blob(context, reply_blob, REPLY_BLOB_BYTES.into()),
    ])?;
    let replies = guest.map(reply_blob, REPLY_BLOB_BYTES)?.map()?;
    let mut device = Device::find(GuestContext { guest, id: context, reply_blob, replies })?;
    device.open()?;
    let memory = allocate(&mut device, blob)?.map()?;

    create_buffer(&mut device)?;
    record_commands(&mut device)?;
    submit_commands(&mut device)?;
    device.context.guest.run([command::submit(context, &[]).on_ring(QUEUE_RING, 1)])?;
    Ok((blob, Image { size: SIZE, pixels: read_words(&memory, BYTES) }))
}

/// Allocates [`MEMORY`], and maps it as the resource `blob`.
fn allocate(device: &mut Device<GuestContext>, blob: u32) -> Result<BlobFile> {
    let context = device.context.id;
    device.allocate(BYTES)?;
    let export = command::named_host_blob(context, blob, MEMORY_ID.into(), BYTES.into());
    device.context.guest.run([export])?;
    device.context.guest.map(blob, BYTES)
}

/// Creates [`BUFFER`], which covers the whole of the mapped memory.
fn create_buffer(device: &mut Device<GuestContext>) -> Result<()> {
    let fields = [0, BYTES, 0, BUFFER_USAGE_TRANSFER_DST_BIT, 0];
    let info = [SOME, &[BUFFER_CREATE_INFO], NULL, &fields, NONE].concat();
    device.call(CREATE_BUFFER, &[DEVICE, &info, NULL, SOME, BUFFER])?;
    device.call(BIND_BUFFER_MEMORY, &[DEVICE, BUFFER, MEMORY, &[0, 0]])
}

/// Records [`COMMAND_BUFFER`], which fills each band and then makes the result visible to the CPU.
fn record_commands(device: &mut Device<GuestContext>) -> Result<()> {
    let pool_info = [SOME, &[COMMAND_POOL_CREATE_INFO], NULL, &[0, 0]].concat();
    device.call(CREATE_COMMAND_POOL, &[DEVICE, &pool_info, NULL, SOME, POOL])?;
    let allocate_info = [SOME, &[COMMAND_BUFFER_ALLOCATE_INFO], NULL, POOL, &[0, 1]].concat();
    device
        .call(ALLOCATE_COMMAND_BUFFERS, &[DEVICE, &allocate_info, ARRAY_OF_ONE, COMMAND_BUFFER])?;
    let begin_info = [SOME, &[COMMAND_BUFFER_BEGIN_INFO], NULL, &[0], NULL].concat();
    device.call(BEGIN_COMMAND_BUFFER, &[COMMAND_BUFFER, &begin_info])?;

    for y in (0..SIZE.height).step_by(BAND_ROWS as usize) {
        let offset = [y * STRIDE, 0];
        let size = [BAND_ROWS * STRIDE, 0];
        device.tell(CMD_FILL_BUFFER, &[COMMAND_BUFFER, BUFFER, &offset, &size, &[colour(y)]])?;
    }

    let stages = [PIPELINE_STAGE_TRANSFER_BIT, PIPELINE_STAGE_HOST_BIT, 0];
    let accesses = [ACCESS_TRANSFER_WRITE_BIT, ACCESS_HOST_READ_BIT];
    let barriers = [&[1], ARRAY_OF_ONE, &[MEMORY_BARRIER], NULL, &accesses].concat();
    device.tell(CMD_PIPELINE_BARRIER, &[COMMAND_BUFFER, &stages, &barriers, NONE, NONE])?;
    device.call(END_COMMAND_BUFFER, &[COMMAND_BUFFER])
}

/// Puts the device's first queue on the timeline [`QUEUE_RING`], and submits [`COMMAND_BUFFER`] to it.
fn submit_commands(device: &mut Device<GuestContext>) -> Result<()> {
    let timeline = [SOME, &[DEVICE_QUEUE_TIMELINE_INFO_MESA], NULL, &[QUEUE_RING]].concat();
    let queue_info = [SOME, &[DEVICE_QUEUE_INFO_2], &timeline, &[0; 3]].concat();
    device.tell(GET_DEVICE_QUEUE_2, &[DEVICE, &queue_info, SOME, QUEUE])?;
    let batch =
        [&[SUBMIT_INFO], NULL, NONE, NULL, &[1], ARRAY_OF_ONE, COMMAND_BUFFER, NONE].concat();
    device.call(QUEUE_SUBMIT, &[QUEUE, &[1], ARRAY_OF_ONE, &batch, NULL])
}

fn read_words(memory: &Mapping, bytes: u32) -> Vec<u32> {
    let mut words = vec![0; bytes as usize / 4];
    memory.read(0, bytemuck::cast_slice_mut(&mut words));
    words
}

/// A Vulkan context of the guest, with the mapped blob into which Venus writes its replies.
struct GuestContext<'a> {
    guest: &'a mut Guest,
    id: u32,
    reply_blob: u32,
    replies: Mapping,
}

impl Context for GuestContext<'_> {
    fn reply_blob(&self) -> u32 {
        self.reply_blob
    }

    fn run(&mut self, stream: &mut [u32]) -> Result<Vec<u32>> {
        self.guest.run([command::submit(self.id, stream).on_ring(CONTEXT_RING, 1)])?;
        Ok(read_words(&self.replies, REPLY_BYTES))
    }
}
