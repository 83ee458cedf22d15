//! The requests of a virtio-gpu driver, and the device's replies.
//!
//! A builder checks nothing, so that a test can make any request, however wrong.

use crate::error::{Error, Result};
use crate::virgl::{self, object_packet, packet};
use crate::virtio_gpu::*;
use crate::words::{join, wide, words_of};

// Short names for the types of reply, which tests compare with all the time.
pub const OK: u32 = RESP_OK_NODATA;
pub const UNSPECIFIED: u32 = RESP_ERR_UNSPEC;
pub const OUT_OF_MEMORY: u32 = RESP_ERR_OUT_OF_MEMORY;
pub const BAD_SCANOUT: u32 = RESP_ERR_INVALID_SCANOUT_ID;
pub const BAD_RESOURCE: u32 = RESP_ERR_INVALID_RESOURCE_ID;
pub const BAD_CONTEXT: u32 = RESP_ERR_INVALID_CONTEXT_ID;
pub const BAD_PARAMETER: u32 = RESP_ERR_INVALID_PARAMETER;

/// The format whose pixels are the words `0xRRGGBB`.
pub const BGRX: u32 = FORMAT_B8G8R8X8_UNORM;
/// The capset that says all that OpenGL can do.
pub const CAPSET_VIRGL2: u32 = 2;
/// The flag of a blob that other contexts may attach.
pub const SHAREABLE: u32 = 2;
/// Every 2D format: its number, and the order of a pixel's bytes in memory.
pub const FORMATS: [(u32, &str); 8] = [
    (1, "BGRA"),
    (2, "BGRX"),
    (3, "ARGB"),
    (4, "XRGB"),
    (67, "RGBA"),
    (68, "XBGR"),
    (121, "ABGR"),
    (134, "RGBX"),
];
/// Enough room for the reply to any command.
pub const REPLY_ROOM: u32 = 4096;

// The places of the fields in `virtio_gpu_ctrl_hdr`, in words.
const FLAGS: usize = 1;
const FENCE_ID: usize = 2;
const CTX_ID: usize = 4;
const RING_IDX: usize = 5;
const HEADER_WORDS: usize = 6;

const PADDING: u32 = 0;

/// A rectangle: x, y, width and height.
pub type Rect = [u32; 4];

/// A request as its words: the header, and then the body.
#[derive(Clone, Debug)]
pub struct Command(pub Vec<u32>);

impl Command {
    /// A request of the type `kind`, whose body is the parts of `body`, joined.
    pub fn new(kind: u32, body: &[&[u32]]) -> Self {
        let header: [u32; HEADER_WORDS] = [kind, 0, 0, 0, 0, 0];
        Self([&header[..], &body.concat()].concat())
    }

    /// Adds a fence, so that the reply comes only once the command's work is done.
    pub fn fenced(mut self, fence: u64) -> Self {
        self.0[FLAGS] = FLAG_FENCE;
        self.0[FENCE_ID..][..2].copy_from_slice(&wide(fence));
        self
    }

    /// Adds a fence on one of the timelines of the command's context.
    pub fn on_ring(mut self, ring: u32, fence: u64) -> Self {
        self = self.fenced(fence);
        self.0[FLAGS] |= FLAG_INFO_RING_IDX;
        self.0[RING_IDX] = ring;
        self
    }

    /// Addresses the command to a 3D context.
    pub fn in_context(mut self, context: u32) -> Self {
        self.0[CTX_ID] = context;
        self
    }

    /// Overwrites the header's flags, and leaves its other fields as they are.
    pub fn with_flags(mut self, flags: u32) -> Self {
        self.0[FLAGS] = flags;
        self
    }

    /// Overwrites one word of the body.
    pub fn with(mut self, index: usize, word: u32) -> Self {
        self.0[HEADER_WORDS + index] = word;
        self
    }
}

/// The device's answer to a [`Command`].
#[derive(Debug)]
pub struct Reply {
    /// The type of the reply: one of `VIRTIO_GPU_RESP_*`.
    pub code: u32,
    pub fence: Option<u64>,
    pub body: Vec<u8>,
}

impl Reply {
    /// Splits what the device has written into its header and its body.
    pub fn parse(mut bytes: Vec<u8>) -> Result<Self> {
        if bytes.len() < HEADER_WORDS * 4 {
            return Err(Error::Protocol(format!("a reply has only {} bytes", bytes.len())));
        }
        let body = bytes.split_off(HEADER_WORDS * 4);
        let header = words_of(&bytes);
        let is_fenced = header[FLAGS] & FLAG_FENCE != 0;
        let fence = is_fenced.then(|| join(header[FENCE_ID], header[FENCE_ID + 1]));
        Ok(Self { code: header[0], fence, body })
    }

    /// Whether the device has refused the command.
    pub fn is_error(&self) -> bool {
        self.code >= RESP_ERR_UNSPEC
    }
}

/// Asks for the size of every head.
pub fn display_info() -> Command {
    Command::new(CMD_GET_DISPLAY_INFO, &[])
}

/// Asks for the EDID of a head.
pub fn edid(head: u32) -> Command {
    Command::new(CMD_GET_EDID, &[&[head, PADDING]])
}

/// Asks for the id, version and size of the capset at `index`.
pub fn capset_info(index: u32) -> Command {
    Command::new(CMD_GET_CAPSET_INFO, &[&[index, PADDING]])
}

/// Asks for the contents of a capset.
pub fn capset(id: u32, version: u32) -> Command {
    Command::new(CMD_GET_CAPSET, &[&[id, version]])
}

/// Creates a 2D resource, which has no backing yet.
pub fn create_2d(resource: u32, format: u32, width: u32, height: u32) -> Command {
    Command::new(CMD_RESOURCE_CREATE_2D, &[&[resource, format, width, height]])
}

/// Destroys a resource.
pub fn unref(resource: u32) -> Command {
    Command::new(CMD_RESOURCE_UNREF, &[&[resource, PADDING]])
}

/// Shows `rect` of a resource on a head. Resource 0 turns the head off.
pub fn set_scanout(head: u32, resource: u32, rect: Rect) -> Command {
    Command::new(CMD_SET_SCANOUT, &[&rect, &[head, resource]])
}

/// Tells the heads that show a resource that `rect` of it has changed.
pub fn flush(resource: u32, rect: Rect) -> Command {
    Command::new(CMD_RESOURCE_FLUSH, &[&rect, &[resource, PADDING]])
}

/// Copies `rect` into a 2D resource from its backing, in which the rectangle starts at `offset`.
pub fn transfer_2d(resource: u32, rect: Rect, offset: u64) -> Command {
    Command::new(CMD_TRANSFER_TO_HOST_2D, &[&rect, &wide(offset), &[resource, PADDING]])
}

/// Gives a resource its backing. Each entry is an address in guest memory, and a length.
pub fn attach_backing(resource: u32, entries: &[(u64, u32)]) -> Command {
    let fields = [resource, entries.len() as u32];
    Command::new(CMD_RESOURCE_ATTACH_BACKING, &[&fields, &memory_entries(entries)])
}

/// Takes a resource's backing away.
pub fn detach_backing(resource: u32) -> Command {
    Command::new(CMD_RESOURCE_DETACH_BACKING, &[&[resource, PADDING]])
}

/// An array of `virtio_gpu_mem_entry`.
fn memory_entries(entries: &[(u64, u32)]) -> Vec<u32> {
    entries
        .iter()
        .flat_map(|&(address, length)| [wide(address), [length, PADDING]])
        .flatten()
        .collect()
}

/// Creates a blob that lies in guest memory, with entries like those of [`attach_backing`].
pub fn guest_blob(resource: u32, size: u64, entries: &[(u64, u32)]) -> Command {
    let fields = [resource, BLOB_MEM_GUEST, BLOB_FLAG_USE_SHAREABLE, entries.len() as u32];
    let blob_id = wide(0);
    Command::new(
        CMD_RESOURCE_CREATE_BLOB,
        &[&fields, &blob_id, &wide(size), &memory_entries(entries)],
    )
}

/// Creates a mappable blob of new, plain memory in a Vulkan context.
pub fn host_blob(context: u32, resource: u32, size: u64) -> Command {
    named_host_blob(context, resource, 0, size)
}

/// Creates a mappable blob of what its context knows as `blob_id`: Vulkan's memory, or an OpenGL buffer.
pub fn named_host_blob(context: u32, resource: u32, blob_id: u64, size: u64) -> Command {
    let entry_count = 0;
    let fields = [resource, BLOB_MEM_HOST3D, BLOB_FLAG_USE_MAPPABLE, entry_count];
    Command::new(CMD_RESOURCE_CREATE_BLOB, &[&fields, &wide(blob_id), &wide(size)])
        .in_context(context)
}

/// Shows on head 0 a whole BGRX picture that lies in a blob.
pub fn scanout_blob(resource: u32, width: u32, height: u32, stride: u32, offset: u32) -> Command {
    let rect = [0, 0, width, height];
    let head = 0;
    let fields = [head, resource, width, height, BGRX, PADDING];
    Command::new(CMD_SET_SCANOUT_BLOB, &[&rect, &fields, &[stride, 0, 0, 0], &[offset, 0, 0, 0]])
}

/// Has the VMM map a blob at `offset` in the host-visible memory.
pub fn map_blob(resource: u32, offset: u64) -> Command {
    Command::new(CMD_RESOURCE_MAP_BLOB, &[&[resource, PADDING], &wide(offset)])
}

/// Has the VMM unmap a blob.
pub fn unmap_blob(resource: u32) -> Command {
    Command::new(CMD_RESOURCE_UNMAP_BLOB, &[&[resource, PADDING]])
}

/// Creates an OpenGL context.
pub fn create_context(context: u32) -> Command {
    let default_capset = 0;
    create_context_for(context, default_capset)
}

/// Creates a Vulkan context.
pub fn create_vulkan_context(context: u32) -> Command {
    create_context_for(context, CAPSET_VENUS)
}

fn create_context_for(context: u32, capset: u32) -> Command {
    const NAME: [u8; 4] = *b"test";
    let mut debug_name = [0; 16];
    debug_name[0] = u32::from_le_bytes(NAME);
    Command::new(CMD_CTX_CREATE, &[&[NAME.len() as u32, capset], &debug_name]).in_context(context)
}

/// Destroys a context.
pub fn destroy_context(context: u32) -> Command {
    Command::new(CMD_CTX_DESTROY, &[]).in_context(context)
}

/// Lets a context use a resource.
pub fn attach_resource(context: u32, resource: u32) -> Command {
    Command::new(CMD_CTX_ATTACH_RESOURCE, &[&[resource, PADDING]]).in_context(context)
}

/// Takes a resource away from a context.
pub fn detach_resource(context: u32, resource: u32) -> Command {
    Command::new(CMD_CTX_DETACH_RESOURCE, &[&[resource, PADDING]]).in_context(context)
}

/// Creates a BGRX texture that can be drawn into and sampled.
pub fn create_3d(resource: u32, width: u32, height: u32) -> Command {
    let bind = virgl::BIND_RENDER_TARGET | virgl::BIND_SAMPLER_VIEW;
    create_resource_3d(resource, [virgl::PIPE_TEXTURE_2D, BGRX, bind], width, height)
}

/// Creates a buffer for vertices.
pub fn create_vertex_buffer(resource: u32, bytes: u32) -> Command {
    let kind = [virgl::PIPE_BUFFER, virgl::FORMAT_R8_UNORM, virgl::BIND_VERTEX_BUFFER];
    create_resource_3d(resource, kind, bytes, 1)
}

/// Creates a resource of one layer and one level.
fn create_resource_3d(
    resource: u32,
    [target, format, bind]: [u32; 3],
    width: u32,
    height: u32,
) -> Command {
    let [depth, array_size] = [1; 2];
    let [last_level, nr_samples, flags] = [0; 3];
    let extent = [width, height, depth, array_size, last_level, nr_samples];
    Command::new(
        CMD_RESOURCE_CREATE_3D,
        &[&[resource, target, format, bind], &extent, &[flags, PADDING]],
    )
}

/// Copies a rectangle between a 3D resource and its backing, in which the rectangle starts at `offset`.
pub fn transfer_3d(
    to_host: bool,
    context: u32,
    resource: u32,
    [x, y, width, height]: Rect,
    offset: u64,
) -> Command {
    let kind = if to_host { CMD_TRANSFER_TO_HOST_3D } else { CMD_TRANSFER_FROM_HOST_3D };
    let region = [x, y, 0, width, height, 1];
    let [level, stride, layer_stride] = [0; 3];
    Command::new(kind, &[&region, &wide(offset), &[resource, level, stride, layer_stride]])
        .in_context(context)
}

/// Has a context run a command stream: virgl's for OpenGL, or Venus's for Vulkan.
pub fn submit(context: u32, stream: &[u32]) -> Command {
    Command::new(CMD_SUBMIT_3D, &[&[size_of_val(stream) as u32, PADDING], stream])
        .in_context(context)
}

/// Has an OpenGL context clear a resource to `0xRRGGBB`.
pub fn clear(context: u32, resource: u32, colour: u32) -> Command {
    let surface = 1000 + resource;
    let stream = [
        object_packet(
            virgl::CCMD_CREATE_OBJECT,
            virgl::OBJECT_SURFACE,
            &[&[surface, resource, BGRX, 0, 0]],
        ),
        virgl::set_framebuffer(&[surface]),
        virgl::clear(colour),
        virgl::set_framebuffer(&[]),
        object_packet(virgl::CCMD_DESTROY_OBJECT, virgl::OBJECT_SURFACE, &[&[surface]]),
    ];
    submit(context, &stream.concat())
}

/// Has an OpenGL context copy a whole resource.
pub fn copy(context: u32, from: u32, to: u32, width: u32, height: u32) -> Command {
    let level = 0;
    let origin = [0; 3];
    let body = [&[to, level][..], &origin, &[from, level], &origin, &[width, height, 1]];
    submit(context, &packet(virgl::CCMD_RESOURCE_COPY_REGION, &body))
}

/// Gives the cursor a shape, a hotspot and a position. Resource 0 hides it.
pub fn update_cursor(head: u32, x: i32, y: i32, resource: u32, hot_x: u32, hot_y: u32) -> Command {
    let position = [head, x as u32, y as u32, PADDING];
    Command::new(CMD_UPDATE_CURSOR, &[&position, &[resource, hot_x, hot_y, PADDING]])
}

/// Moves the cursor, and leaves its shape as it is.
pub fn move_cursor(head: u32, x: i32, y: i32) -> Command {
    let position = [head, x as u32, y as u32, PADDING];
    Command::new(CMD_MOVE_CURSOR, &[&position, &[0; 4]])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::words::bytes_of;

    #[test]
    fn a_reply_has_the_fence_of_its_header_and_must_be_whole() {
        let fence = 1 << 32 | 7;
        let bytes = bytes_of(&Command::new(BAD_CONTEXT, &[&[5]]).on_ring(3, fence).0);
        let reply = Reply::parse(bytes.clone()).unwrap();
        assert!(reply.is_error());
        assert_eq!((reply.fence, reply.body), (Some(fence), vec![5, 0, 0, 0]));
        assert!(matches!(Reply::parse(bytes[..23].into()), Err(Error::Protocol(_))));
    }
}
