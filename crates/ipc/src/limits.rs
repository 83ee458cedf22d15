//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

use virtgpud_screen::limits::MAX_HEADS;

/// The longest command of a guest. Mesa submits at most 264 KiB at once, and the longest backing list
/// takes 16 MiB.
pub const MAX_COMMAND_BYTES: usize = 17 << 20;
/// For the renderer's memory limits, a smaller `--max-memory` counts as this, since a context and its
/// shaders need some room.
pub const MIN_RENDERER_MEMORY: u64 = 128 << 20;
/// When the renderer holds this percentage of `--max-memory`, new contexts are refused.
pub const NEW_CONTEXT_PERCENT: u64 = 125;
/// At this percentage of `--max-memory`, the context that is most to blame is ended.
pub const END_CONTEXT_PERCENT: u64 = 150;
/// At this percentage of `--max-memory`, the whole renderer is replaced.
pub const END_RENDERER_PERCENT: u64 = 175;
/// What a channel reads at once, and the most that it gathers for one write.
pub const CHANNEL_BUFFER_BYTES: usize = 32 << 10;
/// The most descriptors in one message. The console's setup has a listener for each head, and a few more.
pub(crate) const MAX_MESSAGE_DESCRIPTORS: usize = MAX_HEADS + 16;
/// The device sends a head's updates ahead until they come to this many tiles, so that it need not be
/// woken to hear of each typed letter again.
pub const UPDATE_CREDIT: usize = 16;
/// A YUV tile that has stood still for this long is read back exactly. A viewer would repaint it a little later.
pub const YUV_LIFE: Duration = Duration::from_millis(200);
/// How long a backend that is stopping gives its console to tell the pages so.
pub const STOP_NOTICE_DEADLINE: Duration = Duration::from_millis(250);
/// The longest period of sound, which is over a second. Linux makes periods of 10 to 80 ms.
pub const MAX_SOUND_PERIOD_BYTES: usize = 256 << 10;
/// The longest message with a microphone's samples, which is a sixth of a second. The page sends 20 ms at a time.
pub const MAX_VOICE_BYTES: usize = 16 << 10;
/// The longest frame from the encoder. No H.264 frame is much longer than its picture, of 12 MiB at most.
pub(crate) const MAX_ENCODED_FRAME_BYTES: usize = 20 << 20;
/// The most recordings at once. Each costs an encoder.
pub const MAX_RECORDINGS: usize = 8;

/// The threshold on the renderer's memory that lies at `percent` of `--max-memory`, in bytes.
pub fn memory_limit(max_memory: u64, percent: u64) -> u64 {
    max_memory.max(MIN_RENDERER_MEMORY) / 100 * percent
}
