//! Commands with their packed fields filled in.

use virtgpud_virgl::command::Command;
use virtgpud_virgl::fields::*;

/// Takes the one layer of a 2D texture, in a field for the first and the last.
pub const FIRST_LAYER: u32 = 0;
/// `VIRGL_CCMD_CLEAR` of depth, stencil and the first colour buffer.
const CLEAR_ALL: u32 = 0b111;

#[derive(Clone, Copy)]
pub enum Filter {
    Nearest = 0,
    Linear = 1,
}

/// A stream that is being written.
#[derive(Default)]
pub struct Stream(pub Vec<u32>);

impl Stream {
    pub fn add<'a>(&mut self, commands: impl IntoIterator<Item = Command<'a>>) -> &mut Self {
        commands.into_iter().for_each(|command| command.write(&mut self.0));
        self
    }

    /// Makes a shader of TGSI, and binds it.
    pub fn use_shader(&mut self, handle: Handle, stage: Stage, text: &str) -> &mut Self {
        self.add_shader(handle, stage, text, Streamout::default(), usize::MAX);
        self.add([Command::BindShader { handle, stage }])
    }

    /// Makes a shader in pieces of at most `piece_words`.
    pub fn add_shader(
        &mut self,
        handle: Handle,
        stage: Stage,
        text: &str,
        mut streamout: Streamout,
        piece_words: usize,
    ) -> &mut Self {
        let words = words_of_text(text);
        let total_bytes = text.len() as u32 + 1;
        let mut place = PiecePlace::First { total_bytes };
        let mut offset = 0;
        for text in words.chunks(piece_words) {
            // The count of tokens only sizes a buffer, and a text has fewer of them than bytes.
            let tokens = total_bytes;
            let piece = ShaderPiece { stage, place, tokens, shared_bytes: 0, streamout, text };
            self.add([Command::CreateShader { handle, piece }]);
            offset += size_of_val(text) as u32;
            place = PiecePlace::Later { offset };
            streamout = Streamout::default();
        }
        self
    }
}

/// `text` with a zero byte at its end.
pub fn words_of_text(text: &str) -> Vec<u32> {
    bytemuck::pod_collect_to_vec(&[text.as_bytes(), &[0]].concat())
}

pub fn floats<const N: usize>(values: [f32; N]) -> [u32; N] {
    values.map(f32::to_bits)
}

/// Red, green, blue and alpha of an opaque `0xRRGGBB`.
pub fn channels(colour: u32) -> [u32; 4] {
    let [_, red, green, blue] = colour.to_be_bytes().map(|channel| f32::from(channel) / 255.0);
    floats([red, green, blue, 1.0])
}

/// A rectangle of the first layer.
pub fn region(x: u32, y: u32, width: u32, height: u32) -> Region {
    let [x, y, width, height] = [x, y, width, height].map(u32::cast_signed);
    Region { x, y, z: 0, width, height, depth: 1 }
}

/// A part of the first level, with no gaps between its rows unless it is narrower than that.
pub fn target(resource: ResourceId, region: Region) -> TransferRegion {
    TransferRegion { resource, region, ..TransferRegion::default() }
}

pub fn write_buffer(buffer: ResourceId, data: &[u32]) -> Command<'_> {
    let target = target(buffer, region(0, 0, size_of_val(data) as u32, 1));
    Command::ResourceInlineWrite { target, data }
}

/// Writes all channels, either over the target or mixed with it by their alpha.
pub fn blend(handle: Handle, mixes: bool) -> Command<'static> {
    const ALPHA: u32 = 3;
    const ONE_MINUS_ALPHA: u32 = 0x13;
    let equation = ALPHA << 3 | ONE_MINUS_ALPHA << 8;
    let mut state = [u32::from(mixes) | equation << 1 | equation << 14 | 0xf << 27; 10];
    state[..2].fill(0);
    Command::CreateBlend { handle, state }
}

/// Fills both faces, with points and lines of one pixel.
pub fn rasterizer(handle: Handle, scissors: bool) -> Command<'static> {
    const DEPTH_CLIP: u32 = 1 << 1;
    const HALF_PIXEL_CENTRE: u32 = 1 << 29;
    let flags = DEPTH_CLIP | u32::from(scissors) << 14 | HALF_PIXEL_CENTRE;
    let one = 1f32.to_bits();
    Command::CreateRasterizer { handle, state: [flags, one, 0, 0, one, 0, 0, 0] }
}

/// Has no stencil test and no alpha test.
pub fn depth_stencil_alpha(handle: Handle, tests_depth: bool) -> Command<'static> {
    const WRITES: u32 = 1 << 1;
    const LESS_OR_EQUAL: u32 = 3 << 2;
    let depth = u32::from(tests_depth) | WRITES | LESS_OR_EQUAL;
    Command::CreateDepthStencilAlpha { handle, state: [depth, 0, 0, 0] }
}

/// A view of all of a resource, in its own format.
pub fn sampler_view(handle: Handle, resource: ResourceId, of: Description) -> Command<'static> {
    const UNSWIZZLED: u32 = 1 << 3 | 2 << 6 | 3 << 9;
    let range = match of.target {
        0 => [0, of.width - 1],
        _ => [(of.array_size - 1) << 16, of.last_level << 8],
    };
    let format_and_target = of.format | of.target << 24;
    let view = SamplerView { resource, format_and_target, range, swizzle: UNSWIZZLED };
    Command::CreateSamplerView { handle, view }
}

/// Repeats the texture.
pub fn sampler_state(handle: Handle, filter: Filter) -> Command<'static> {
    const NO_MIPMAPS: u32 = 2 << 11;
    let filters = (filter as u32) << 9 | NO_MIPMAPS | (filter as u32) << 13;
    Command::CreateSamplerState { handle, state: [filters, 0, 0, 0, 0, 0, 0, 0] }
}

/// The first level and layer of a texture, to draw into.
pub fn surface(handle: Handle, resource: ResourceId, format: u32) -> Command<'static> {
    let surface = Surface { resource, format, level: 0, layers: FIRST_LAYER };
    Command::CreateSurface { handle, surface }
}

pub fn framebuffer(colors: &[Handle], depth_stencil: Handle) -> Command<'_> {
    Command::SetFramebufferState { color_count: colors.len() as u32, depth_stencil, colors }
}

/// A framebuffer that has a size but no surfaces.
pub fn empty_framebuffer(side: u32) -> Command<'static> {
    Command::SetFramebufferStateNoAttach { size: side | side << 16, layers_and_samples: 1 }
}

/// The scale and the translation of a square viewport.
pub fn viewport(side: u32) -> [u32; 6] {
    let half = side as f32 / 2.0;
    floats([half, half, 0.5, half, half, 0.5])
}

/// Clears the first colour surface to `0xRRGGBB`, and depth and stencil to far and zero.
pub fn clear(colour: u32) -> Command<'static> {
    let depth = bytemuck::cast(1f64);
    Command::Clear { buffers: CLEAR_ALL, color: channels(colour), depth, stencil: 0 }
}

pub const TRIANGLE: Draw = Draw {
    start: 0,
    count: 3,
    mode: Primitive::Triangles,
    indexed: 0,
    instance_count: 1,
    index_bias: 0,
    start_instance: 0,
    primitive_restart: 0,
    restart_index: 0,
    min_index: 0,
    max_index: u32::MAX,
    count_from_streamout: 0,
};

pub fn draw(draw: Draw) -> Command<'static> {
    Command::DrawVbo { draw, patches: None, indirect: None }
}

/// Scales the colours of a part of one texture into a part of another.
pub fn blit(source: BlitSide, destination: BlitSide, filter: Filter) -> Command<'static> {
    const ALL_COLOURS: u32 = 0xf;
    Command::Blit {
        flags: ALL_COLOURS | (filter as u32) << 8,
        scissor: [0; 2],
        destination,
        source,
    }
}

/// Copies between the first levels of two resources.
pub fn copy(
    source: ResourceId,
    region: Region,
    destination: ResourceId,
    corner: [u32; 3],
) -> Command<'static> {
    let [source_level, destination_level] = [0; 2];
    Command::ResourceCopyRegion {
        destination,
        destination_level,
        corner,
        source,
        source_level,
        region,
    }
}
