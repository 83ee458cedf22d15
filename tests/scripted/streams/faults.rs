//! Streams that are invalid, keep the renderer busy, or make it grow behind the device's back.
//!
//! Each needs an OpenGL context, and no more unless it says so.

use super::encode::{self, *};
use crate::vmm::command::BGRX;

const VERTEX_SHADER: u32 = 1;
const FRAGMENT_SHADER: u32 = 2;
const SURFACE: u32 = 3;
const BLEND: u32 = 4;

/// One tile of llvmpipe, so that drawing occupies only one of its threads.
const SIZE: u32 = 64;

/// Puts every vertex in the same place, so that no triangle has any pixels.
const COLLAPSE: &str = "VERT
DCL OUT[0], POSITION
IMM[0] FLT32 {0.0, 0.0, 0.0, 1.0}
MOV OUT[0], IMM[0]
END
";

/// Makes the first three vertices a triangle that covers the viewport.
const COVER: &str = "VERT
DCL SV[0], VERTEXID
DCL OUT[0], POSITION
DCL TEMP[0]
IMM[0] UINT32 {1, 2, 0, 0}
IMM[1] FLT32 {4.0, 2.0, 0.0, 0.0}
IMM[2] FLT32 {-1.0, -1.0, 0.0, 1.0}
AND TEMP[0], SV[0].xxxx, IMM[0]
U2F TEMP[0], TEMP[0]
MAD OUT[0], TEMP[0], IMM[1], IMM[2]
END
";

const WHITE: &str = "FRAG
DCL OUT[0], COLOR
IMM[0] FLT32 {1.0, 1.0, 1.0, 1.0}
MOV OUT[0], IMM[0]
END
";

/// Loops until a sine exceeds two, or rather until llvmpipe gives up after 65,535 rounds.
const SPIN: &str = "FRAG
DCL IN[0], POSITION, LINEAR
DCL OUT[0], COLOR
DCL TEMP[0..1]
IMM[0] FLT32 {2.0, 0.0, 0.0, 0.0}
MOV TEMP[0], IN[0]
BGNLOOP
ADD TEMP[0], TEMP[0], IN[0]
SIN TEMP[0], TEMP[0].xxxx
FSLT TEMP[1], IMM[0].xxxx, TEMP[0]
UIF TEMP[1].xxxx
BRK
ENDIF
ENDLOOP
MOV OUT[0], TEMP[0]
END
";

fn program(vertex: &str, fragment: &str) -> Vec<u32> {
    [
        shader(VERTEX_SHADER, Stage::Vertex, vertex),
        shader(FRAGMENT_SHADER, Stage::Fragment, fragment),
        bind_shader(VERTEX_SHADER, Stage::Vertex),
        bind_shader(FRAGMENT_SHADER, Stage::Fragment),
    ]
    .concat()
}

/// Draws with two shaders that have each sent four of their eight bytes.
pub fn unfinished_shaders() -> Vec<u32> {
    [
        announcing(8, shader(VERTEX_SHADER, Stage::Vertex, "")),
        announcing(8, shader(FRAGMENT_SHADER, Stage::Fragment, "")),
        bind_shader(VERTEX_SHADER, Stage::Vertex),
        bind_shader(FRAGMENT_SHADER, Stage::Fragment),
        draw_vbo(Draw::TRIANGLE),
    ]
    .concat()
}

/// `texture` is attached to the context, and at least 12 pixels wide.
pub fn texture_as_index_buffer(texture: u32) -> Vec<u32> {
    [
        program(COLLAPSE, WHITE),
        set_empty_framebuffer(SIZE, SIZE),
        set_index_buffer(texture),
        draw_vbo(Draw { is_indexed: true, ..Draw::TRIANGLE }),
    ]
    .concat()
}

/// Reads constants from 1 GiB into a small `buffer`. `target` is an attached BGRX texture.
pub fn uniforms_past_the_end(target: u32, buffer: u32) -> Vec<u32> {
    const UNIFORM: &str =
        "FRAG\nDCL OUT[0], COLOR\nDCL CONST[1][0]\nMOV OUT[0], CONST[1][0]\nEND\n";
    const OFFSET_WORD: usize = 3;
    let mut binding = set_uniform_buffer(Stage::Fragment, 1, buffer, 16);
    binding[OFFSET_WORD] = 1 << 30;
    [
        program(COVER, UNIFORM),
        surface(SURFACE, target),
        set_framebuffer(&[SURFACE], None),
        set_viewport(SIZE, SIZE),
        blend(BLEND, false),
        bind(Object::Blend, BLEND),
        binding,
        draw_vbo(Draw::TRIANGLE),
    ]
    .concat()
}

/// Does not return from the submission, in which llvmpipe shades 2^51 vertices.
pub fn hang() -> Vec<u32> {
    [
        program(COLLAPSE, WHITE),
        set_empty_framebuffer(SIZE, SIZE),
        draw_vbo(Draw { vertices: 1 << 20, instances: i32::MAX as u32, ..Draw::TRIANGLE }),
    ]
    .concat()
}

/// Returns at once, but leaves llvmpipe over an hour of pixels to shade before the next
/// fence. `target` is an attached BGRX texture of at least 64x64.
pub fn stall(target: u32) -> Vec<u32> {
    [
        program(COVER, SPIN),
        surface(SURFACE, target),
        set_framebuffer(&[SURFACE], None),
        set_viewport(SIZE, SIZE),
        // Without blending, llvmpipe would skip all but the topmost triangle.
        blend(BLEND, true),
        bind(Object::Blend, BLEND),
        draw_vbo(Draw { instances: 10_000, ..Draw::TRIANGLE }),
    ]
    .concat()
}

/// Keeps an attached BGRX texture alive after the guest has freed it.
pub fn surface(handle: u32, resource: u32) -> Vec<u32> {
    encode::surface(handle, resource, BGRX)
}

/// Each is a whole OpenGL context of 2 MiB. Number 0 exists from the start, and is current afterwards.
pub fn sub_contexts(first: u32, count: u32) -> Vec<u32> {
    (first..first + count).flat_map(create_sub_context).chain(set_sub_context(0)).collect()
}

/// Each costs about 8 KiB, without ever being compiled.
pub fn shaders(first_handle: u32, count: u32) -> Vec<u32> {
    let handles = first_handle..first_handle + count;
    handles.flat_map(|handle| shader(handle, Stage::Fragment, WHITE)).collect()
}

/// Empty sets of vertex elements, for which two words of stream cost the renderer a kilobyte.
pub fn state_objects(first_handle: u32, count: u32) -> Vec<u32> {
    (first_handle..first_handle + count).flat_map(|handle| vertex_elements(handle, &[])).collect()
}
