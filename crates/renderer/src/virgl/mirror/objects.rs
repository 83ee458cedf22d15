//! One mirror as OpenGL's objects, and running `tiles.comp` on them.
//!
//! Every function here needs a context whose state is at the defaults, and leaves it so.

use std::ptr::null;
use std::time::Duration;

use virtgpud_ipc::limits::YUV_LIFE;
use virtgpud_ipc::renderer::{MirrorRead, SentTile};
use virtgpud_screen::{Frame, Nv12, Rect, Size, TILE};

use crate::error::{RenderError, Result};
use crate::virgl::contents::Object;
use crate::virgl::gl::{self, Functions};

const SHADER: &str = include_str!("tiles.comp");
/// The flags in the low bits of the shader's places.
const IS_SENT: u32 = 1;
const IS_YUV: u32 = 2;
const WORD_BYTES: usize = size_of::<u32>();
const EXACT_TILE_BYTES: usize = (TILE * TILE) as usize * WORD_BYTES;

/// OpenGL's name for the compiled shader.
#[derive(Clone, Copy)]
pub struct Program(u32);

impl Program {
    /// # Safety
    ///
    /// The thread must have a context.
    pub unsafe fn compile(gl: &Functions) -> Result<Self> {
        let text = format!("{SHADER}\0");
        let mut is_linked = 0;
        // SAFETY: the caller says that there is a context, the text ends in zero, and the status is one value.
        let name = unsafe {
            let name = (gl.create_program)(gl::COMPUTE_SHADER, 1, &text.as_ptr());
            (gl.get_program_parameter)(name, gl::LINK_STATUS, &mut is_linked);
            (gl.get_error)();
            name
        };
        if is_linked == 0 {
            return Err(RenderError::failed("the driver has no compute shaders of OpenGL 4.3"));
        }
        Ok(Self(name))
    }
}

pub struct Mirror {
    size: Size,
    /// The texture into which the guest's pixels are copied, the right way up.
    picture: u32,
    /// The framebuffers of the guest's texture and of `picture`.
    framebuffers: [u32; 2],
    /// The shader's buffers, in the order of their bindings.
    buffers: [u32; 4],
    is_new: bool,
}

fn edges(rect: Rect) -> [u32; 4] {
    [rect.x, rect.y, rect.right(), rect.bottom()]
}

impl Mirror {
    /// A failure shows at the first read.
    ///
    /// # Safety
    ///
    /// The thread must have a context.
    pub unsafe fn new(gl: &Functions, size: Size) -> Self {
        let mut mirror =
            Self { size, picture: 0, framebuffers: [0; 2], buffers: [0; 4], is_new: true };
        let pixel_bytes = Frame::bytes(size) as usize;
        let list_bytes = (1 + pixel_bytes / EXACT_TILE_BYTES) * WORD_BYTES;
        // What the CPU reads lies in its own memory, so the GPU sends it as it writes it.
        let for_cpu = gl::MAP_READ_BIT | gl::CLIENT_STORAGE_BIT;
        let storage = [
            (pixel_bytes, 0),
            (list_bytes, gl::DYNAMIC_STORAGE_BIT),
            (list_bytes, for_cpu),
            (pixel_bytes, for_cpu),
        ];
        // SAFETY: the caller says that there is a context, and each call has room for its names.
        unsafe {
            (gl.create_textures)(gl::TEXTURE_2D, 1, &mut mirror.picture);
            (gl.set_storage_2d)(mirror.picture, 1, gl::RGBA8, size.width, size.height);
            (gl.create_framebuffers)(2, mirror.framebuffers.as_mut_ptr());
            (gl.attach)(mirror.framebuffers[1], gl::COLOR_ATTACHMENT0, mirror.picture, 0);
            (gl.create_buffers)(4, mirror.buffers.as_mut_ptr());
            for (buffer, (bytes, flags)) in mirror.buffers.into_iter().zip(storage) {
                (gl.set_buffer_storage)(buffer, bytes, null(), flags);
            }
        }
        mirror
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// # Safety
    ///
    /// The thread must have a context.
    pub unsafe fn delete(self, gl: &Functions) {
        // SAFETY: the caller says that there is a context, and each call is given the number of its names.
        unsafe {
            (gl.delete_framebuffers)(2, self.framebuffers.as_ptr());
            (gl.delete_textures)(1, &self.picture);
            (gl.delete_buffers)(4, self.buffers.as_ptr());
        }
    }

    /// Does as [`super::Mirrors::read`]. After a failure, the mirror is useless.
    ///
    /// # Safety
    ///
    /// The thread must have a context that shares the source.
    pub unsafe fn read(
        &mut self,
        gl: &Functions,
        program: Program,
        read: MirrorRead,
        source: Option<(Object, Rect)>,
        now: Duration,
        room: &mut [u8],
    ) -> Result<Vec<SentTile>> {
        let tiles = read.tiles();
        let area = source.map_or(Rect::default(), |(_, area)| area.relative_to(read.shown));
        let is_new = std::mem::take(&mut self.is_new);
        let uniforms = [
            edges(area),
            edges(read.video.unwrap_or_default()),
            [self.size.width, self.size.height, tiles.x, tiles.y],
            [now.as_millis() as u32, YUV_LIFE.as_millis() as u32, is_new.into(), 0],
        ];
        let mut places = vec![0u32; tiles.area()];
        let [_, state, place_buffer, word_buffer] = self.buffers;
        // SAFETY: the caller says that there is a context, and each call is given the length of its memory.
        unsafe {
            if !is_new {
                (gl.get_error)();
            }
            if let Some((object, from)) = source {
                self.copy_in(gl, object, from, area);
            }
            let used = 0u32.to_ne_bytes();
            (gl.set_buffer_data)(state, 0, used.len(), used.as_ptr());
            self.run(gl, program, uniforms, tiles.size());
            (gl.get_buffer_data)(
                place_buffer,
                0,
                size_of_val(&places[..]),
                places.as_mut_ptr().cast(),
            );
            gl.check_error()?;
        }
        let sent = self.sent_tiles(tiles, &places);
        let bytes_of =
            |tile: &SentTile| if tile.is_yuv { Nv12::TILE.bytes() } else { EXACT_TILE_BYTES };
        let room = room.get_mut(..sent.iter().map(bytes_of).sum());
        let room = room.ok_or_else(|| RenderError::failed("there is no room for its tiles"))?;
        // SAFETY: as above.
        unsafe {
            (gl.get_buffer_data)(word_buffer, 0, room.len(), room.as_mut_ptr());
            gl.check_error()?;
        }
        Ok(sent)
    }

    /// Copies `from` in the guest's texture to `to` in `picture`.
    ///
    /// # Safety
    ///
    /// As for [`Self::read`].
    unsafe fn copy_in(&self, gl: &Functions, object: Object, from: Rect, to: Rect) {
        let [left, mut top, right, mut bottom] = edges(from);
        if object.texture.is_upside_down() {
            top = object.texture.size().height - top;
            bottom = object.texture.size().height - bottom;
        }
        let [x0, y0, x1, y1] = edges(to);
        let [source, target] = self.framebuffers;
        // SAFETY: the caller says that there is a context.
        unsafe {
            (gl.attach)(source, gl::COLOR_ATTACHMENT0, object.name, 0);
            (gl.blit)(
                source,
                target,
                left,
                top,
                right,
                bottom,
                x0,
                y0,
                x1,
                y1,
                gl::COLOR_BUFFER_BIT,
                gl::NEAREST,
            );
            // The framebuffer would keep the texture's memory after the guest has freed it.
            (gl.attach)(source, gl::COLOR_ATTACHMENT0, 0, 0);
        }
    }

    /// Runs the shader with a work group for each of so many `tiles`.
    ///
    /// # Safety
    ///
    /// The thread must have a context.
    unsafe fn run(
        &self,
        gl: &Functions,
        Program(program): Program,
        uniforms: [[u32; 4]; 4],
        tiles: Size,
    ) {
        // SAFETY: the caller says that there is a context, and there are four names and four numbers each time.
        unsafe {
            (gl.use_program)(program);
            for (location, uniform) in (0..).zip(&uniforms) {
                (gl.set_uniform)(location, 1, uniform.as_ptr());
            }
            (gl.bind_texture_unit)(0, self.picture);
            (gl.bind_buffers)(gl::SHADER_STORAGE_BUFFER, 0, 4, self.buffers.as_ptr());
            (gl.dispatch_compute)(tiles.width, tiles.height, 1);
            (gl.memory_barrier)(gl::ALL_BARRIER_BITS);
            (gl.bind_buffers)(gl::SHADER_STORAGE_BUFFER, 0, 4, null());
            (gl.bind_texture_unit)(0, 0);
            (gl.use_program)(0);
        }
    }

    /// Reads the shader's `places`, which are those of these `tiles`.
    fn sent_tiles(&self, tiles: Rect, places: &[u32]) -> Vec<SentTile> {
        let indices = tiles.rows(self.size.width.div_ceil(TILE)).flatten();
        let sent = indices.zip(places).filter(|(_, place)| *place & IS_SENT != 0);
        let describe = |(index, place): (usize, &u32)| SentTile {
            index: index as u32,
            offset: (place & !(IS_SENT | IS_YUV)).saturating_mul(WORD_BYTES as u32),
            is_yuv: place & IS_YUV != 0,
        };
        sent.map(describe).collect()
    }
}
