//! Every cap and deadline, each with its reason.

use std::ops::RangeInclusive;
use std::time::Duration;

// The display

/// The virtio-gpu display-info reply has room for this many heads.
pub const MAX_HEADS: usize = 16;
/// Width or height of a mode. Linux ignores EDID timings below 64 and modes above 8192.
pub const MODE_SIDE: RangeInclusive<u32> = 64..=8192;
/// Flushed rectangles kept apart on a head. One more captures them, since merging would show
/// pixels between them that were never flushed.
pub const MAX_DAMAGE_RECTS: usize = 32;
/// Linux turns a head off for a moment at every mode change; viewers should not see that.
pub const BLANK_DELAY: Duration = Duration::from_millis(150);

// The guest

/// crosvm's default, and the most that virtio allows.
pub const MAX_QUEUE_SIZE: u16 = 32768;
/// Mesa submits at most 264 KiB at once. The longest backing list takes 16 MiB.
pub const MAX_COMMAND_BYTES: usize = 17 << 20;
/// Enough for a 4 GiB resource scattered in single pages.
pub const MAX_BACKING_ENTRIES: usize = 1 << 20;
/// Backing entries of all resources together: 16 GiB of scattered pages, in 200 MiB of lists.
pub const MAX_TOTAL_BACKING_ENTRIES: usize = 4 << 20;
/// Width or height of a 2D resource: four of the largest heads side by side.
pub const MAX_RESOURCE_SIDE: u32 = 32768;
/// Large games hold a few tens of thousands.
pub const MAX_RESOURCES: usize = 1 << 18;
/// One for each guest process that opens the GPU.
pub const MAX_CONTEXTS: usize = 512;
/// Resources attached to contexts: each resource is in one or two.
pub const MAX_ATTACHMENTS: usize = 4 * MAX_RESOURCES;
/// Replies that wait for a fence or a stopped ring. Past this the control queue waits its turn.
pub const MAX_HELD_REPLIES: usize = 4096;
/// Replies are at most a few KiB, so buffer space past this is never written.
pub const MAX_REPLY_BYTES: usize = 64 << 10;
/// Drivers give a reply one or two buffers. Any past this many are left unused.
pub const MAX_REPLY_BUFFERS: usize = 64;
/// Commands between two looks at fences, captures and the VMM's requests.
pub const COMMAND_BATCH: usize = 64;

// The VMM

/// How long stopping a ring waits for fences. The whole VM is frozen meanwhile; a fence that takes
/// longer is answered after the ring restarts.
pub const DRAIN_DEADLINE: Duration = Duration::from_secs(2);
/// How long the guest's question about modes waits for the size of QEMU's window. Linux waits 5 s.
pub const WINDOW_DEADLINE: Duration = Duration::from_millis(500);
/// Pixels in one message to QEMU, which holds its global lock while it reads one.
pub const WINDOW_UPDATE_BYTES: usize = 1 << 20;

// The control API

/// How long a screenshot waits for a busy renderer.
pub const CAPTURE_DEADLINE: Duration = Duration::from_secs(30);
/// How long a subcommand waits for an answer that needs no waiting of its own.
pub const CLIENT_DEADLINE: Duration = Duration::from_secs(40);
/// The pause after a failed accept, which is usually for want of descriptors.
pub const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// Connections served at once; more wait to be accepted.
pub const MAX_CONTROL_CONNECTIONS: usize = 64;
/// How long a client may take to send the head of an HTTP request.
pub const REQUEST_DEADLINE: Duration = Duration::from_secs(10);

// The log

/// Lines that one part of the program may log at once.
pub const LOG_BURST: u32 = 40;
/// After a burst, a part earns one more line in this time.
pub const LOG_REFILL: Duration = Duration::from_secs(5);
/// The renderer quotes whole guest shaders in its errors.
pub const MAX_LOG_LINE: usize = 500;
