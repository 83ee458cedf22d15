//! OpenGL buffers that stay mapped in the guest while the GPU uses them, as ARB_buffer_storage has it.

use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use virtgpud_screen::Size;
use virtgpud_test_vmm::command;
use virtgpud_test_vmm::virgl::{copy_buffer, describe_blob_buffer};

use crate::guest::{BlobFile, Guest};
use crate::picture::pattern;

/// The size of the picture that the buffers hold.
const SIZE: Size = Size::new(128, 128);
const BYTES: u32 = SIZE.width * SIZE.height * 4;

/// Writes to one mapped buffer, has OpenGL copy that into another, and checks the other's mapping.
pub fn copy(guest: &mut Guest) -> Result<()> {
    let [context, source, target] = [(); 3].map(|()| guest.new_id());
    guest.run([command::create_context(context)])?;
    let source_memory = create_buffer(guest, context, source)?;
    let target_memory = create_buffer(guest, context, target)?.map()?;

    let written = pattern(SIZE).pixels;
    source_memory.file.write_all_at(bytemuck::cast_slice(&written), source_memory.offset)?;
    guest.run([command::submit(context, &copy_buffer(source, target, BYTES)).fenced(1)])?;
    let mut found = vec![0u32; written.len()];
    target_memory.read(0, bytemuck::cast_slice_mut(&mut found));
    ensure!(found == written, "the guest's mapping does not show what OpenGL has copied");
    Ok(())
}

/// Creates and maps a buffer as Linux does. The resource's id serves as the blob's too.
fn create_buffer(guest: &mut Guest, context: u32, resource: u32) -> Result<BlobFile> {
    guest.run([
        command::submit(context, &describe_blob_buffer(resource, BYTES)),
        command::named_host_blob(context, resource, resource.into(), BYTES.into()),
    ])?;
    let memory = guest.map(resource, BYTES)?;
    guest.run([command::attach_resource(context, resource)])?;
    Ok(memory)
}
