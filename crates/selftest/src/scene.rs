//! An OpenGL scene in virgl's protocol: a textured triangle in the top left half of a background.
//!
//! Each frame moves the texture and has a background of its own, so that a stale frame shows.

use std::cmp::Ordering;

use anyhow::Result;
use virtgpud_screen::{Image, RGB_MASK, Size};
use virtgpud_test_vmm::command::{self, BGRX, Command};
use virtgpud_test_vmm::virgl::*;

use crate::guest::{Guest, flip, whole};
use crate::picture::{compare, pattern, texel};

/// The size of the triangle's texture.
pub const TEXTURE: Size = Size::new(64, 64);

/// The triangle. Each corner has its position, and then its place in the texture.
const CORNERS: [[f32; 4]; 3] = [[-1., -1., 0., 0.], [1., -1., 1., 0.], [-1., 1., 0., 1.]];
const CORNER_BYTES: u32 = size_of::<[f32; 4]>() as u32;
const VERTEX_BYTES: u32 = CORNERS.len() as u32 * CORNER_BYTES;

const PIPE_SHADER_VERTEX: u32 = 0;
const PIPE_SHADER_FRAGMENT: u32 = 1;
const PIPE_PRIM_TRIANGLES: u32 = 4;

// Fields of the state objects, at their places in virgl's words.
const BLEND_COLORMASK_RGBA: u32 = 0xf << 27;
const RASTERIZER_HALF_PIXEL_CENTER: u32 = 1 << 29;
const SAMPLER_MIP_FILTER_NONE: u32 = 2 << 11;
const VIEW_TARGET_2D: u32 = PIPE_TEXTURE_2D << 24;
const VIEW_SWIZZLE_IDENTITY: u32 = 1 << 3 | 2 << 6 | 3 << 9;

const VERTEX_SHADER: &str = "VERT
DCL IN[0]
DCL IN[1]
DCL OUT[0], POSITION
DCL OUT[1], GENERIC[0]
DCL CONST[0]
MOV OUT[0], IN[0]
ADD OUT[1], IN[1], CONST[0]
END
";
const FRAGMENT_SHADER: &str = "FRAG
DCL IN[0], GENERIC[0], PERSPECTIVE
DCL OUT[0], COLOR
DCL SAMP[0]
DCL SVIEW[0], 2D, FLOAT
TEX OUT[0], IN[0], SAMP[0], 2D
END
";

/// An OpenGL context that draws frames into one resource.
pub struct Scene {
    context: u32,
    /// The resource that holds the latest frame.
    pub resource: u32,
    pub size: Size,
    /// The number of the latest frame.
    frame: u32,
}

impl Scene {
    /// Creates the context and all that it draws with. It has drawn no frame yet.
    pub fn new(guest: &mut Guest, size: Size) -> Result<Self> {
        let [context, resource, texture, vertices] = [(); 4].map(|()| guest.new_id());
        let texels = guest.store(&pattern(TEXTURE))?;
        guest.run([
            command::create_context(context),
            command::create_3d(resource, size.width, size.height),
            command::create_3d(texture, TEXTURE.width, TEXTURE.height),
            command::create_vertex_buffer(vertices, VERTEX_BYTES),
            texels.attach_to(texture),
        ])?;
        guest.run([resource, texture, vertices].map(|id| command::attach_resource(context, id)))?;

        let stream = [
            set_target(resource, size),
            set_fixed_state(),
            set_vertices(vertices),
            set_texture(texture),
            set_shader(PIPE_SHADER_VERTEX, VERTEX_SHADER),
            set_shader(PIPE_SHADER_FRAGMENT, FRAGMENT_SHADER),
        ];
        let upload = command::transfer_3d(true, context, texture, whole(TEXTURE), 0);
        guest.run([upload, command::submit(context, &stream.concat())])?;
        Ok(Self { context, resource, size, frame: 0 })
    }

    /// Returns the command that draws the next frame, with its triangle `repeats` times over.
    pub fn draw(&mut self, repeats: u32) -> Command {
        self.frame += 1;
        let shift = (self.frame % TEXTURE.width) as f32 / TEXTURE.width as f32;
        let [start, indexed] = [0; 2];
        let instances = [start, CORNERS.len() as u32, PIPE_PRIM_TRIANGLES, indexed, repeats];
        // No index bias, first instance or restart; any index is allowed; no stream output.
        let defaults = [0, 0, 0, 0, 0, u32::MAX, 0];
        let stream = [
            clear(self.background()),
            packet(
                CCMD_SET_CONSTANT_BUFFER,
                &[&[PIPE_SHADER_VERTEX, 0], floats(&[shift, 0., 0., 0.])],
            ),
            packet(CCMD_DRAW_VBO, &[&instances, &defaults]),
        ];
        command::submit(self.context, &stream.concat())
    }

    /// The commands that show the latest frame on head 0.
    pub fn flip(&self) -> [Command; 2] {
        flip(self.resource, self.size)
    }

    /// The colour of the latest frame's background.
    pub fn background(&self) -> u32 {
        (self.frame * 0x070b0d + 0x203040) & RGB_MASK
    }

    /// Checks that `picture` is the latest frame.
    ///
    /// The scene must be square, and its side a multiple of the texture's.
    pub fn check(&self, picture: &Image) -> Result<()> {
        let side = self.size.width;
        let scale = side / TEXTURE.width;
        compare(picture, self.size, |x, y| match (x + y + 1).cmp(&side) {
            Ordering::Less => Some(texel((x / scale + self.frame) % TEXTURE.width, y / scale)),
            // On the triangle's edge, a driver may choose either side.
            Ordering::Equal => None,
            Ordering::Greater => Some(self.background()),
        })
    }
}

/// Directs drawing to the whole of `resource`.
fn set_target(resource: u32, size: Size) -> Vec<u32> {
    // The viewport's scale and its translation are both this.
    let half = [size.width as f32 / 2., size.height as f32 / 2., 0.5];
    [
        create(OBJECT_SURFACE, &[resource, BGRX, 0, 0]),
        set_framebuffer(&[OBJECT_SURFACE]),
        packet(CCMD_SET_VIEWPORT_STATE, &[&[0], floats(&half), floats(&half)]),
    ]
    .concat()
}

/// Turns off blending, culling and the depth test.
fn set_fixed_state() -> Vec<u32> {
    let [point_size, line_width] = [1f32.to_bits(); 2];
    let rasterizer = [RASTERIZER_HALF_PIXEL_CENTER, point_size, 0, 0, line_width, 0, 0, 0];
    [
        create_and_bind(OBJECT_BLEND, &[&[0, 0][..], &[BLEND_COLORMASK_RGBA; 8]].concat()),
        create_and_bind(OBJECT_RASTERIZER, &rasterizer),
        create_and_bind(OBJECT_DSA, &[0; 4]),
    ]
    .concat()
}

/// Writes [`CORNERS`] into the resource `buffer`, and has the vertex shader read them.
fn set_vertices(buffer: u32) -> Vec<u32> {
    let element_at = |offset| [offset, 0, 0, FORMAT_R32G32_FLOAT];
    let region = [0, 0, 0, VERTEX_BYTES, 1, 1];
    [
        create_and_bind(
            OBJECT_VERTEX_ELEMENTS,
            &[element_at(0), element_at(CORNER_BYTES / 2)].concat(),
        ),
        packet(
            CCMD_RESOURCE_INLINE_WRITE,
            &[&[buffer, 0, 0, 0, 0], &region, floats(CORNERS.as_flattened())],
        ),
        packet(CCMD_SET_VERTEX_BUFFERS, &[&[CORNER_BYTES, 0, buffer]]),
    ]
    .concat()
}

/// Has the fragment shader sample `texture`, without filtering.
fn set_texture(texture: u32) -> Vec<u32> {
    [
        create(OBJECT_SAMPLER_VIEW, &[texture, BGRX | VIEW_TARGET_2D, 0, 0, VIEW_SWIZZLE_IDENTITY]),
        packet(CCMD_SET_SAMPLER_VIEWS, &[&[PIPE_SHADER_FRAGMENT, 0, OBJECT_SAMPLER_VIEW]]),
        create(OBJECT_SAMPLER_STATE, &[SAMPLER_MIP_FILTER_NONE, 0, 0, 0, 0, 0, 0, 0]),
        packet(CCMD_BIND_SAMPLER_STATES, &[&[PIPE_SHADER_FRAGMENT, 0, OBJECT_SAMPLER_STATE]]),
    ]
    .concat()
}

/// Creates and binds the shader of one stage, from its source in TGSI.
fn set_shader(stage: u32, source: &str) -> Vec<u32> {
    let handle = 100 + stage;
    let text = format!("{source}\0");
    let length = text.len() as u32;
    let words = bytemuck::pod_collect_to_vec(text.as_bytes());
    [
        object_packet(
            CCMD_CREATE_OBJECT,
            OBJECT_SHADER,
            &[&[handle, stage, length, length, 0], &words],
        ),
        packet(CCMD_BIND_SHADER, &[&[handle, stage]]),
    ]
    .concat()
}

/// Creates the scene's only object of the type `object`. The type serves as its handle too.
fn create(object: u32, fields: &[u32]) -> Vec<u32> {
    object_packet(CCMD_CREATE_OBJECT, object, &[&[object], fields])
}

fn create_and_bind(object: u32, fields: &[u32]) -> Vec<u32> {
    [create(object, fields), object_packet(CCMD_BIND_OBJECT, object, &[&[object]])].concat()
}

fn floats(values: &[f32]) -> &[u32] {
    bytemuck::cast_slice(values)
}
