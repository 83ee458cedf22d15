//! virgl's command stream, which an OpenGL context takes in `VIRTIO_GPU_CMD_SUBMIT_3D`.
//!
//! The names are those of virglrenderer's headers, less their `VIRGL_` prefix.

pub const CCMD_CREATE_OBJECT: u32 = 1;
pub const CCMD_BIND_OBJECT: u32 = 2;
pub const CCMD_DESTROY_OBJECT: u32 = 3;
pub const CCMD_SET_VIEWPORT_STATE: u32 = 4;
pub const CCMD_SET_FRAMEBUFFER_STATE: u32 = 5;
pub const CCMD_SET_VERTEX_BUFFERS: u32 = 6;
pub const CCMD_CLEAR: u32 = 7;
pub const CCMD_DRAW_VBO: u32 = 8;
pub const CCMD_RESOURCE_INLINE_WRITE: u32 = 9;
pub const CCMD_SET_SAMPLER_VIEWS: u32 = 10;
pub const CCMD_SET_CONSTANT_BUFFER: u32 = 12;
pub const CCMD_RESOURCE_COPY_REGION: u32 = 17;
pub const CCMD_BIND_SAMPLER_STATES: u32 = 18;
pub const CCMD_BIND_SHADER: u32 = 31;
pub const CCMD_PIPE_RESOURCE_CREATE: u32 = 48;

pub const OBJECT_BLEND: u32 = 1;
pub const OBJECT_RASTERIZER: u32 = 2;
pub const OBJECT_DSA: u32 = 3;
pub const OBJECT_SHADER: u32 = 4;
pub const OBJECT_VERTEX_ELEMENTS: u32 = 5;
pub const OBJECT_SAMPLER_VIEW: u32 = 6;
pub const OBJECT_SAMPLER_STATE: u32 = 7;
pub const OBJECT_SURFACE: u32 = 8;

pub const BIND_RENDER_TARGET: u32 = 1 << 1;
pub const BIND_SAMPLER_VIEW: u32 = 1 << 3;
pub const BIND_VERTEX_BUFFER: u32 = 1 << 4;

const RESOURCE_FLAG_MAP_PERSISTENT: u32 = 1 << 1;
const RESOURCE_FLAG_MAP_COHERENT: u32 = 1 << 2;

pub const FORMAT_R32G32_FLOAT: u32 = 29;
pub const FORMAT_R8_UNORM: u32 = 64;

pub const PIPE_BUFFER: u32 = 0;
pub const PIPE_TEXTURE_2D: u32 = 2;
const PIPE_CLEAR_COLOR0: u32 = 1 << 2;

/// One command of a stream. Its body is the parts of `body`, joined.
pub fn packet(command: u32, body: &[&[u32]]) -> Vec<u32> {
    object_packet(command, 0, body)
}

/// A command that creates, binds or destroys an object of the type `object`.
pub fn object_packet(command: u32, object: u32, body: &[&[u32]]) -> Vec<u32> {
    let body = body.concat();
    let header = command | object << 8 | (body.len() as u32) << 16;
    [vec![header], body].concat()
}

/// Clears the framebuffer's first colour buffer to `0xRRGGBB`.
pub fn clear(colour: u32) -> Vec<u32> {
    let [_, red, green, blue] = colour.to_be_bytes();
    let rgba = [red, green, blue, u8::MAX].map(|channel| (f32::from(channel) / 255.0).to_bits());
    let depth_and_stencil = [0; 3];
    packet(CCMD_CLEAR, &[&[PIPE_CLEAR_COLOR0], &rgba, &depth_and_stencil])
}

/// Makes `surfaces` the framebuffer's colour buffers, with no depth buffer.
pub fn set_framebuffer(surfaces: &[u32]) -> Vec<u32> {
    packet(CCMD_SET_FRAMEBUFFER_STATE, &[&[surfaces.len() as u32, 0], surfaces])
}

/// Says that the host blob `blob_id`, which is created next, is a vertex buffer that stays mapped.
pub fn describe_blob_buffer(blob_id: u32, bytes: u32) -> Vec<u32> {
    let kind = [PIPE_BUFFER, FORMAT_R8_UNORM, BIND_VERTEX_BUFFER];
    let [height, depth, array_size] = [1; 3];
    let [last_level, samples] = [0; 2];
    let shape = [bytes, height, depth, array_size, last_level, samples];
    let flags = RESOURCE_FLAG_MAP_PERSISTENT | RESOURCE_FLAG_MAP_COHERENT;
    packet(CCMD_PIPE_RESOURCE_CREATE, &[&kind, &shape, &[flags, blob_id]])
}

/// Copies the first `bytes` of the buffer `source` to the buffer `target`.
pub fn copy_buffer(source: u32, target: u32, bytes: u32) -> Vec<u32> {
    let level_and_corner = [0; 4];
    let size = [bytes, 1, 1];
    packet(
        CCMD_RESOURCE_COPY_REGION,
        &[&[target], &level_and_corner, &[source], &level_and_corner, &size],
    )
}
