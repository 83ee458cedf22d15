//! A valid stream that draws a textured triangle and uses every common kind of object on the way.

use std::ops::Range;

use super::encode::*;
use super::random::Random;
use crate::vmm::command::{BGRX, Command, create_3d};

/// The width and height of the picture.
pub const SIZE: u32 = 64;
pub const BACKGROUND: u32 = 0x203040;
/// The texture is two by two.
pub const TEXELS: [u32; 4] = [0xff0000, 0x00ff00, 0x0000ff, 0xffff00];
const BUFFER_BYTES: u32 = 256;
/// The binding of a buffer for constants.
pub const UNIFORM_BUFFER: u32 = 1 << 6;

// No other word of a scene looks like these resources and handles, so they can be found in it.
pub const RESOURCES: Range<u32> = PICTURE..RESULTS + 1;
const PICTURE: u32 = 0xfeed_0000;
const THUMBNAIL: u32 = PICTURE + 1;
const TEXTURE: u32 = PICTURE + 2;
const DEPTH: u32 = PICTURE + 3;
const VERTICES: u32 = PICTURE + 4;
const INDICES: u32 = PICTURE + 5;
const UNIFORMS: u32 = PICTURE + 6;
const RECORDING: u32 = PICTURE + 7;
const RESULTS: u32 = PICTURE + 8;

pub const HANDLES: Range<u32> = COLOUR_SURFACE..STREAMOUT + 1;
const COLOUR_SURFACE: u32 = 0xface_0000;
const DEPTH_SURFACE: u32 = COLOUR_SURFACE + 1;
const BLEND: u32 = COLOUR_SURFACE + 2;
const RASTERIZER: u32 = COLOUR_SURFACE + 3;
const DEPTH_TEST: u32 = COLOUR_SURFACE + 4;
const ELEMENTS: u32 = COLOUR_SURFACE + 5;
const VIEW: u32 = COLOUR_SURFACE + 6;
const SAMPLER: u32 = COLOUR_SURFACE + 7;
const VERTEX_SHADER: u32 = COLOUR_SURFACE + 8;
const FRAGMENT_SHADER: u32 = COLOUR_SURFACE + 9;
const QUERY: u32 = COLOUR_SURFACE + 10;
const STREAMOUT: u32 = COLOUR_SURFACE + 11;

const VERTEX_TEXT: &str = "VERT
DCL IN[0]
DCL IN[1]
DCL OUT[0], POSITION
DCL OUT[1], GENERIC[0]
DCL CONST[0]
MUL OUT[0], IN[0], CONST[0]
MOV OUT[1], IN[1]
END
";

/// What the fragment shader does to the texel in `TEMP[0]`. There are few, so that most streams
/// find their machine code in Mesa's cache.
const EFFECTS: [&str; 3] = [
    "MUL OUT[0], TEMP[0], CONST[1][0]",
    "LRP OUT[0], IN[0].xxxx, TEMP[0].zyxw, CONST[1][0]",
    "IF TEMP[0].xxxx\nMOV TEMP[0].zw, CONST[1][0]\nENDIF\nMOV OUT[0], TEMP[0]",
];

fn fragment_text(effect: &str) -> String {
    format!(
        "FRAG
DCL IN[0], GENERIC[0], PERSPECTIVE
DCL OUT[0], COLOR
DCL SAMP[0]
DCL SVIEW[0], 2D, FLOAT
DCL CONST[1][0]
DCL TEMP[0]
TEX TEMP[0], IN[0], SAMP[0], 2D
{effect}
END
"
    )
}

/// The id that one of [`RESOURCES`] has on the device. Any other word stays as it is.
pub fn relocate(word: u32, first_resource: u32) -> u32 {
    if RESOURCES.contains(&word) { first_resource + (word - RESOURCES.start) } else { word }
}

pub fn create_buffer(id: u32, binding: u32) -> Command {
    const BYTES: u32 = 64;
    create_3d(id, BUFFER_BYTES, 1).with(1, 0).with(2, BYTES).with(3, binding)
}

pub fn create_resources(first_resource: u32) -> Vec<Command> {
    // What each resource can be bound as.
    const DEPTH_BUFFER: u32 = 1;
    const VERTEX_BUFFER: u32 = 1 << 4;
    const INDEX_BUFFER: u32 = 1 << 5;
    const STREAMOUT_BUFFER: u32 = 1 << 11;
    const PLAIN_MEMORY: u32 = 1 << 17;
    let texture = |id, size| create_3d(relocate(id, first_resource), size, size);
    let buffer = |id, binding| create_buffer(relocate(id, first_resource), binding);
    vec![
        texture(PICTURE, SIZE),
        texture(THUMBNAIL, SIZE / 4),
        texture(TEXTURE, 2),
        texture(DEPTH, SIZE).with(2, DEPTH_STENCIL).with(3, DEPTH_BUFFER),
        buffer(VERTICES, VERTEX_BUFFER),
        buffer(INDICES, INDEX_BUFFER),
        buffer(UNIFORMS, UNIFORM_BUFFER),
        buffer(RECORDING, STREAMOUT_BUFFER),
        buffer(RESULTS, PLAIN_MEMORY),
    ]
}

pub struct Scene {
    draw: Draw,
    scale: f32,
    effect: &'static str,
    filter: Filter,
    query: Query,
    mixes: bool,
    scissors: bool,
    tests_depth: bool,
    records_vertices: bool,
    has_thumbnail: bool,
    has_sub_context: bool,
    destroys_objects: bool,
}

impl Scene {
    /// The triangle fills the picture's top left half with unchanged texels, and the bottom right
    /// corner gets a thumbnail of that.
    pub const PLAIN: Self = Self {
        draw: Draw { is_indexed: true, ..Draw::TRIANGLE },
        scale: 1.0,
        effect: EFFECTS[0],
        filter: Filter::Nearest,
        query: Query::SamplesPassed,
        mixes: false,
        scissors: false,
        tests_depth: true,
        records_vertices: true,
        has_thumbnail: true,
        has_sub_context: true,
        destroys_objects: true,
    };

    pub fn varied(random: &mut Random) -> Self {
        use Primitive::*;
        use Query::*;
        Self {
            draw: Draw {
                primitive: random.pick(&[Triangles, TriangleStrip, TriangleFan, LineLoop, Points]),
                vertices: 3,
                instances: random.pick(&[1, 1, 3]),
                is_indexed: !random.one_in(3),
            },
            scale: random.pick(&[0.25, 0.5, 0.8, -0.8]),
            effect: random.pick(&EFFECTS),
            filter: random.pick(&[Filter::Nearest, Filter::Linear]),
            query: random.pick(&[SamplesPassed, AnySamplePassed, TimeElapsed, PrimitivesGenerated]),
            mixes: random.one_in(2),
            scissors: random.one_in(2),
            tests_depth: random.one_in(2),
            records_vertices: random.one_in(3),
            // These two are slow: a blit compiles shaders, and a sub-context is an OpenGL context.
            has_thumbnail: random.one_in(3),
            has_sub_context: random.one_in(8),
            destroys_objects: random.one_in(2),
        }
    }

    pub fn packets(&self) -> Vec<Packet> {
        let mut packets =
            [uploads(), self.fixed_functions(), self.shaders(), self.inputs(), self.drawing()]
                .concat();
        if self.has_thumbnail {
            packets.extend(self.thumbnail());
        }
        if self.destroys_objects {
            packets.extend(destructions());
        }
        if self.has_sub_context {
            packets.splice(..0, [create_sub_context(1), set_sub_context(1)]);
            packets.push(destroy_sub_context(1));
        }
        packets
    }

    fn fixed_functions(&self) -> Vec<Packet> {
        vec![
            surface(COLOUR_SURFACE, PICTURE, BGRX),
            surface(DEPTH_SURFACE, DEPTH, DEPTH_STENCIL),
            set_framebuffer(&[COLOUR_SURFACE], Some(DEPTH_SURFACE)),
            set_viewport(SIZE, SIZE),
            set_scissor([4, 4, SIZE - 8, SIZE - 8]),
            blend(BLEND, self.mixes),
            bind(Object::Blend, BLEND),
            set_blend_colour(BACKGROUND),
            rasterizer(RASTERIZER, self.scissors),
            bind(Object::Rasterizer, RASTERIZER),
            depth_stencil_alpha(DEPTH_TEST, self.tests_depth),
            bind(Object::DepthStencilAlpha, DEPTH_TEST),
            set_stencil_reference(1),
        ]
    }

    fn shaders(&self) -> Vec<Packet> {
        vec![
            if self.records_vertices {
                recorded_shader(VERTEX_SHADER, VERTEX_TEXT)
            } else {
                shader(VERTEX_SHADER, Stage::Vertex, VERTEX_TEXT)
            },
            shader(FRAGMENT_SHADER, Stage::Fragment, &fragment_text(self.effect)),
            bind_shader(VERTEX_SHADER, Stage::Vertex),
            bind_shader(FRAGMENT_SHADER, Stage::Fragment),
        ]
    }

    fn inputs(&self) -> Vec<Packet> {
        vec![
            vertex_elements(ELEMENTS, &[(0, TWO_FLOATS), (8, TWO_FLOATS)]),
            bind(Object::VertexElements, ELEMENTS),
            set_vertex_buffer(VERTICES, 16),
            set_index_buffer(INDICES),
            set_constants(Stage::Vertex, &[self.scale, self.scale, 1.0, 1.0]),
            set_uniform_buffer(Stage::Fragment, 1, UNIFORMS, 16),
            sampler_view(VIEW, TEXTURE, BGRX),
            set_sampler_views(Stage::Fragment, &[VIEW]),
            sampler_state(SAMPLER, self.filter),
            bind_sampler_states(Stage::Fragment, &[SAMPLER]),
        ]
    }

    fn drawing(&self) -> Vec<Packet> {
        let targets: &[u32] = if self.records_vertices { &[STREAMOUT] } else { &[] };
        vec![
            clear(BACKGROUND),
            query(QUERY, self.query, RESULTS),
            streamout_target(STREAMOUT, RECORDING, BUFFER_BYTES),
            set_streamout_targets(targets),
            begin_query(QUERY),
            draw_vbo(self.draw),
            end_query(QUERY),
            set_streamout_targets(&[]),
            get_query_result(QUERY),
        ]
    }

    fn thumbnail(&self) -> Vec<Packet> {
        let (whole, small) = ([0, 0, SIZE, SIZE], [0, 0, SIZE / 4, SIZE / 4]);
        vec![
            blit((PICTURE, whole), (THUMBNAIL, small), BGRX, self.filter),
            copy_region(THUMBNAIL, small, PICTURE, SIZE * 3 / 4, SIZE * 3 / 4),
        ]
    }
}

fn uploads() -> Vec<Packet> {
    // Each has a position and a place in the texture.
    let corners = [[-1.0, -1.0, 0.0, 0.0], [1.0, -1.0, 1.0, 0.0], [-1.0, 1.0, 0.0, 1.0]];
    vec![
        inline_write(TEXTURE, [0, 0, 2, 2], &TEXELS),
        write_buffer(VERTICES, &floats(corners.as_flattened())),
        write_buffer(INDICES, &[2, 0, 1]),
        write_buffer(UNIFORMS, &floats(&[1.0, 1.0, 1.0, 0.75])),
    ]
}

/// Most of these are still bound, which a guest is free to do.
fn destructions() -> [Packet; 8] {
    [
        destroy(Object::Query, QUERY),
        destroy(Object::StreamoutTarget, STREAMOUT),
        destroy(Object::Shader, FRAGMENT_SHADER),
        destroy(Object::SamplerState, SAMPLER),
        destroy(Object::SamplerView, VIEW),
        destroy(Object::VertexElements, ELEMENTS),
        destroy(Object::DepthStencilAlpha, DEPTH_TEST),
        destroy(Object::Surface, COLOUR_SURFACE),
    ]
}
