//! This crate's caps, each with its reason.

// The sizes of virglrenderer's tables, which are Gallium's `PIPE_MAX_*`.
pub const MAX_ATTRIBS: usize = 32;
pub const MAX_COLOR_BUFS: usize = 8;
pub const MAX_CONSTANT_BUFFERS: usize = 32;
pub const MAX_HW_ATOMIC_BUFFERS: usize = 32;
pub const MAX_SAMPLERS: usize = 32;
pub const MAX_SHADER_BUFFERS: usize = 32;
pub const MAX_SHADER_IMAGES: usize = 32;
pub const MAX_SHADER_SAMPLER_VIEWS: usize = 128;
pub const MAX_SO_BUFFERS: usize = 4;
pub const MAX_SO_OUTPUTS: usize = 64;
pub const MAX_VIEWPORTS: usize = 16;

/// The words of a command's body. Its header counts them in 16 bits.
pub const MAX_BODY_WORDS: usize = u16::MAX as usize;
/// The text of one shader.
pub const MAX_SHADER_BYTES: usize = 8 << 20;
/// Once a checked stream is this long, the rest of the guest's is refused. Mesa submits at most 264 KiB
/// at once. Together with one more shader, this fits a request to the renderer.
pub const MAX_CHECKED_WORDS: usize = 2 << 20;
/// A replay is cut into streams of about this many words.
pub const REPLAY_PIECE_WORDS: usize = 256 << 10;
