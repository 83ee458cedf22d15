//! The values that commands are made of. Each lies in a stream just as it does in memory.

use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::limits::{MAX_SO_BUFFERS, MAX_SO_OUTPUTS};
use crate::wire::{Field, Plain};

/// Gives each type the layout that it has in a stream. An enum then parses only from its own values.
macro_rules! plain {
    ($($(#[$meta:meta])* pub $keyword:ident $name:ident $body:tt $(;)?)*) => {
        $(plain!(@item $(#[$meta])* $keyword $name $body); impl Plain for $name {})*
    };
    (@item $(#[$meta:meta])* enum $name:ident $body:tt) => {
        plain!(@derive $(#[$meta])* #[repr(u32)] pub enum $name $body);
    };
    (@item $(#[$meta:meta])* struct $name:ident ($($fields:tt)*)) => {
        plain!(@derive $(#[$meta])* #[derive(Default)] #[repr(C)] pub struct $name($($fields)*););
    };
    (@item $(#[$meta:meta])* struct $name:ident $body:tt) => {
        plain!(@derive $(#[$meta])* #[derive(Default)] #[repr(C)] pub struct $name $body);
    };
    (@derive $item:item) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(TryFromBytes, IntoBytes, Immutable, KnownLayout)]
        $item
    };
}

plain! {
    /// The name of an object within its sub-context. The guest chooses it.
    pub struct Handle(pub u32)

    /// The id of a resource.
    pub struct ResourceId(pub u32)

    /// `enum virgl_shader_stage`
    pub enum Stage { Vertex, Fragment, Geometry, TessCtrl, TessEval, Compute }

    /// `enum pipe_prim_type`
    #[derive(Default)]
    pub enum Primitive {
        #[default]
        Points,
        Lines,
        LineLoop,
        LineStrip,
        Triangles,
        TriangleStrip,
        TriangleFan,
        Quads,
        QuadStrip,
        Polygon,
        LinesAdjacency,
        LineStripAdjacency,
        TrianglesAdjacency,
        TriangleStripAdjacency,
        Patches,
    }

    /// Which way TRANSFER3D copies.
    pub enum Direction { ToHost = 1, FromHost = 2 }

    /// `struct pipe_box`: a part of one mipmap level. A blit mirrors it by a negative width or height.
    pub struct Region {
        pub x: i32,
        pub y: i32,
        /// The first layer or slice.
        pub z: i32,
        pub width: i32,
        pub height: i32,
        pub depth: i32,
    }

    /// The part of a resource that a transfer copies, and how that lies in memory.
    pub struct TransferRegion {
        pub resource: ResourceId,
        pub level: u32,
        pub usage: u32,
        /// Bytes a row, or 0 for the level's own.
        pub stride: u32,
        /// Bytes a layer, or 0 for the level's own.
        pub layer_stride: u32,
        pub region: Region,
    }

    /// The source or the destination of a blit.
    pub struct BlitSide {
        pub resource: ResourceId,
        pub level: u32,
        pub format: u32,
        pub region: Region,
    }

    /// One level of a texture, to draw into.
    pub struct Surface {
        pub resource: ResourceId,
        pub format: u32,
        pub level: u32,
        /// The first layer in the low half, and the last in the upper.
        pub layers: u32,
    }

    /// A resource as a shader samples it.
    pub struct SamplerView {
        pub resource: ResourceId,
        /// The format in the low three bytes, and the target in the highest.
        pub format_and_target: u32,
        /// The layers and levels of a texture, or the first and last element of a buffer.
        pub range: [u32; 2],
        pub swizzle: u32,
    }

    /// A resource as a shader loads and stores it.
    pub struct ImageView {
        pub format: u32,
        pub access: u32,
        /// A texture's layers, as in a [`Surface`], or the offset in a buffer.
        pub layers_or_offset: u32,
        /// A texture's level, in the low byte, or the bytes in a buffer.
        pub level_or_length: u32,
        pub resource: ResourceId,
    }

    /// A part of a buffer, in bytes.
    pub struct BufferRange {
        pub offset: u32,
        pub length: u32,
        pub resource: ResourceId,
    }

    /// Where one attribute of a vertex comes from.
    pub struct VertexElement {
        pub offset: u32,
        pub instance_divisor: u32,
        pub vertex_buffer: u32,
        pub format: u32,
    }

    pub struct VertexBuffer {
        pub stride: u32,
        pub offset: u32,
        pub resource: ResourceId,
    }

    /// How the indices lie in an index buffer.
    pub struct Indices {
        pub index_bytes: u32,
        pub offset: u32,
    }

    /// What every draw says.
    pub struct Draw {
        pub start: u32,
        pub count: u32,
        pub mode: Primitive,
        pub indexed: u32,
        pub instance_count: u32,
        pub index_bias: i32,
        pub start_instance: u32,
        pub primitive_restart: u32,
        pub restart_index: u32,
        pub min_index: u32,
        pub max_index: u32,
        pub count_from_streamout: u32,
    }

    /// What a draw adds for tessellation, or as one of several.
    pub struct DrawPatches {
        pub vertices_per_patch: u32,
        pub draw_id: u32,
    }

    /// What a draw adds if its counts lie in a buffer.
    pub struct DrawIndirect {
        pub buffer: ResourceId,
        pub offset: u32,
        pub stride: u32,
        pub draw_count: u32,
        pub draw_count_offset: u32,
        pub draw_count_buffer: ResourceId,
    }

    /// A resource, as RESOURCE_CREATE_3D describes one too.
    pub struct Description {
        pub target: u32,
        pub format: u32,
        pub bind: u32,
        pub width: u32,
        pub height: u32,
        pub depth: u32,
        pub array_size: u32,
        pub last_level: u32,
        pub samples: u32,
        pub flags: u32,
    }

    /// The picture that a blob of Vulkan's holds.
    pub struct BlobPicture {
        pub format: u32,
        pub bind: u32,
        pub width: u32,
        pub height: u32,
        pub usage: u32,
        pub modifier: [u32; 2],
    }

    /// One output of a shader that goes to a buffer.
    pub struct StreamoutOutput {
        /// From the lowest bit: the register (8 bits), the first component (2), their number (3), the
        /// buffer (3) and the offset in it (16).
        pub packed: u32,
        pub stream: u32,
    }
}

impl Handle {
    /// Unbinds a slot.
    pub const NONE: Self = Self(0);
}

impl ResourceId {
    /// Unbinds a slot.
    pub const NONE: Self = Self(0);
}

impl Stage {
    pub const ALL: [Self; 6] = [
        Self::Vertex,
        Self::Fragment,
        Self::Geometry,
        Self::TessCtrl,
        Self::TessEval,
        Self::Compute,
    ];
}

/// A shader, or one piece of a long one. The pieces of a shader come in order, and may span streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShaderPiece<'a> {
    pub stage: Stage,
    pub place: PiecePlace,
    /// How many tokens the whole text parses to.
    pub tokens: u32,
    /// The bytes that a compute shader's threads share. It is 0 for any other stage.
    pub shared_bytes: u32,
    pub streamout: Streamout<'a>,
    /// TGSI. The whole text ends with a zero byte.
    pub text: &'a [u32],
}

/// Where a [`ShaderPiece`] lies in its shader's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PiecePlace {
    First { total_bytes: u32 },
    Later { offset: u32 },
}

/// The outputs of a shader that go to buffers. Only a first piece has any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Streamout<'a> {
    pub strides: [u32; MAX_SO_BUFFERS],
    pub outputs: &'a [StreamoutOutput],
}

/// `VIRGL_OBJ_SHADER_OFFSET_CONT`
const IS_LATER_PIECE: u32 = 1 << 31;

impl<'a> Field<'a> for ShaderPiece<'a> {
    fn read(body: &mut &'a [u32]) -> Option<Self> {
        let stage = Stage::read(body)?;
        let [place, tokens, count] = Field::read(body)?;
        let place = match place & IS_LATER_PIECE {
            0 => PiecePlace::First { total_bytes: place },
            _ => PiecePlace::Later { offset: place & !IS_LATER_PIECE },
        };
        let mut shared_bytes = 0;
        let mut streamout = Streamout::default();
        if stage == Stage::Compute {
            shared_bytes = count;
        } else if count as usize > MAX_SO_OUTPUTS {
            return None;
        } else if count > 0 {
            streamout.strides = Field::read(body)?;
            let words = count as usize * size_of::<StreamoutOutput>() / size_of::<u32>();
            streamout.outputs = Field::read(&mut body.split_off(..words)?)?;
        }
        Some(Self { stage, place, tokens, shared_bytes, streamout, text: Field::read(body)? })
    }

    fn write(&self, stream: &mut Vec<u32>) {
        let place = match self.place {
            PiecePlace::First { total_bytes } => total_bytes,
            PiecePlace::Later { offset } => offset | IS_LATER_PIECE,
        };
        let Streamout { strides, outputs } = self.streamout;
        let is_compute = self.stage == Stage::Compute;
        let count = if is_compute { self.shared_bytes } else { outputs.len() as u32 };
        self.stage.write(stream);
        [place, self.tokens, count].write(stream);
        if !is_compute && !outputs.is_empty() {
            strides.write(stream);
            outputs.write(stream);
        }
        self.text.write(stream);
    }
}
