//! This crate's caps and deadlines, each with its reason.

use std::ops::RangeInclusive;
use std::time::Duration;

use virtgpud_screen::limits::MAX_HEADS;

// The display

/// The flushed rectangles that a head keeps apart. One more forces a capture, since merging them
/// would show pixels between them that were never flushed.
pub const MAX_DAMAGE_RECTS: usize = 32;
/// How long a head stays lit after it was turned off. Linux turns a head off for a moment at every
/// mode change, and viewers should not see that.
pub const BLANK_DELAY: Duration = Duration::from_millis(150);

// The guest

/// The entries of a queue over vhost-user. This is crosvm's default, and the most that virtio allows.
pub const MAX_QUEUE_SIZE: u16 = 32768;
/// The entries of each queue over vfio-user, as many as QEMU gives a control queue with 3D. Drivers
/// take all that they are offered.
pub const PCI_QUEUE_SIZE: u16 = 256;
/// The entries of one resource's backing: enough for a 4 GiB resource scattered in single pages.
pub const MAX_BACKING_ENTRIES: usize = 1 << 20;
/// Backing entries of all resources together: 16 GiB of scattered pages, in 352 MiB of lists. An
/// entry counts once for each region of guest memory that it lies in.
pub const MAX_TOTAL_BACKING_ENTRIES: usize = 4 << 20;
/// The width or height of a 2D resource: four of the largest heads side by side.
pub const MAX_RESOURCE_SIDE: u32 = 32768;
/// The resources that a guest may have. Large games hold a few tens of thousands.
pub const MAX_RESOURCES: usize = 1 << 18;
/// The contexts that a guest may have. It makes one for each process that opens the GPU.
pub const MAX_CONTEXTS: usize = 512;
/// How many of the contexts may each be a process, with the threads of a Vulkan driver.
pub const MAX_CONTEXT_PROCESSES: usize = 64;
/// The fence timelines of a context, as virtio-gpu defines them.
pub const MAX_RINGS: u8 = 64;
/// The host blobs that a guest may have. Each holds a descriptor, in the device and in the renderer.
/// Vulkan promises programs 4096 allocations.
pub const MAX_HOST_BLOBS: usize = 8192;
/// The buffers that a context may have described without creating their blobs. Linux sends each
/// description just before its blob, so only a program's other threads come between the two.
pub const MAX_BLOB_BUFFERS: usize = 256;
/// The blobs that may be mapped at once over vhost-user. QEMU sends each mapping back as a region of guest memory,
/// and vhost-user has 509 of those in all.
pub const MAX_BLOB_MAPPINGS: usize = 448;
/// The unit in which a VMM maps blobs.
pub const PAGE_BYTES: u64 = 4096;
/// The attachments of resources to contexts, all together. A resource is usually in one or two.
pub const MAX_ATTACHMENTS: usize = 4 * MAX_RESOURCES;
/// Replies that wait for a fence or a stopped ring. Past this the control queue waits its turn.
pub const MAX_HELD_REPLIES: usize = 4096;
/// The room that is used for one reply. Replies have a few KiB at most, so no more is ever written.
pub const MAX_REPLY_BYTES: usize = 64 << 10;
/// The buffers that are used for one reply. Drivers give it one or two.
pub const MAX_REPLY_BUFFERS: usize = 64;
/// The requests that a device takes from one queue before it turns to other work, such as fences,
/// captures and the VMM's requests.
pub const COMMAND_BATCH: usize = 64;

// The VMM

/// How long stopping a ring waits for fences. The whole VM is frozen meanwhile; a fence that takes
/// longer is answered after the ring restarts.
pub const DRAIN_DEADLINE: Duration = Duration::from_secs(2);
/// How long the guest's question about modes waits for the size of QEMU's window. Linux waits 5 s.
pub const WINDOW_DEADLINE: Duration = Duration::from_secs(1);
/// The pixels in one message to QEMU's window. QEMU holds its global lock while it reads one, and they
/// should stay in the cache from our copy to the kernel's.
pub const WINDOW_UPDATE_BYTES: usize = 256 << 10;
/// The send buffer of the socket to QEMU's window, large enough that its two ends seldom wait for
/// each other.
pub const WINDOW_BUFFER_BYTES: usize = 1 << 20;
/// The size of the host-visible memory, which follows `--max-memory`. It is only address space.
/// SeaBIOS would lay a smaller one over the memory of the ISA card that shows the boot screen.
pub const APERTURE_BYTES: RangeInclusive<u64> = 1 << 30..=64 << 30;
/// The most host-visible memory over vfio-user. Its BAR must fit beside the guest's RAM, also where
/// physical addresses have only 36 bits.
pub const MAX_PREMAPPED_BYTES: u64 = 16 << 30;
/// The host-visible memory over vfio-user is a multiple of this, and so of any host's pages.
pub const PREMAPPED_UNIT_BYTES: u64 = 2 << 20;
/// What saved state may hold beyond `--max-memory`: every backing entry, and the cursors.
pub const STATE_OVERHEAD_BYTES: u64 = 128 << 20;
/// Saved state is written in pieces of this size, which stay in the CPU's cache.
pub const STATE_BUFFER_BYTES: usize = 256 << 10;
/// How often a guest that cloud-hypervisor has paused is interrupted, to find out whether it runs again.
pub const RESUME_PROBE_INTERVAL: Duration = Duration::from_millis(50);
/// How long saving or restoring may take, beyond the renderer's timeout for the guest's last work.
pub const STATE_DEADLINE: Duration = Duration::from_secs(30);

// The renderer

/// How long a new renderer may take to say that it works, with the longest backoff and Venus's probe.
pub const RENDERER_START_DEADLINE: Duration = Duration::from_secs(90);
/// How often the device checks on a renderer that owes it an answer or a fence.
pub const STALL_TICK: Duration = Duration::from_millis(250);
/// The requests that the renderer has not done yet. Past this, commands wait in the ring.
pub const MAX_RENDERER_REQUESTS: usize = 1 << 16;
/// The bytes of the requests that the renderer has not done yet. Past this, commands wait too.
pub const MAX_RENDERER_BACKLOG_BYTES: usize = 64 << 20;
/// A stream of this many words goes to the renderer at once, which then runs it while the next is checked.
pub const LONG_STREAM_WORDS: usize = 4096;
/// The state of all OpenGL contexts may take `--max-memory` divided by this. The device keeps it twice.
pub const SHADOW_DIVISOR: u64 = 4;
/// How long a renderer that has failed may take to stop, and then to save each resource.
pub const RESCUE_STEP_DEADLINE: Duration = Duration::from_secs(3);
/// How long the whole rescue may take. What is not saved by then is lost.
pub const RESCUE_DEADLINE: Duration = Duration::from_secs(30);
/// A saved pixel has at most this many times the bytes of the guest's format. Only what is used takes memory.
pub const SAVED_BYTES_FACTOR: u64 = 4;
/// The resources that one request fills in a new renderer. Each request holds a descriptor.
pub const LOADS_AT_ONCE: usize = 256;
/// How long a move waits for a moment at which no query or stream-out is under way. Programs end those
/// within a frame.
pub const MAX_MOVE_DELAY: Duration = Duration::from_secs(2);
/// How many of the things that a renderer lacks are named when a move to it is refused. There can be hundreds.
pub const MAX_NAMED_LACKS: usize = 12;
/// After this many rebuilds in a row that get nowhere, all contexts are given up.
pub const MAX_FRUITLESS_REBUILDS: u32 = 3;
/// Readbacks that may be under way at once, unless one alone is larger: two frames of 1080p.
pub const READBACK_BYTES: u64 = 16 << 20;
/// A 2D resource moves into the renderer in bands of this many pixels.
pub const UPLOAD_PIXELS: u32 = 1 << 18;
/// How old the last picture of a 3D guest may get while nobody watches. If the renderer is killed,
/// that picture is all that is left.
pub const UNWATCHED_INTERVAL: Duration = Duration::from_secs(1);
/// Resources that are dma-bufs for a window, each with a descriptor. A head flips between a few.
pub const MAX_EXPORTS: usize = 8 * MAX_HEADS;
/// The renderer's memory is no longer measured once it has had nothing to do for this long.
pub const QUIET_AFTER: Duration = Duration::from_secs(1);

// The console

/// Tiles that the console may hold: 4 GiB, or a different 5K frame for every viewer.
pub const MAX_LENT_TILES: usize = 1 << 18;
/// How long a capture waits for a busy renderer, before the last picture is given as stale.
pub const STALE_AFTER: Duration = Duration::from_secs(2);

// Input

/// How long a report counts as under way if the guest's driver does not hand its buffers back.
pub const INPUT_RETURN_DEADLINE: Duration = Duration::from_secs(1);

// The guest's agent

/// The most that the guest may write to the agent's port at once. Linux stays below 32 KiB.
pub const MAX_PORT_WRITE_BYTES: usize = 1 << 20;

// Sound

/// How late a period may begin and still be made up for. Catching up on more at once would empty
/// the guest's buffer.
pub const SOUND_CATCH_UP: Duration = Duration::from_millis(40);
/// How much of a microphone's sound is kept in reserve, to ride out a late packet: 80 ms.
pub const VOICE_RESERVE_SAMPLES: usize = 80 * 48;
/// When more than these 400 ms wait, the guest skips ahead.
pub const MAX_VOICE_LAG_SAMPLES: usize = 400 * 48;

// Taps, which get every flush for a wait or a recording

/// The flushes that may wait in a tap. Past this, the guest waits.
pub const TAP_FRAMES: usize = 4;
/// The flushes for a tap that a stuck renderer may owe. Past this, the guest waits too.
pub const MAX_OWED_FLUSHES: usize = 32;
