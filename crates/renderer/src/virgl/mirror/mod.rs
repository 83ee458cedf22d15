//! The mirrors of heads on a GPU, through which only the tiles that have changed cross the bus.
//!
//! `objects` has one mirror's textures and buffers, `tiles.comp` is the work that the GPU does on them, and
//! `trial` checks at the start that this driver does that work right.

mod objects;
mod trial;

use std::collections::HashMap;
use std::time::Instant;

use log::warn;
use virtgpud_ipc::renderer::{MirrorRead, SentTile};
use virtgpud_screen::{Frame, Rect};
use virtgpud_virgl::format::{B8G8R8A8_UNORM, B8G8R8X8_UNORM, R8G8B8A8_UNORM, R8G8B8X8_UNORM};

use self::objects::{Mirror, Program};
pub use self::trial::try_mirrors;
use super::contents::Object;
use super::gl::Functions;
use crate::error::Result;
use crate::limits::MAX_MIRRORED_BYTES;

/// The formats whose red, green and blue every driver keeps as such. Others are read back whole.
const FORMATS: [u32; 4] = [B8G8R8A8_UNORM, B8G8R8X8_UNORM, R8G8B8A8_UNORM, R8G8B8X8_UNORM];

/// Every function here needs virglrenderer's own context to be current, with its state at the defaults.
pub struct Mirrors {
    gl: Functions,
    program: Program,
    /// The mirrors by their heads, each with its generation.
    of_heads: HashMap<usize, (u64, Mirror)>,
    started: Instant,
}

impl Mirrors {
    /// # Safety
    ///
    /// See [`Mirrors`].
    pub unsafe fn new(gl: Functions) -> Result<Self> {
        // SAFETY: the caller says that there is a context.
        let program = unsafe { Program::compile(&gl)? };
        Ok(Self { gl, program, of_heads: HashMap::new(), started: Instant::now() })
    }

    /// Draws `source`, which is an area of a texture, into the mirror, and writes the tiles that the device lacks to
    /// `room`. Returns `None` if the head has no mirror, and must be read back plainly.
    ///
    /// # Safety
    ///
    /// See [`Mirrors`].
    pub unsafe fn read(
        &mut self,
        read: MirrorRead,
        source: Option<(Object, Rect)>,
        room: &mut [u8],
    ) -> Option<Vec<SentTile>> {
        let size = read.shown.size();
        // SAFETY: the caller says that there is a context.
        unsafe {
            let is_useful = |(generation, mirror): &(u64, Mirror)| {
                *generation == read.generation && mirror.size() == size
            };
            let can_mirror = source.is_none_or(|(object, _)| {
                FORMATS.contains(&object.texture.format())
                    && object.texture.picture_format().is_some()
            });
            if !can_mirror || !self.of_heads.get(&read.head).is_some_and(is_useful) {
                self.forget(read.head);
                let is_whole = source.is_some_and(|(_, area)| area == read.shown);
                if !can_mirror
                    || !is_whole
                    || self.bytes() + Frame::bytes(size) > MAX_MIRRORED_BYTES
                {
                    return None;
                }
                self.of_heads.insert(read.head, (read.generation, Mirror::new(&self.gl, size)));
            }
            let (_, mirror) = self.of_heads.get_mut(&read.head)?;
            let now = self.started.elapsed();
            let tiles = mirror.read(&self.gl, self.program, read, source, now, room);
            if let Err(cause) = &tiles {
                warn!("head {} is read back whole: {cause}", read.head);
                self.forget(read.head);
            }
            tiles.ok()
        }
    }

    /// Frees the mirror of `head`, if it has one.
    ///
    /// # Safety
    ///
    /// See [`Mirrors`].
    pub unsafe fn forget(&mut self, head: usize) {
        if let Some((_, mirror)) = self.of_heads.remove(&head) {
            // SAFETY: the caller says that there is a context.
            unsafe { mirror.delete(&self.gl) };
        }
    }

    /// The bytes of the frames that have a mirror.
    fn bytes(&self) -> u64 {
        self.of_heads.values().map(|(_, mirror)| Frame::bytes(mirror.size())).sum()
    }
}
