//! An OpenGL scene in virgl's protocol: a textured triangle in the top left half of a background.
//! Each frame moves the texture and has a background of its own, so that a stale one shows.

use anyhow::{Result, bail, ensure};
use virtgpud_screen::{Image, Size};

use super::command::{self, BGRX, Command};
use super::vmm::Vmm;

pub const TEXTURE: Size = Size::new(64, 64);

// Gallium's target, format and bindings of a resource.
const PICTURE: [u32; 3] = [2, BGRX, 1 << 1 | 1 << 3];
const VERTEX_BUFFER: [u32; 3] = [0, 64, 1 << 4];

// The opcodes.
const CREATE: u32 = 1;
const BIND: u32 = 2;
const SET_VIEWPORT: u32 = 4;
const SET_FRAMEBUFFER: u32 = 5;
const SET_VERTEX_BUFFERS: u32 = 6;
const CLEAR: u32 = 7;
const DRAW: u32 = 8;
const WRITE: u32 = 9;
const SET_SAMPLER_VIEWS: u32 = 10;
const SET_CONSTANTS: u32 = 12;
const BIND_SAMPLERS: u32 = 18;
const BIND_SHADER: u32 = 31;

// The kinds of object. There is one of most, whose handle is the same number.
const BLEND: u32 = 1;
const RASTERIZER: u32 = 2;
const DEPTH_TEST: u32 = 3;
const SHADER: u32 = 4;
const ELEMENTS: u32 = 5;
const VIEW: u32 = 6;
const SAMPLER: u32 = 7;
const SURFACE: u32 = 8;

const VERTEX: u32 = 0;
const FRAGMENT: u32 = 1;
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

/// A context that draws into `resource`.
pub struct Scene {
    pub context: u32,
    pub resource: u32,
    pub size: Size,
    frame: u32,
}

impl Scene {
    pub fn new(vmm: &mut Vmm, size: Size) -> Result<Self> {
        let [context, resource, texture, vertices] = [(); 4].map(|()| vmm.new_id());
        // Each has a position and a place in the texture.
        let corners = floats(&[-1., -1., 0., 0., 1., -1., 1., 0., -1., 1., 0., 1.]);
        let bytes = size_of_val(&corners[..]) as u32;
        vmm.run([
            command::create_context(context, 0),
            command::create_3d(resource, PICTURE, size),
            command::create_3d(texture, PICTURE, TEXTURE),
            command::create_3d(vertices, VERTEX_BUFFER, Size::new(bytes, 1)),
            vmm.back(texture, &pattern(TEXTURE))?,
        ])?;
        vmm.run([resource, texture, vertices].map(|id| command::attach_resource(context, id)))?;

        let (one, halves) =
            (1f32.to_bits(), [size.width as f32 / 2., size.height as f32 / 2., 0.5]);
        let (all_channels, pixel_centres, two_floats) = (0xf << 27, 1 << 29, 29);
        let (flat, unswizzled, no_mipmaps) = (2 << 24, 1 << 3 | 2 << 6 | 3 << 9, 2 << 11);
        let stream = [
            create(SURFACE, &[resource, BGRX, 0, 0]),
            packet(SET_FRAMEBUFFER, &[&[1, 0, SURFACE]]),
            packet(SET_VIEWPORT, &[&[0], &floats(&halves), &floats(&halves)]),
            create_and_bind(BLEND, &[&[0, 0][..], &[all_channels; 8]].concat()),
            create_and_bind(RASTERIZER, &[pixel_centres, one, 0, 0, one, 0, 0, 0]),
            create_and_bind(DEPTH_TEST, &[0; 4]),
            create_and_bind(ELEMENTS, &[0, 0, 0, two_floats, 8, 0, 0, two_floats]),
            packet(WRITE, &[&[vertices, 0, 0, 0, 0], &[0, 0, 0, bytes, 1, 1], &corners]),
            packet(SET_VERTEX_BUFFERS, &[&[16, 0, vertices]]),
            create(VIEW, &[texture, BGRX | flat, 0, 0, unswizzled]),
            packet(SET_SAMPLER_VIEWS, &[&[FRAGMENT, 0, VIEW]]),
            create(SAMPLER, &[no_mipmaps, 0, 0, 0, 0, 0, 0, 0]),
            packet(BIND_SAMPLERS, &[&[FRAGMENT, 0, SAMPLER]]),
            shader(VERTEX, VERTEX_SHADER),
            shader(FRAGMENT, FRAGMENT_SHADER),
        ];
        let upload = command::upload_3d(context, texture, TEXTURE);
        vmm.run([upload, command::submit(context, &stream.concat())])?;
        Ok(Self { context, resource, size, frame: 0 })
    }

    /// Draws the next frame, with its triangle `repeats` times over.
    pub fn draw(&mut self, repeats: u32) -> Command {
        self.frame += 1;
        let [_, red, green, blue] = self.background().to_be_bytes().map(|it| f32::from(it) / 255.);
        let shift = (self.frame % TEXTURE.width) as f32 / TEXTURE.width as f32;
        let (colour_buffer, triangles) = (1 << 2, 4);
        let stream = [
            packet(CLEAR, &[&[colour_buffer], &floats(&[red, green, blue, 1.]), &[0; 3]]),
            packet(SET_CONSTANTS, &[&[VERTEX, 0], &floats(&[shift, 0., 0., 0.])]),
            packet(DRAW, &[&[0, 3, triangles, 0, repeats], &[0, 0, 0, 0, 0, u32::MAX, 0]]),
        ];
        command::submit(self.context, &stream.concat())
    }

    pub fn flip(&self) -> [Command; 2] {
        command::flip(self.resource, self.size)
    }

    pub fn background(&self) -> u32 {
        (self.frame * 0x070b0d + 0x203040) & 0xffffff
    }

    /// The scene must be square, with whole pixels for each of the texture's.
    pub fn check(&self, picture: &Image) -> Result<()> {
        let (side, scale) = (self.size.width, self.size.width / TEXTURE.width);
        compare(picture, self.size, |x, y| match (x + y + 1).cmp(&side) {
            std::cmp::Ordering::Less => {
                Some(texel((x / scale + self.frame) % TEXTURE.width, y / scale))
            }
            // On the edge, a driver may choose.
            std::cmp::Ordering::Equal => None,
            std::cmp::Ordering::Greater => Some(self.background()),
        })
    }
}

pub fn texel(x: u32, y: u32) -> u32 {
    u32::from_be_bytes([0, (x * 4) as u8, (y * 4) as u8, (x * 37 + y * 91) as u8])
}

pub fn pattern(size: Size) -> Image {
    let rows = (0..size.height).flat_map(|y| (0..size.width).map(move |x| texel(x, y)));
    Image { size, pixels: rows.collect() }
}

/// Fails with the first wrong pixel, and their count.
pub fn compare(picture: &Image, size: Size, right: impl Fn(u32, u32) -> Option<u32>) -> Result<()> {
    ensure!(picture.size == size, "the picture is {}, and not {size}", picture.size);
    let mut wrong = (0..).zip(&picture.pixels).filter_map(|(index, pixel)| {
        let (x, y, found) = (index % size.width, index / size.width, pixel & 0xffffff);
        right(x, y).filter(|&right| right != found).map(|right| (x, y, found, right))
    });
    let Some((x, y, found, right)) = wrong.next() else { return Ok(()) };
    let count = 1 + wrong.count();
    bail!("{count} pixels are wrong; the one at {x},{y} is #{found:06x}, and not #{right:06x}")
}

fn floats(values: &[f32]) -> Vec<u32> {
    bytemuck::cast_slice(values).to_vec()
}

/// The lowest byte of `kind` is the opcode, and the next the kind of object.
fn packet(kind: u32, body: &[&[u32]]) -> Vec<u32> {
    let body = body.concat();
    [vec![kind | (body.len() as u32) << 16], body].concat()
}

fn create(object: u32, body: &[u32]) -> Vec<u32> {
    packet(CREATE | object << 8, &[&[object], body])
}

fn create_and_bind(object: u32, body: &[u32]) -> Vec<u32> {
    [create(object, body), packet(BIND | object << 8, &[&[object]])].concat()
}

/// Makes and binds one. `text` is TGSI.
fn shader(stage: u32, text: &str) -> Vec<u32> {
    let (handle, length) = (100 + stage, text.len() as u32 + 1);
    let words = bytemuck::pod_collect_to_vec(format!("{text}\0").as_bytes());
    let made = packet(CREATE | SHADER << 8, &[&[handle, stage, length, length, 0], &words]);
    [made, packet(BIND_SHADER, &[&[handle, stage]])].concat()
}
