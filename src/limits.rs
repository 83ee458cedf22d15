//! Every cap and deadline, each with its reason.

use std::ops::RangeInclusive;
use std::time::Duration;

// The display

/// The virtio-gpu display-info reply has room for this many heads.
pub const MAX_HEADS: usize = 16;
/// Width or height of a mode. Linux ignores EDID timings below 64 and modes above 8192.
pub const MODE_SIDE: RangeInclusive<u32> = 64..=8192;
pub const MAX_REFRESH_RATE: u32 = 240;
/// Flushed rectangles kept apart on a head. One more captures them, since merging would show
/// pixels between them that were never flushed.
pub const MAX_DAMAGE_RECTS: usize = 32;
/// Linux turns a head off for a moment at every mode change; viewers should not see that.
pub const BLANK_DELAY: Duration = Duration::from_millis(150);
/// How long a monitor stays unplugged if the guest does not turn its head off.
pub const REPLUG_DEADLINE: Duration = Duration::from_secs(2);
/// The pause between two fetches of the boot screen, each of which holds QEMU up for a moment.
pub const BOOT_SCREEN_INTERVAL: Duration = Duration::from_millis(50);

// The guest

/// crosvm's default, and the most that virtio allows.
pub const MAX_QUEUE_SIZE: u16 = 32768;
/// Mesa submits at most 264 KiB at once. The longest backing list takes 16 MiB.
pub const MAX_COMMAND_BYTES: usize = 17 << 20;
/// Enough for a 4 GiB resource scattered in single pages.
pub const MAX_BACKING_ENTRIES: usize = 1 << 20;
/// Backing entries of all resources together: 16 GiB of scattered pages, in 224 MiB of lists. An
/// entry counts once for each region of guest memory that it lies in.
pub const MAX_TOTAL_BACKING_ENTRIES: usize = 4 << 20;
/// Width or height of a 2D resource: four of the largest heads side by side.
pub const MAX_RESOURCE_SIDE: u32 = 32768;
/// Large games hold a few tens of thousands.
pub const MAX_RESOURCES: usize = 1 << 18;
/// One for each guest process that opens the GPU.
pub const MAX_CONTEXTS: usize = 512;
/// Each is a process, with the threads of a Vulkan driver.
pub const MAX_VULKAN_CONTEXTS: usize = 64;
/// Fence timelines of a context, as virtio-gpu defines them.
pub const MAX_RINGS: u8 = 64;
/// Each holds a descriptor, in the device and in the renderer. Vulkan promises programs 4096 allocations.
pub const MAX_HOST_BLOBS: usize = 8192;
/// QEMU sends each back as a region of guest memory, and vhost-user has 509 of those in all.
pub const MAX_BLOB_MAPPINGS: usize = 448;
/// The unit in which a VMM maps blobs.
pub const PAGE_BYTES: u64 = 4096;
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
pub const WINDOW_DEADLINE: Duration = Duration::from_secs(1);
/// Pixels in one message to QEMU, which holds its global lock while it reads one. They should
/// stay in the cache from our copy to the kernel's.
pub const WINDOW_UPDATE_BYTES: usize = 256 << 10;
/// What that socket may hold, so that its two ends seldom wait for each other.
pub const WINDOW_BUFFER_BYTES: usize = 1 << 20;

/// The size of the host-visible memory, which follows `--max-memory`. It is only address space.
/// SeaBIOS would lay a smaller one over the memory of the ISA card that shows the boot screen.
pub const APERTURE_BYTES: RangeInclusive<u64> = 1 << 30..=64 << 30;
/// What saved state may hold beyond `--max-memory`: every backing entry, and the cursors.
pub const STATE_OVERHEAD_BYTES: u64 = 128 << 20;
/// How long saving or restoring waits for the gpu thread.
pub const STATE_DEADLINE: Duration = Duration::from_secs(30);
/// Regions of guest memory over vfio-user: as many as vhost-user allows.
pub const MAX_MEMORY_REGIONS: usize = 509;

// The renderer

/// How long a driver may take to show that it works.
pub const PROBE_DEADLINE: Duration = Duration::from_secs(30);
/// How long the self-test waits for any one answer.
pub const SELFTEST_DEADLINE: Duration = Duration::from_secs(20);
/// From when `status` calls a renderer stuck. Compiling a large shader takes a second or two.
pub const STUCK_AFTER: Duration = Duration::from_secs(5);
/// How long a new renderer may take to say that it works, with the longest backoff and Venus's probe.
pub const RENDERER_START_DEADLINE: Duration = Duration::from_secs(90);
/// How often the device looks at a renderer that owes it something.
pub const STALL_TICK: Duration = Duration::from_millis(250);
/// Requests that the renderer has not done, and their bytes. Past either, commands wait in the ring.
pub const MAX_RENDERER_REQUESTS: usize = 1 << 16;
pub const MAX_RENDERER_BACKLOG_BYTES: usize = 64 << 20;
/// The renderer keeps its answers back for this long, so that one wake-up serves a batch.
pub const ANSWER_DELAY: Duration = Duration::from_millis(1);
/// Readbacks that may be under way at once, unless one alone is larger: two frames of 1080p.
pub const READBACK_BYTES: u64 = 16 << 20;
/// A 2D resource moves into the renderer in bands of this many pixels.
pub const UPLOAD_PIXELS: u32 = 1 << 18;
/// How old the last picture of a 3D guest may get while nobody watches. It is what a hang leaves.
pub const UNWATCHED_INTERVAL: Duration = Duration::from_secs(1);
/// Resources that are dma-bufs for a window, each with a descriptor. A head flips between a few.
pub const MAX_EXPORTS: usize = 8 * MAX_HEADS;

// The renderer's memory, which is what it holds beyond what it needs to start

/// A smaller `--max-memory` counts as this here, since a context and its shaders need some room.
pub const MIN_RENDERER_MEMORY: u64 = 128 << 20;
/// In percent of `--max-memory`: past this, new contexts are refused.
pub const NEW_CONTEXT_PERCENT: u64 = 125;
/// Past this, the context that holds the most beside its resources is ended.
pub const END_CONTEXT_PERCENT: u64 = 150;
/// Past this, the whole renderer is replaced.
pub const END_RENDERER_PERCENT: u64 = 175;
/// A stream is run in pieces of about this many words, with a look at the memory after each.
pub const STREAM_PIECE_WORDS: usize = 16 << 10;
/// The supervisor looks again before the renderer could reach its limit at this many bytes a second,
pub const FASTEST_GROWTH: f64 = 8e9;
/// but within this range.
pub const MEMORY_POLL: RangeInclusive<Duration> = Duration::from_millis(4)..=Duration::from_secs(1);
/// It stops looking when the renderer has had nothing to do for this long.
pub const QUIET_AFTER: Duration = Duration::from_secs(1);

// Host GPUs

/// VMs on one host GPU, whatever the user allows.
pub const MAX_LEASES: u32 = 1024;
/// How long a start waits for another's turn at the pool, which takes a millisecond.
pub const POOL_DEADLINE: Duration = Duration::from_secs(2);

// Our processes

/// What a channel reads at once, and the most that it gathers for one write.
pub const CHANNEL_BUFFER_BYTES: usize = 32 << 10;
/// The console's first message has the most: a listener for each head, and a few more.
pub const MAX_MESSAGE_DESCRIPTORS: usize = MAX_HEADS + 16;
/// How long the console waits for an answer from another process, which takes microseconds.
pub const CALL_DEADLINE: Duration = Duration::from_secs(10);
/// A child that fails sooner than this after its start is restarted only after a pause.
pub const STEADY_UPTIME: Duration = Duration::from_secs(10);
/// That pause doubles with each such failure, within this range.
pub const RENDERER_BACKOFF: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_secs(5);
/// The same for the console, which should be back within a second whatever went before.
pub const CONSOLE_BACKOFF: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_millis(500);
/// How often the supervisor asks a console or a gateway whether it is there.
pub const PING_INTERVAL: Duration = Duration::from_secs(2);
/// After this many of those intervals without an answer, it is replaced.
pub const MAX_SILENT_INTERVALS: u32 = 5;
/// How long a killed process is waited for. One that is stuck in a GPU's driver may never end.
pub const KILL_DEADLINE: Duration = Duration::from_secs(1);
/// Tiles that the console may hold: 4 GiB, or a different 5K frame for every viewer.
pub const MAX_LENT_TILES: usize = 1 << 18;
/// The console returns tiles once it has this many, which saves a message for each typed letter.
pub const RETURN_BATCH: usize = 32;
/// The device sends a head's updates ahead until they come to this many tiles, so that it need not be
/// woken to hear of each typed letter again.
pub const UPDATE_CREDIT: usize = 16;

// The control API

/// How long a capture waits for a busy renderer, before the last picture is given as stale.
pub const STALE_AFTER: Duration = Duration::from_secs(2);
/// How long the console waits for that, should the device itself be stopped.
pub const CAPTURE_DEADLINE: Duration = Duration::from_millis(2500);
/// How long a subcommand waits for an answer that needs no waiting of its own.
pub const CLIENT_DEADLINE: Duration = Duration::from_secs(40);
/// The pause after a failed accept, which is usually for want of descriptors.
pub const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// Viewers together get one in this many of the descriptors that the console may have, and so do
/// clients of the API.
pub const DESCRIPTOR_SHARES: u64 = 8;
/// Connections served at once; more wait to be accepted.
pub const MAX_CONTROL_CONNECTIONS: usize = 64;
/// How long a client may take to send the head of an HTTP request.
pub const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// The longest such head, and the most of a body that is read at once.
pub const HTTP_BUFFER_BYTES: usize = 128 << 10;
/// How long a list of VMs waits for one of them.
pub const GLANCE_DEADLINE: Duration = Duration::from_secs(3);
/// The longer side of a thumbnail, at the most.
pub const THUMBNAIL_SIDE: u32 = 480;

// Those who have not logged in

/// VNC handshakes and web connections at once. One more takes the place of the oldest.
pub const MAX_HANDSHAKES: usize = 128;
/// The same from one remote host, so that it cannot take every place. A browser opens six.
pub const MAX_HANDSHAKES_PER_HOST: usize = 16;
/// The whole VNC handshake, during which a person reads a certificate and types a password.
pub const LOGIN_DEADLINE: Duration = Duration::from_secs(120);
/// Failed logins from one host before it is locked out.
pub const FREE_LOGIN_FAILURES: u32 = 5;
/// A lockout doubles with each further failure, within this range.
pub const LOGIN_LOCKOUT: RangeInclusive<Duration> =
    Duration::from_secs(5)..=Duration::from_secs(300);
/// How long after its last failure a host is forgiven.
pub const LOGIN_MEMORY: Duration = Duration::from_secs(900);
/// Hosts whose failures are counted apart.
pub const MAX_SUSPECTS: usize = 1024;
/// About 96 bits, if they are random.
pub const MIN_TOKEN_LENGTH: usize = 16;

// The gateway

/// Connections that are not WebSockets, in all and from one remote host. A browser opens six.
pub const MAX_GATEWAY_CONNECTIONS: usize = 1024;
pub const MAX_GATEWAY_CONNECTIONS_PER_HOST: usize = 256;
/// WebSockets of one person or one share link. A page has one for each head, and two more.
pub const MAX_SOCKETS_PER_VISITOR: usize = 256;
/// WebSockets of one kind that all watchers of a machine have. The rest are for those in control.
pub const MAX_WATCHERS: usize = MAX_VIEWERS * 3 / 4;
/// How many events one person or link may put in the audit log at once.
pub const AUDIT_BURST: u32 = 2048;
/// After that burst, they get one event in this time, which comes to at most 6 MiB a day.
pub const AUDIT_GAP: Duration = Duration::from_secs(10);
/// Those events are handed out this many together, since a page needs several to connect.
pub const AUDIT_RATION: u32 = 8;
/// The gateway is healthy while its audit log has room for this much more.
pub const AUDIT_ROOM_BYTES: u64 = 4096;
/// How often an open console checks that its visitor may still be there.
pub const ACCESS_POLL: Duration = Duration::from_millis(200);
/// The pause between two guesses from a host that has used up its free ones.
pub const LOGIN_PACE: Duration = Duration::from_secs(2);
/// Logins from one address that wait for their turn. Each holds a connection.
pub const MAX_WAITING_LOGINS: usize = 8;
/// In characters.
pub const PASSWORD_LENGTH: RangeInclusive<usize> = 8..=1024;
/// A person's browsers. One more ends the oldest login.
pub const MAX_LOGINS_PER_PERSON: usize = 32;
pub const MAX_SHARES_PER_PERSON: usize = 100;
/// An expired login or link is stored for this much longer, in case the clock is ahead.
pub const EXPIRED_KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// This many of each are stored whatever the clock says.
pub const EXPIRED_KEPT: usize = 256;
/// The spare state file has room for this much more than the state, for a narrower but longer right.
pub const STATE_SLACK_BYTES: u64 = 16 << 10;
/// The state file, in which a login takes some 200 bytes.
pub const MAX_STATE_BYTES: usize = 16 << 20;
/// A login, or a request for a share link.
pub const MAX_FORM_BYTES: usize = 8 << 10;
/// How long a person has for logging in at an OpenID provider.
pub const OPENID_DEADLINE: Duration = Duration::from_secs(600);
/// How long a provider's addresses are trusted without asking again.
pub const OPENID_CACHE: Duration = Duration::from_secs(60);
/// A backend's status, or an answer of a provider.
pub const MAX_ANSWER_BYTES: usize = 256 << 10;
/// Pods in one answer of Kubernetes, and the bytes of that answer.
pub const POD_PAGE: (usize, usize) = (100, 8 << 20);
pub const MAX_PODS: usize = 5000;
/// How often the Pods are listed when nobody asks. A new one waits so long for its token.
pub const POD_POLL: Duration = Duration::from_secs(5);
/// From the start of a connection to another host to the head of its answer.
pub const DIAL_DEADLINE: Duration = Duration::from_secs(10);
/// How long what is known of a machine counts as current.
pub const STATUS_AGE: Duration = Duration::from_secs(1);
/// How long the page's list waits for something newer than that.
pub const LIST_PATIENCE: Duration = Duration::from_millis(500);
/// The same age for a VNC server's thumbnail, and for its state alone. Each costs a whole frame.
pub const VNC_THUMBNAIL_AGE: Duration = Duration::from_secs(3);
pub const VNC_STATE_AGE: Duration = Duration::from_secs(30);
/// The pause after a login to a VNC server has failed for a wrong setting. TigerVNC shuts out a host
/// that is quicker.
pub const VNC_REFUSAL_AGE: Duration = Duration::from_secs(300);
/// How long a thumbnail waits for more of a screen that comes in parts.
pub const VNC_PART_DEADLINE: Duration = Duration::from_secs(2);
/// Thumbnails of VNC servers that are made at once.
pub const MAX_VNC_THUMBNAILS: usize = 8;
/// Updates of a VNC server that a page has not drawn yet.
pub const VNC_UPDATES_IN_FLIGHT: usize = 2;
/// The pause after each character that is typed at a VNC server.
pub const VNC_TYPE_DELAY: Duration = Duration::from_millis(12);
/// What is passed on at once between a backend and a browser.
pub const RELAY_BYTES: usize = 32 << 10;
/// A person's looks at one machine's thumbnail make one line of the audit log in this time.
pub const THUMBNAIL_AUDIT_GAP: Duration = Duration::from_secs(3600);

// Viewers

/// Each holds one frame and its encoders.
pub const MAX_VIEWERS: usize = 64;
/// Real viewers list about thirty.
pub const MAX_ENCODINGS: usize = 1024;
/// A viewer's message with its clipboard, which may be compressed.
pub const MAX_CLIPBOARD_BYTES: usize = 1 << 20;
/// A text on its way from or to a viewer.
pub const MAX_CLIPBOARD_TEXT_BYTES: usize = 4 << 20;
/// A viewer hears of the guest's copies no more often than this.
pub const CLIPBOARD_GAP: Duration = Duration::from_millis(100);
/// Messages that wait while an update is written. Past this the viewer is not read from.
pub const MAX_QUEUED_MESSAGES: usize = 256;
/// Half a second of frames, for the longest links.
pub const MAX_UPDATES_IN_FLIGHT: usize = 32;
/// The delay that we accept on top of a link's own, to keep it busy.
pub const QUEUE_ALLOWANCE: Duration = Duration::from_millis(10);
/// The quality of moving pictures is lowered until one takes no longer than this on a full link.
pub const FRAME_ON_LINK: Duration = Duration::from_millis(33);
/// A still picture that could take longer than this on the link may go lossily first.
pub const STILL_ON_LINK: Duration = Duration::from_millis(500);
/// Its exact repaint goes in parts of this long, between which a typed letter gets through.
pub const REPAINT_ON_LINK: Duration = Duration::from_millis(50);
/// Unsent bytes in a TCP socket. More would only be a queue of stale frames.
pub const UNSENT_BYTES: u32 = 128 << 10;
/// What is buffered between the writer of updates and a WebSocket.
pub const UPDATE_CHUNK_BYTES: usize = 256 << 10;
/// The most that a thread encodes exactly in one go: a few milliseconds, and at worst a megabyte.
pub const EXACT_BATCH_PIXELS: usize = 256 << 10;
/// The cores that encode for one viewer. More would only wait for its link.
pub const MAX_VIEWER_CORES: usize = 8;
/// An update with this many tiles to compare is planned on the network thread, in some 50 µs.
pub const INLINE_TILES: usize = 16;
/// An update this small is encoded on the network thread, which is quicker than handing it over.
pub const INLINE_PIXELS: usize = 128 * 128;
/// How long an area must stand still before it is repainted exactly.
pub const SETTLE_TIME: Duration = Duration::from_millis(300);
/// Silence after which TCP checks that a viewer is still there, so that its keys get released.
pub const KEEPALIVE: Duration = Duration::from_secs(30);
/// Silence after which a WebSocket is pinged. Proxies cut one after 60 s, and some after 30.
pub const PING_AFTER: Duration = Duration::from_secs(20);
/// A page sees only whole messages, so on a slow link these must be short to be a sign of life.
pub const WEBSOCKET_MESSAGE_BYTES: usize = 32 << 10;
/// What a WebSocket has not sent yet. The largest message is a period of sound.
pub const MAX_WEBSOCKET_BACKLOG_BYTES: usize = 1 << 20;
/// Clipboards on their way from pages, each of which is held whole.
pub const MAX_CLIPBOARD_UPLOADS: usize = 4;
/// The largest gets through in this time at 1 Mbit/s.
pub const CLIPBOARD_UPLOAD_DEADLINE: Duration = Duration::from_secs(300);
/// How often a page is shown that its link works, and told what has changed about the VM.
pub const PAGE_BEAT: Duration = Duration::from_millis(500);
/// A page's input counts for this long after a ping that it has answered was sent. The page waits a
/// little longer before it calls its link dead, so nothing that it has given up for lost can arrive.
pub const PAGE_SILENCE: Duration = Duration::from_secs(4);
/// How long a backend that is stopping gives its console to tell the pages so.
pub const STOP_NOTICE_DEADLINE: Duration = Duration::from_millis(250);
/// A page hears how far its text has been typed no more often than this.
pub const TYPING_REPORT_GAP: Duration = Duration::from_millis(100);
/// The largest picture that OpenH264 encodes.
pub const MAX_VIDEO_WIDTH: u32 = 3840;
pub const MAX_VIDEO_HEIGHT: u32 = 2160;

// Input

/// Reports that wait for one device. Past this, only releases are queued.
pub const MAX_INPUT_REPORTS: usize = 8192;
/// An event of virtio-input, which is all that a guest sends such a device.
pub const INPUT_EVENT_BYTES: usize = 8;
/// The pause after a key or button. A guest program that reads every 50 ms then keeps up.
pub const KEY_GAP: Duration = Duration::from_millis(2);
/// From one change of a pointer's buttons to the next. libinput takes two within 25 ms for a contact
/// that bounces, and holds the second back, or drops it.
pub const BUTTON_GAP: Duration = Duration::from_millis(30);
/// How long a report counts as under way if the guest's driver does not hand its buffers back.
pub const INPUT_RETURN_DEADLINE: Duration = Duration::from_secs(1);
/// From pointing to a scripted click. Weston tells its clients of a pointer only once that has moved.
pub const HOVER_TIME: Duration = Duration::from_millis(150);
/// From the start of a drag to its end, unless the user says.
pub const DRAG_TIME: Duration = Duration::from_millis(400);
/// The pause between two moves of a drag: a frame.
pub const DRAG_STEP: Duration = Duration::from_millis(16);
/// Firmware polls a PS/2 keyboard, and QEMU buffers only 16 bytes for it.
pub const QMP_KEY_GAP: Duration = Duration::from_millis(15);
/// How often input is offered again to a paused QEMU.
pub const QMP_RETRY: Duration = Duration::from_millis(100);
/// How often we ask QEMU for a keyboard or tablet that it lacks.
pub const QMP_DEVICE_POLL: Duration = Duration::from_secs(1);
/// Its answers to us are a few bytes, and its events a few hundred.
pub const MAX_QMP_LINE: u64 = 64 << 10;
/// Serial ports that the guest has closed, and whose names we have yet to ask QEMU for.
pub const MAX_CLOSED_PORTS: usize = 32;
/// A text to type: a quarter of an hour's worth.
pub const MAX_TEXT_BYTES: usize = 64 << 10;
/// Texts that are being typed or wait their turn.
pub const MAX_WAITING_TEXTS: usize = 8;

// The guest's agent

/// A text or a PNG. A 4K picture fits even uncompressed.
pub const MAX_AGENT_CLIPBOARD_BYTES: usize = 32 << 20;
/// The pause after each of its messages. A real one sends a few when its user copies.
pub const AGENT_MESSAGE_GAP: Duration = Duration::from_millis(10);
/// The most that it can send, or have us send, on average.
pub const AGENT_BYTES_PER_SECOND: f64 = 64e6;
/// Messages that wait for it to read them.
pub const MAX_AGENT_MESSAGES: usize = 2;
/// How long it may take to answer, which includes asking the program that has copied.
pub const AGENT_DEADLINE: Duration = Duration::from_secs(20);
/// How long the keys of a paste wait for the guest to fetch the clipboard: briefly on a desktop that
/// has never done so by itself, and long on one that has.
pub const GRAB_PATIENCE: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_secs(3);
/// The same for the first paste of a login.
pub const FIRST_GRAB_PATIENCE: Duration = Duration::from_secs(1);
/// An agent that reads nothing for this long loses its connection.
pub const AGENT_STALL: Duration = Duration::from_secs(60);
/// A file goes in messages of this size, between which others get their turn.
pub const FILE_PIECE_BYTES: usize = 64 << 10;
/// From the last piece of a file to the guest's word that it has saved it.
pub const FILE_SAVE_DEADLINE: Duration = Duration::from_secs(300);
/// As on Linux's file systems.
pub const MAX_FILE_NAME_BYTES: usize = 255;
/// What the guest writes to our port at once. Linux stays below 32 KiB.
pub const MAX_PORT_WRITE_BYTES: usize = 1 << 20;

// Sound

/// Over a second. Linux makes periods of 10 to 80 ms.
pub const MAX_SOUND_PERIOD_BYTES: usize = 256 << 10;
/// The card makes up for this much lateness. More at once would empty the guest's buffer.
pub const SOUND_CATCH_UP: Duration = Duration::from_millis(40);
/// Periods that wait for a listener.
pub const MAX_SOUND_PERIODS: usize = 256;
/// A live listener skips sound that is older than this.
pub const SOUND_LAG: Duration = Duration::from_millis(500);
/// A period that is this late means that the guest has stopped playing.
pub const SILENCE_AFTER: Duration = Duration::from_millis(200);
/// The rates that a VNC viewer may ask for.
pub const VIEWER_SOUND_RATES: RangeInclusive<u32> = 4000..=192_000;

// Files

/// A config, password or token file.
pub const MAX_TEXT_FILE_BYTES: usize = 1 << 20;
/// `send` reads a file whole if it claims no more than this. Those in /proc and /sys claim a wrong size.
pub const SMALL_FILE_BYTES: u64 = 64 << 10;
/// What such a file may really hold.
pub const MAX_UNSIZED_FILE_BYTES: usize = 64 << 20;
/// A reference picture: 4K in 16-bit RGBA, stored without compression, is just under this.
pub const MAX_REFERENCE_BYTES: usize = 64 << 20;

// Waiting and recording

/// Longer times are mistakes, and could overflow a clock.
pub const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
pub const DEFAULT_WAIT: Duration = Duration::from_secs(30);
/// Pixels that one search for a picture may compare, which takes a few seconds.
pub const MAX_SEARCH_STEPS: u64 = 1 << 31;
/// How often a wait for a text looks whether the screen has changed.
pub const TEXT_POLL: Duration = Duration::from_millis(100);
/// How often a wait looks whether a stale picture has become a current one.
pub const STALE_POLL: Duration = Duration::from_millis(250);
/// Tesseract's table has some 50 bytes for each word.
pub const MAX_OCR_OUTPUT_BYTES: u64 = 16 << 20;
/// Tesseract reads a 4K screen in well under this.
pub const OCR_DEADLINE: Duration = Duration::from_secs(300);
/// A golden picture is written once the screen is the same as it was this long before.
pub const GOLDEN_SETTLE: Duration = Duration::from_secs(1);
/// Each costs an encoder.
pub const MAX_RECORDINGS: usize = 8;
/// Encoded frames that wait for a recording's client.
pub const RECORDING_CHUNKS: usize = 8;
/// Flushes that wait for a consumer of every frame. Past this the guest waits.
pub const TAP_FRAMES: usize = 4;
/// Flushes for such a consumer that a stuck renderer may owe. Past this the guest waits too.
pub const MAX_OWED_FLUSHES: usize = 32;
/// How long a recording that has been stopped waits for each of those.
pub const OWED_FLUSH_DEADLINE: Duration = Duration::from_secs(10);
/// How long its client waits for more. By then a console that hangs has been replaced too.
pub const RECORDING_END_DEADLINE: Duration = Duration::from_secs(15);
/// A client that reads nothing for this long loses its recording, so that the guest can go on.
pub const RECORDING_STALL: Duration = Duration::from_secs(30);
/// A still picture is repeated this often, which bounds what a crash can lose.
#[cfg(feature = "h264")]
pub const STILL_FRAME_INTERVAL: Duration = Duration::from_millis(500);
/// Players seek to key frames.
#[cfg(feature = "h264")]
pub const KEY_FRAME_INTERVAL: Duration = Duration::from_secs(5);

// Guests that we start

/// How often we look for a socket that another process is about to make.
pub const CHILD_POLL: Duration = Duration::from_millis(10);
/// A guest and its desktop, under emulation on a crowded runner.
pub const BOOT_DEADLINE: Duration = Duration::from_secs(300);
/// From SIGTERM to SIGKILL.
pub const STOP_DEADLINE: Duration = Duration::from_secs(5);
/// From one SIGTERM to the next. QEMU 10.0 hangs if one meets a QMP command, until it gets another.
pub const QEMU_REMINDER: Duration = Duration::from_secs(1);
/// A second signal within this time is the first once more, and not a user who has lost patience.
pub const SIGNAL_ECHO: Duration = Duration::from_millis(500);
/// How long `stop` waits: for the commands' traps, three recordings, QEMU and the backend.
pub const GUEST_STOP_DEADLINE: Duration = Duration::from_secs(180);
/// The end of a guest's console that is kept for a failure.
pub const MAX_CONSOLE_BYTES: usize = 4 << 20;
/// Folders that a guest shares with the host. Each takes one of 31 PCI slots.
pub const MAX_SHARED_FOLDERS: usize = 16;
/// A line of the console, or of the guest's init.
pub const MAX_GUEST_LINE: u64 = 4096;

// The log

/// Lines that one part of the program may log at once.
pub const LOG_BURST: u32 = 40;
/// After a burst, a part earns one more line in this time.
pub const LOG_REFILL: Duration = Duration::from_secs(5);
/// The renderer quotes whole guest shaders in its errors.
pub const MAX_LOG_LINE: usize = 500;
