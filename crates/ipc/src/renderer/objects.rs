//! The objects that requests to the renderer refer to: timelines, blobs, textures and transfers.

use std::fs::File;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use virtgpud_screen::{Rect, Size};
use virtio_bindings::virtio_gpu;

/// A sequence of fences. Fences pass in order on a timeline, and in any order across timelines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Timeline {
    Global,
    Ring { context: u32, ring: u8 },
}

/// A resource whose memory lies in the host, as the guest describes it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HostBlob {
    /// The context's name for the memory. 0 asks for new, plain memory.
    pub id: u64,
    pub size: u64,
    /// `VIRTIO_GPU_BLOB_FLAG_*`.
    pub flags: u32,
}

impl HostBlob {
    /// The flag by which the guest says that it will map the blob.
    pub const MAPPABLE: u32 = virtio_gpu::VIRTIO_GPU_BLOB_FLAG_USE_MAPPABLE;
}

/// What a blob is to the context that imports it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum BlobContents {
    /// An OpenGL buffer, as a stream has described it.
    Buffer(Texture),
    /// The Vulkan memory with this [`HostBlob::id`], which moves into the blob's slice.
    VulkanMemory(u64),
}

/// The part of a file that holds a host blob, for another process to map.
#[derive(Clone, Serialize, Deserialize)]
pub struct SharedMemory {
    #[serde(with = "virtgpud_base::descriptor::shared_file")]
    pub file: Arc<File>,
    pub offset: u64,
    pub length: u64,
    /// How the guest must cache it, as `VIRTIO_GPU_MAP_CACHE_*`.
    pub caching: u32,
}

impl SharedMemory {
    /// The caching of ordinary memory.
    pub const CACHED: u32 = virtio_gpu::VIRTIO_GPU_MAP_CACHE_CACHED;
}

/// The memory of a blob that a Vulkan context has exported.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExportedBlob {
    pub memory: SharedMemory,
    /// Only a dma-buf can become a texture of OpenGL.
    pub is_dmabuf: bool,
}

/// How a picture of four bytes a pixel lies in a dma-buf or a host blob.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BufferLayout {
    pub size: Size,
    /// Bytes from one row to the next.
    pub stride: u32,
    /// Bytes before the first pixel.
    pub offset: u32,
    /// The pixel format, as `DRM_FORMAT_*`.
    pub fourcc: u32,
    /// The tiling, as `DRM_FORMAT_MOD_*`.
    pub modifier: u64,
}

/// A 3D resource as the guest describes it, in Gallium's terms.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Texture {
    /// An `enum pipe_texture_target`: a buffer, a 2D texture, a cube and so on.
    pub target: u32,
    /// An `enum virgl_formats`.
    pub format: u32,
    /// What it will be used for, as `VIRGL_BIND_*`.
    pub bind: u32,
    pub size: Size,
    pub depth: u32,
    pub array_size: u32,
    /// The number of its smallest mipmap level.
    pub last_level: u32,
    pub samples: u32,
    /// `VIRTIO_GPU_RESOURCE_FLAG_*`.
    pub flags: u32,
}

impl Texture {
    /// The target of a buffer.
    pub const PIPE_BUFFER: u32 = 0;

    /// A buffer of `length` bytes.
    pub fn buffer(format: u32, bind: u32, length: u32) -> Self {
        Self {
            target: Self::PIPE_BUFFER,
            format,
            bind,
            size: Size::new(length, 1),
            depth: 1,
            array_size: 1,
            last_level: 0,
            samples: 0,
            flags: 0,
        }
    }
}

/// A box of one mipmap level, and where its bytes lie in the backing.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Transfer {
    pub rect: Rect,
    /// The first layer or slice.
    pub z: u32,
    pub depth: u32,
    pub level: u32,
    /// Where in the backing the box's first byte is.
    pub offset: u64,
    /// Bytes a row, or 0 for the level's own.
    pub stride: u32,
    /// Bytes a layer, or 0 for the level's own.
    pub layer_stride: u32,
}

impl Transfer {
    /// A transfer of a rectangle of a texture that has one layer and one level.
    pub fn flat(rect: Rect, offset: u64, stride: u32) -> Self {
        Self { rect, z: 0, depth: 1, level: 0, offset, stride, layer_stride: 0 }
    }
}

/// Which way a transfer copies between the guest's backing and the host's resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    ToHost,
    FromHost,
}

/// A command stream or pixels. It travels as plain bytes, where a list would be coded word by word.
pub struct Words(pub Vec<u32>);

impl Serialize for Words {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_bytes(bytemuck::cast_slice(&self.0))
    }
}

impl<'a> Deserialize<'a> for Words {
    fn deserialize<D: Deserializer<'a>>(input: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(input).map(|bytes| Self(bytemuck::pod_collect_to_vec(bytes)))
    }
}
