//! Streams that keep the renderer busy, or make it grow behind the device's back.
//!
//! Each needs an OpenGL context, and no more unless it says so.

use virtgpud_virgl::command::Command::*;
use virtgpud_virgl::command::stream;
use virtgpud_virgl::fields::{Draw, Handle, ResourceId, Stage, Streamout};
use virtgpud_virgl::format::B8G8R8X8_UNORM;

use crate::build::{self, Stream, TRIANGLE};

const VERTEX_SHADER: Handle = Handle(1);
const FRAGMENT_SHADER: Handle = Handle(2);
const SURFACE: Handle = Handle(3);
const BLEND: Handle = Handle(4);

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

fn program(vertex: &str, fragment: &str) -> Stream {
    let mut stream = Stream::default();
    stream.use_shader(VERTEX_SHADER, Stage::Vertex, vertex);
    stream.use_shader(FRAGMENT_SHADER, Stage::Fragment, fragment);
    stream
}

/// Does not return from the submission, in which llvmpipe shades 2^51 vertices.
pub fn hang() -> Vec<u32> {
    let mut stream = program(COLLAPSE, WHITE);
    let draw = Draw { count: 1 << 20, instance_count: i32::MAX as u32, ..TRIANGLE };
    stream.add([build::empty_framebuffer(SIZE), build::draw(draw)]);
    stream.0
}

/// Returns at once, but leaves llvmpipe over an hour of pixels to shade before the next
/// fence. `target` is an attached BGRX texture of at least 64x64.
pub fn stall(target: u32) -> Vec<u32> {
    let mut stream = program(COVER, SPIN);
    stream.add([
        build::surface(SURFACE, ResourceId(target), B8G8R8X8_UNORM),
        build::framebuffer(&[SURFACE], Handle::NONE),
        SetViewportState { start_slot: 0, viewports: &[build::viewport(SIZE)] },
        // Without blending, llvmpipe would skip all but the topmost triangle.
        build::blend(BLEND, true),
        BindBlend { handle: BLEND },
        build::draw(Draw { instance_count: 10_000, ..TRIANGLE }),
    ]);
    stream.0
}

/// Keeps an attached BGRX texture alive after the guest has freed it.
pub fn surface(handle: u32, resource: u32) -> Vec<u32> {
    stream([build::surface(Handle(handle), ResourceId(resource), B8G8R8X8_UNORM)])
}

/// Each is a whole OpenGL context of 2 MiB. Number 0 exists from the start, and is current afterwards.
pub fn sub_contexts(first: u32, count: u32) -> Vec<u32> {
    let creations = (first..first + count).map(|id| CreateSubContext { id });
    stream(creations.chain([SetSubContext { id: 0 }]))
}

/// Each costs about 8 KiB, without ever being compiled.
pub fn shaders(first_handle: u32, count: u32) -> Vec<u32> {
    padded_shaders(first_handle, count, 0)
}

/// Shaders with `spaces` before their text, which the device keeps and the renderer does not.
pub fn padded_shaders(first_handle: u32, count: u32, spaces: usize) -> Vec<u32> {
    const PIECE_WORDS: usize = 60_000;
    let text = " ".repeat(spaces) + WHITE;
    let mut stream = Stream::default();
    for handle in (first_handle..first_handle + count).map(Handle) {
        stream.add_shader(handle, Stage::Fragment, &text, Streamout::default(), PIECE_WORDS);
    }
    stream.0
}

/// Empty sets of vertex elements, for which two words of stream cost the renderer a kilobyte.
pub fn state_objects(first_handle: u32, count: u32) -> Vec<u32> {
    let handles = (first_handle..first_handle + count).map(Handle);
    stream(handles.map(|handle| CreateVertexElements { handle, elements: &[] }))
}
