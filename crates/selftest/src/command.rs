//! virtio-gpu's commands, as a guest's driver words them.

use virtgpud_screen::Size;
use virtio_bindings::virtio_gpu::*;

pub const BGRX: u32 = virtio_gpu_formats_VIRTIO_GPU_FORMAT_B8G8R8X8_UNORM;

/// The header has the type, the flags, the fence in two words, the context and the ring.
pub struct Command(pub Vec<u32>);

impl Command {
    fn new(kind: u32, context: u32, body: &[&[u32]]) -> Self {
        Self([&[kind, 0, 0, 0, context, 0], &body.concat()[..]].concat())
    }

    /// Its reply comes once its work is done.
    pub fn fenced(mut self, fence: u32) -> Self {
        (self.0[1], self.0[2]) = (VIRTIO_GPU_FLAG_FENCE, fence);
        self
    }

    /// The same on a timeline of its Vulkan context.
    pub fn fenced_on(self, ring: u32, fence: u32) -> Self {
        let mut command = self.fenced(fence);
        command.0[1] |= VIRTIO_GPU_FLAG_INFO_RING_IDX;
        command.0[5] = ring;
        command
    }
}

pub fn create_2d(resource: u32, Size { width, height }: Size) -> Command {
    let kind = virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_RESOURCE_CREATE_2D;
    Command::new(kind, 0, &[&[resource, BGRX, width, height]])
}

/// `kind` is the target, the format and the bindings, in Gallium's terms.
pub fn create_3d(resource: u32, kind: [u32; 3], Size { width, height }: Size) -> Command {
    let one_level = [width, height, 1, 1, 0, 0, 0, 0];
    let command = virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_RESOURCE_CREATE_3D;
    Command::new(command, 0, &[&[resource], &kind, &one_level])
}

/// Exports memory of a Vulkan context, to be mapped. The id 0 asks for new, plain memory.
pub fn create_blob(context: u32, resource: u32, id: u32, bytes: u32) -> Command {
    let kind = virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_RESOURCE_CREATE_BLOB;
    let what = [resource, VIRTIO_GPU_BLOB_MEM_HOST3D, VIRTIO_GPU_BLOB_FLAG_USE_MAPPABLE, 0];
    Command::new(kind, context, &[&what, &[id, 0, bytes, 0]])
}

pub fn map_blob(resource: u32, offset: u32) -> Command {
    let kind = virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_RESOURCE_MAP_BLOB;
    Command::new(kind, 0, &[&[resource, 0, offset, 0]])
}

pub fn attach_backing(resource: u32, address: u32, size: Size) -> Command {
    let kind = virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_RESOURCE_ATTACH_BACKING;
    Command::new(kind, 0, &[&[resource, 1, address, 0, size.area() as u32 * 4, 0]])
}

pub fn upload_2d(resource: u32, Size { width, height }: Size) -> Command {
    let kind = virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_TRANSFER_TO_HOST_2D;
    Command::new(kind, 0, &[&[0, 0, width, height, 0, 0, resource, 0]])
}

pub fn upload_3d(context: u32, resource: u32, size: Size) -> Command {
    transfer_3d(virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_TRANSFER_TO_HOST_3D, context, resource, size)
}

pub fn download_3d(context: u32, resource: u32, size: Size) -> Command {
    transfer_3d(virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_TRANSFER_FROM_HOST_3D, context, resource, size)
}

fn transfer_3d(kind: u32, context: u32, resource: u32, Size { width, height }: Size) -> Command {
    Command::new(kind, context, &[&[0, 0, 0, width, height, 1], &[0, 0, resource, 0, 0, 0]])
}

/// Puts a resource on head 0.
pub fn flip(resource: u32, size: Size) -> [Command; 2] {
    let kind = virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_SET_SCANOUT;
    [Command::new(kind, 0, &[&[0, 0, size.width, size.height, 0, resource]]), flush(resource, size)]
}

pub fn flip_blob(resource: u32, size @ Size { width, height }: Size) -> [Command; 2] {
    let kind = virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_SET_SCANOUT_BLOB;
    let (place, picture) = ([0, 0, width, height, 0, resource], [width, height, BGRX, 0]);
    let (strides, offsets) = ([width * 4, 0, 0, 0], [0; 4]);
    [Command::new(kind, 0, &[&place, &picture, &strides, &offsets]), flush(resource, size)]
}

fn flush(resource: u32, Size { width, height }: Size) -> Command {
    let kind = virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_RESOURCE_FLUSH;
    Command::new(kind, 0, &[&[0, 0, width, height, resource, 0]])
}

/// The capset 0 is OpenGL.
pub fn create_context(context: u32, capset: u32) -> Command {
    let (kind, no_name) = (virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_CTX_CREATE, [0; 16]);
    Command::new(kind, context, &[&[0, capset], &no_name])
}

pub fn attach_resource(context: u32, resource: u32) -> Command {
    let kind = virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_CTX_ATTACH_RESOURCE;
    Command::new(kind, context, &[&[resource, 0]])
}

pub fn submit(context: u32, stream: &[u32]) -> Command {
    let kind = virtio_gpu_ctrl_type_VIRTIO_GPU_CMD_SUBMIT_3D;
    Command::new(kind, context, &[&[size_of_val(stream) as u32, 0], stream])
}
