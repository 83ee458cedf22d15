//! The resources that every scene uses. None of their ids looks like any other word of a stream.

use std::ops::Range;

use virtgpud_virgl::fields::{Description, ResourceId};
use virtgpud_virgl::format::*;

/// The width and height of [`PICTURE`].
pub const SIZE: u32 = 64;
/// The length of every buffer but [`STAGING`].
pub const BUFFER_BYTES: u32 = 256;
/// The length of every backing.
pub const BACKING_BYTES: u32 = 64 << 10;

// `enum pipe_texture_target`
pub const PIPE_BUFFER: u32 = 0;
pub const PIPE_TEXTURE_2D: u32 = 2;
pub const PIPE_TEXTURE_3D: u32 = 3;
pub const PIPE_TEXTURE_CUBE: u32 = 4;
pub const PIPE_TEXTURE_1D_ARRAY: u32 = 6;
pub const PIPE_TEXTURE_2D_ARRAY: u32 = 7;

// `VIRGL_BIND_*`
const DEPTH_STENCIL: u32 = 1 << 0;
const RENDER_TARGET: u32 = 1 << 1;
const SAMPLER_VIEW: u32 = 1 << 3;
const VERTEX_BUFFER: u32 = 1 << 4;
const INDEX_BUFFER: u32 = 1 << 5;
const CONSTANT_BUFFER: u32 = 1 << 6;
const COMMAND_ARGS: u32 = 1 << 8;
const STREAM_OUTPUT: u32 = 1 << 11;
const SHADER_BUFFER: u32 = 1 << 14;
const QUERY_BUFFER: u32 = 1 << 15;
const CUSTOM: u32 = 1 << 17;
const STAGING_BUFFER: u32 = 1 << 19;

const FIRST_ID: u32 = 0xfeed_0000;
pub(crate) const IDS: Range<u32> = FIRST_ID..FIRST_ID + RESOURCES.len() as u32;

const fn buffer(bind: u32) -> Description {
    Description { target: PIPE_BUFFER, format: R8_UNORM, bind, width: BUFFER_BYTES, ..flat(0, 1) }
}

const fn flat(format: u32, side: u32) -> Description {
    Description {
        target: PIPE_TEXTURE_2D,
        format,
        bind: RENDER_TARGET | SAMPLER_VIEW,
        width: side,
        height: side,
        depth: 1,
        array_size: 1,
        last_level: 0,
        samples: 0,
        flags: 0,
    }
}

macro_rules! resources {
    ($($name:ident = $description:expr,)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Number { $($name),* }
        $(pub const $name: ResourceId = ResourceId(FIRST_ID + Number::$name as u32);)*
        /// A test creates these, gives each a backing of [`BACKING_BYTES`], and attaches them.
        pub const RESOURCES: &[(ResourceId, Description)] = &[$(($name, $description)),*];
    };
}

resources! {
    PICTURE = flat(B8G8R8X8_UNORM, SIZE),
    THUMBNAIL = flat(B8G8R8X8_UNORM, SIZE / 4),
    TEXTURE = flat(B8G8R8X8_UNORM, 2),
    DEPTH = Description { bind: DEPTH_STENCIL, ..flat(S8_UINT_Z24_UNORM, SIZE) },
    MULTISAMPLED = Description { samples: 4, ..flat(B8G8R8X8_UNORM, SIZE) },
    ARRAY = Description {
        target: PIPE_TEXTURE_2D_ARRAY, array_size: 4, last_level: 2, ..flat(R8G8B8A8_UNORM, 16)
    },
    VOLUME = Description { target: PIPE_TEXTURE_3D, depth: 8, last_level: 1, ..flat(R32_FLOAT, 8) },
    CUBE = Description { target: PIPE_TEXTURE_CUBE, array_size: 6, ..flat(R16G16B16A16_UNORM, 8) },
    LINES = Description {
        target: PIPE_TEXTURE_1D_ARRAY, height: 1, array_size: 3, ..flat(R8_UNORM, 10)
    },
    COMPRESSED = Description { bind: SAMPLER_VIEW, last_level: 4, ..flat(DXT1_RGB, 16) },
    VERTICES = buffer(VERTEX_BUFFER),
    INDICES = buffer(INDEX_BUFFER),
    UNIFORMS = buffer(CONSTANT_BUFFER),
    RECORDING = buffer(STREAM_OUTPUT),
    STORAGE = buffer(SHADER_BUFFER),
    COUNTERS = buffer(SHADER_BUFFER),
    ARGUMENTS = buffer(COMMAND_ARGS),
    COUNTS = buffer(QUERY_BUFFER),
    TEXEL_BUFFER = buffer(SAMPLER_VIEW),
    RESULTS = buffer(CUSTOM),
    STAGING = Description { width: BACKING_BYTES, ..buffer(STAGING_BUFFER) },
}

pub fn description(id: ResourceId) -> Description {
    RESOURCES[(id.0 - FIRST_ID) as usize].1
}
