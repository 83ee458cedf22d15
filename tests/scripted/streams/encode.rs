//! The commands of a virgl stream, as words.

use crate::vmm::command::Rect;
use crate::vmm::{wide, words_of};

/// One command: a header with its opcode, object type and length, and then its body.
pub type Packet = Vec<u32>;

#[derive(Clone, Copy)]
pub enum Opcode {
    CreateObject = 1,
    BindObject = 2,
    DestroyObject = 3,
    SetViewport = 4,
    SetFramebuffer = 5,
    SetVertexBuffers = 6,
    Clear = 7,
    DrawVbo = 8,
    InlineWrite = 9,
    SetSamplerViews = 10,
    SetIndexBuffer = 11,
    SetConstants = 12,
    SetStencilReference = 13,
    SetBlendColour = 14,
    SetScissor = 15,
    Blit = 16,
    CopyRegion = 17,
    BindSamplerStates = 18,
    BeginQuery = 19,
    EndQuery = 20,
    GetQueryResult = 21,
    SetStreamoutTargets = 25,
    SetUniformBuffer = 27,
    SetSubContext = 28,
    CreateSubContext = 29,
    DestroySubContext = 30,
    BindShader = 31,
    SetEmptyFramebuffer = 38,
}

#[derive(Clone, Copy)]
pub enum Object {
    Blend = 1,
    Rasterizer = 2,
    DepthStencilAlpha = 3,
    Shader = 4,
    VertexElements = 5,
    SamplerView = 6,
    SamplerState = 7,
    Surface = 8,
    Query = 9,
    StreamoutTarget = 10,
}

#[derive(Clone, Copy)]
pub enum Stage {
    Vertex = 0,
    Fragment = 1,
}

#[derive(Clone, Copy)]
pub enum Primitive {
    Points = 0,
    LineLoop = 2,
    Triangles = 4,
    TriangleStrip = 5,
    TriangleFan = 6,
}

#[derive(Clone, Copy)]
pub enum Filter {
    Nearest = 0,
    Linear = 1,
}

#[derive(Clone, Copy)]
pub enum Query {
    SamplesPassed = 0,
    AnySamplePassed = 1,
    TimeElapsed = 4,
    PrimitivesGenerated = 5,
}

/// The format with 24 bits of depth and 8 of stencil.
pub const DEPTH_STENCIL: u32 = 20;
/// The format of a vertex attribute with two floats.
pub const TWO_FLOATS: u32 = 29;

/// Where, in a shader's packet, the announced length of its text is.
const SHADER_LENGTH: usize = 3;

fn packet(opcode: Opcode, body: &[&[u32]]) -> Packet {
    let mut packet = [&[opcode as u32], &body.concat()[..]].concat();
    reframe(&mut packet);
    packet
}

fn about(object: Object, opcode: Opcode, handle: u32, body: &[&[u32]]) -> Packet {
    let mut packet = packet(opcode, &[&[handle], &body.concat()]);
    packet[0] |= (object as u32) << 8;
    packet
}

fn create(object: Object, handle: u32, body: &[&[u32]]) -> Packet {
    about(object, Opcode::CreateObject, handle, body)
}

/// Makes the length in the header that of the body.
pub fn reframe(packet: &mut Packet) {
    let length = u16::try_from(packet.len() - 1).expect("the body is too long for one packet");
    packet[0] = packet[0] & 0xffff | u32::from(length) << 16;
}

pub fn floats(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// Red, green, blue and alpha of an opaque `0xRRGGBB`.
fn channels(colour: u32) -> Vec<u32> {
    let [_, red, green, blue] = colour.to_be_bytes().map(|channel| f32::from(channel) / 255.0);
    floats(&[red, green, blue, 1.0])
}

/// A rectangle as a box that is one layer deep.
fn region([x, y, width, height]: Rect) -> [u32; 6] {
    [x, y, 0, width, height, 1]
}

/// Writes all channels, either over the target or mixed with it by their alpha.
pub fn blend(handle: u32, mixes: bool) -> Packet {
    const ALPHA: u32 = 3;
    const ONE_MINUS_ALPHA: u32 = 0x13;
    let equation = ALPHA << 3 | ONE_MINUS_ALPHA << 8;
    let target = u32::from(mixes) | equation << 1 | equation << 14 | 0xf << 27;
    create(Object::Blend, handle, &[&[0, 0], &[target; 8]])
}

/// Fills both faces, with points and lines of one pixel.
pub fn rasterizer(handle: u32, scissors: bool) -> Packet {
    const DEPTH_CLIP: u32 = 1 << 1;
    const HALF_PIXEL_CENTRE: u32 = 1 << 29;
    let flags = DEPTH_CLIP | u32::from(scissors) << 14 | HALF_PIXEL_CENTRE;
    let one = 1f32.to_bits();
    create(Object::Rasterizer, handle, &[&[flags, one, 0, 0, one, 0, 0, 0]])
}

/// Has no stencil test and no alpha test.
pub fn depth_stencil_alpha(handle: u32, tests_depth: bool) -> Packet {
    const WRITES: u32 = 1 << 1;
    const LESS_OR_EQUAL: u32 = 3 << 2;
    let depth = u32::from(tests_depth) | WRITES | LESS_OR_EQUAL;
    create(Object::DepthStencilAlpha, handle, &[&[depth, 0, 0, 0]])
}

/// `text` is TGSI.
pub fn shader(handle: u32, stage: Stage, text: &str) -> Packet {
    shader_with_streamout(handle, stage, text, &[0])
}

/// A vertex shader whose first output also goes to the first streamout target.
pub fn recorded_shader(handle: u32, text: &str) -> Packet {
    let (outputs, strides, four_components) = ([1], [4, 0, 0, 0], [4 << 10, 0]);
    let streamout = [&outputs[..], &strides, &four_components].concat();
    shader_with_streamout(handle, Stage::Vertex, text, &streamout)
}

fn shader_with_streamout(handle: u32, stage: Stage, text: &str, streamout: &[u32]) -> Packet {
    let length = text.len() + 1;
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize(length.next_multiple_of(4), 0);
    // The count of tokens only sizes a buffer, and a text has fewer of them than bytes.
    let (length, tokens) = (length as u32, length as u32);
    create(Object::Shader, handle, &[&[stage as u32, length, tokens], streamout, &words_of(&bytes)])
}

pub fn is_shader(packet: &Packet) -> bool {
    packet[0] & 0xffff == Opcode::CreateObject as u32 | (Object::Shader as u32) << 8
}

/// Has a shader's packet announce a text of `bytes`. The renderer waits for any that it lacks.
pub fn announcing(bytes: u32, mut shader: Packet) -> Packet {
    shader[SHADER_LENGTH] = bytes;
    shader
}

/// Each attribute is an offset and a format, in the first vertex buffer.
pub fn vertex_elements(handle: u32, attributes: &[(u32, u32)]) -> Packet {
    let elements: Vec<u32> =
        attributes.iter().flat_map(|&(offset, format)| [offset, 0, 0, format]).collect();
    create(Object::VertexElements, handle, &[&elements])
}

/// The first level of a 2D texture.
pub fn sampler_view(handle: u32, resource: u32, format: u32) -> Packet {
    const TEXTURE_2D: u32 = 2 << 24;
    const UNSWIZZLED: u32 = 1 << 3 | 2 << 6 | 3 << 9;
    create(Object::SamplerView, handle, &[&[resource, format | TEXTURE_2D, 0, 0, UNSWIZZLED]])
}

/// Repeats the texture.
pub fn sampler_state(handle: u32, filter: Filter) -> Packet {
    const NO_MIPMAPS: u32 = 2 << 11;
    let filters = (filter as u32) << 9 | NO_MIPMAPS | (filter as u32) << 13;
    create(Object::SamplerState, handle, &[&[filters], &[0; 7]])
}

/// The first level and layer of a texture, to draw into.
pub fn surface(handle: u32, resource: u32, format: u32) -> Packet {
    create(Object::Surface, handle, &[&[resource, format, 0, 0]])
}

/// Its result goes to the start of `resource`.
pub fn query(handle: u32, kind: Query, resource: u32) -> Packet {
    create(Object::Query, handle, &[&[kind as u32, 0, resource]])
}

pub fn streamout_target(handle: u32, resource: u32, bytes: u32) -> Packet {
    create(Object::StreamoutTarget, handle, &[&[resource, 0, bytes]])
}

pub fn bind(object: Object, handle: u32) -> Packet {
    about(object, Opcode::BindObject, handle, &[])
}

pub fn destroy(object: Object, handle: u32) -> Packet {
    about(object, Opcode::DestroyObject, handle, &[])
}

pub fn bind_shader(handle: u32, stage: Stage) -> Packet {
    packet(Opcode::BindShader, &[&[handle, stage as u32]])
}

pub fn bind_sampler_states(stage: Stage, handles: &[u32]) -> Packet {
    packet(Opcode::BindSamplerStates, &[&[stage as u32, 0], handles])
}

pub fn set_sampler_views(stage: Stage, handles: &[u32]) -> Packet {
    packet(Opcode::SetSamplerViews, &[&[stage as u32, 0], handles])
}

/// Takes the handles of surfaces.
pub fn set_framebuffer(colours: &[u32], depth: Option<u32>) -> Packet {
    packet(Opcode::SetFramebuffer, &[&[colours.len() as u32, depth.unwrap_or(0)], colours])
}

/// A framebuffer that has a size but no surfaces.
pub fn set_empty_framebuffer(width: u32, height: u32) -> Packet {
    packet(Opcode::SetEmptyFramebuffer, &[&[width | height << 16, 1]])
}

pub fn set_viewport(width: u32, height: u32) -> Packet {
    let halves = floats(&[width as f32 / 2.0, height as f32 / 2.0, 0.5]);
    let (scale, translation) = (&halves, &halves);
    packet(Opcode::SetViewport, &[&[0], scale, translation])
}

pub fn set_scissor([x, y, width, height]: Rect) -> Packet {
    packet(Opcode::SetScissor, &[&[0, x | y << 16, (x + width) | (y + height) << 16]])
}

pub fn set_stencil_reference(value: u8) -> Packet {
    packet(Opcode::SetStencilReference, &[&[u16::from_le_bytes([value; 2]).into()]])
}

pub fn set_blend_colour(colour: u32) -> Packet {
    packet(Opcode::SetBlendColour, &[&channels(colour)])
}

pub fn set_vertex_buffer(resource: u32, stride: u32) -> Packet {
    packet(Opcode::SetVertexBuffers, &[&[stride, 0, resource]])
}

/// The indices are words.
pub fn set_index_buffer(resource: u32) -> Packet {
    packet(Opcode::SetIndexBuffer, &[&[resource, 4, 0]])
}

/// Fills what TGSI calls `CONST[n]`.
pub fn set_constants(stage: Stage, values: &[f32]) -> Packet {
    packet(Opcode::SetConstants, &[&[stage as u32, 0], &floats(values)])
}

/// Provides what TGSI calls `CONST[slot][n]`.
pub fn set_uniform_buffer(stage: Stage, slot: u32, resource: u32, bytes: u32) -> Packet {
    packet(Opcode::SetUniformBuffer, &[&[stage as u32, slot, 0, bytes, resource]])
}

pub fn set_streamout_targets(handles: &[u32]) -> Packet {
    packet(Opcode::SetStreamoutTargets, &[&[0], handles])
}

/// Clears the first colour surface to `0xRRGGBB`, and depth and stencil to far and zero.
pub fn clear(colour: u32) -> Packet {
    const DEPTH_STENCIL_AND_COLOUR: u32 = 0b111;
    let far = wide(1f64.to_bits());
    packet(Opcode::Clear, &[&[DEPTH_STENCIL_AND_COLOUR], &channels(colour), &far, &[0]])
}

#[derive(Clone, Copy)]
pub struct Draw {
    pub primitive: Primitive,
    pub vertices: u32,
    pub instances: u32,
    pub is_indexed: bool,
}

impl Draw {
    pub const TRIANGLE: Self =
        Self { primitive: Primitive::Triangles, vertices: 3, instances: 1, is_indexed: false };
}

pub fn draw_vbo(Draw { primitive, vertices, instances, is_indexed }: Draw) -> Packet {
    let what = [0, vertices, primitive as u32, is_indexed.into(), instances];
    let (biases, restart, index_range, from_streamout) = ([0, 0], [0, 0], [0, u32::MAX], [0]);
    packet(Opcode::DrawVbo, &[&what, &biases, &restart, &index_range, &from_streamout])
}

/// Scales the colours of a rectangle of one resource into a rectangle of another.
pub fn blit(from: (u32, Rect), to: (u32, Rect), format: u32, filter: Filter) -> Packet {
    const ALL_COLOURS: u32 = 0xf;
    let side = |(resource, rect)| [&[resource, 0, format][..], &region(rect)].concat();
    packet(Opcode::Blit, &[&[ALL_COLOURS | (filter as u32) << 8, 0, 0], &side(to), &side(from)])
}

pub fn copy_region(from: u32, rect: Rect, to: u32, x: u32, y: u32) -> Packet {
    packet(Opcode::CopyRegion, &[&[to, 0, x, y, 0], &[from, 0], &region(rect)])
}

/// `data` has no gaps between its rows.
pub fn inline_write(resource: u32, rect: Rect, data: &[u32]) -> Packet {
    packet(Opcode::InlineWrite, &[&[resource, 0, 0, 0, 0], &region(rect), data])
}

pub fn write_buffer(resource: u32, data: &[u32]) -> Packet {
    inline_write(resource, [0, 0, data.len() as u32 * 4, 1], data)
}

pub fn begin_query(handle: u32) -> Packet {
    packet(Opcode::BeginQuery, &[&[handle]])
}

pub fn end_query(handle: u32) -> Packet {
    packet(Opcode::EndQuery, &[&[handle]])
}

pub fn get_query_result(handle: u32) -> Packet {
    packet(Opcode::GetQueryResult, &[&[handle, 0]])
}

pub fn create_sub_context(id: u32) -> Packet {
    packet(Opcode::CreateSubContext, &[&[id]])
}

pub fn set_sub_context(id: u32) -> Packet {
    packet(Opcode::SetSubContext, &[&[id]])
}

pub fn destroy_sub_context(id: u32) -> Packet {
    packet(Opcode::DestroySubContext, &[&[id]])
}
