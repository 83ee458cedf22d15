//! The console's caps and deadlines, each with its reason.

use std::ops::RangeInclusive;
use std::time::Duration;

// The display

/// How long a monitor stays unplugged if the guest does not turn its head off.
pub const REPLUG_DEADLINE: Duration = Duration::from_secs(2);
/// The pause between two fetches of the boot screen, each of which holds QEMU up for a moment.
pub const BOOT_SCREEN_INTERVAL: Duration = Duration::from_millis(50);

// Our processes

/// How long the console waits for an answer from another process, which takes microseconds.
pub const CALL_DEADLINE: Duration = Duration::from_secs(10);
/// The console returns tiles once it has this many, which saves a message for each typed letter.
pub const RETURN_BATCH: usize = 32;

// The control API

/// How long the console waits for a capture, should the device itself be stopped. It then uses the last
/// picture, marked as stale.
pub const CAPTURE_DEADLINE: Duration = Duration::from_millis(2500);
/// The control connections that are served at once. More wait to be accepted.
pub const MAX_CONTROL_CONNECTIONS: usize = 64;
/// The longest name of a host GPU, which is that of a file in sysfs.
pub const MAX_GPU_ID_BYTES: usize = 255;

// Connections that have not logged in

/// The VNC handshakes and web connections that may be open at once. One more replaces the oldest.
pub const MAX_HANDSHAKES: usize = 128;
/// The share of [`MAX_HANDSHAKES`] that one remote host may use, so that it cannot keep others out.
/// A browser opens six connections.
pub const MAX_HANDSHAKES_PER_HOST: usize = 16;
/// How long a host is locked out after wrong passwords. It doubles with each further one, within this range.
pub const LOGIN_LOCKOUT: RangeInclusive<Duration> =
    Duration::from_secs(5)..=Duration::from_secs(300);

// Viewers

/// The longest clipboard message from a viewer, as it is on the wire, where it may be compressed.
pub const MAX_CLIPBOARD_BYTES: usize = 1 << 20;
/// The longest clipboard text that is taken from a VNC viewer or sent to one.
pub const MAX_CLIPBOARD_TEXT_BYTES: usize = 4 << 20;
/// A viewer hears of the guest's copies no more often than this.
pub const CLIPBOARD_GAP: Duration = Duration::from_millis(100);
/// The updates that a viewer may leave unacknowledged: half a second of frames, for the longest links.
pub const MAX_UPDATES_IN_FLIGHT: usize = 32;
/// The delay that we accept on top of a link's own, to keep it busy.
pub const QUEUE_ALLOWANCE: Duration = Duration::from_millis(10);
/// The longest that updates go on though an acknowledgement is overdue. If the link has become slower, they queue.
pub const MAX_RETRANSMISSION_DELAY: Duration = Duration::from_millis(250);
/// The quality of moving pictures is lowered until one takes no longer than this on a full link.
pub const FRAME_ON_LINK: Duration = Duration::from_millis(33);
/// A still picture that could take longer than this on the link may go lossily first.
pub const STILL_ON_LINK: Duration = Duration::from_millis(500);
/// An exact repaint goes in parts that take this long on the link, so that a typed letter gets through
/// between them.
pub const REPAINT_ON_LINK: Duration = Duration::from_millis(50);
/// The most pixels that a thread encodes exactly in one batch. They take a few milliseconds, and come to
/// a megabyte at worst.
pub const EXACT_BATCH_PIXELS: usize = 256 << 10;
/// The most cores that encode for one viewer. More would only wait for its link.
pub const MAX_VIEWER_CORES: usize = 8;
/// An update with at most this many tiles to compare is planned on the network thread, in some 50 µs.
pub const INLINE_TILES: usize = 16;
/// An update of at most this many pixels is encoded on the network thread, which is quicker than handing it over.
pub const INLINE_PIXELS: usize = 128 * 128;
/// How long an area must stand still before it is repainted exactly.
pub const SETTLE_TIME: Duration = Duration::from_millis(300);
/// For how long after a page's input the guest's small changes go ahead as previews.
pub const PREVIEW_WINDOW: Duration = Duration::from_millis(500);
/// The most separate changes in one preview. A letter, its caret and a status line take a few.
pub const MAX_PREVIEW_PATCHES: usize = 8;
/// What a head's previews may take of a link. More would delay the session's signs of life on a slow one.
pub const PREVIEW_BYTES_A_SECOND: f64 = 16e3;
/// Previews may be ahead of that rate by this much.
pub const PREVIEW_BURST: Duration = Duration::from_millis(500);
/// The clipboards that pages may be uploading at once. Each is held whole in memory.
pub const MAX_CLIPBOARD_UPLOADS: usize = 4;
/// The most downloads and listings at once. Each holds a descriptor, and at times a thread.
pub const MAX_DOWNLOADS: usize = 16;
/// The most names of one folder that a page is shown.
pub const MAX_LISTED_FILES: usize = 2000;
/// How much of a download is read at once.
pub const DOWNLOAD_PIECE_BYTES: usize = 256 << 10;
/// How long a page may take to upload a clipboard. The largest gets through in this time at 1 Mbit/s.
pub const CLIPBOARD_UPLOAD_DEADLINE: Duration = Duration::from_secs(300);
/// The width of the largest picture that OpenH264 encodes.
pub const MAX_VIDEO_WIDTH: u32 = 3840;
/// The height of the largest picture that OpenH264 encodes.
pub const MAX_VIDEO_HEIGHT: u32 = 2160;
/// How long the encoder's program may take for a frame, before OpenH264 takes over.
#[cfg(feature = "h264")]
pub const ENCODER_DEADLINE: Duration = Duration::from_secs(2);
/// The same for a frame before which it must open a codec. A GPU may have to wake up for that.
#[cfg(feature = "h264")]
pub const ENCODER_OPEN_DEADLINE: Duration = Duration::from_secs(5);
/// After a change of quality that has taken a key frame, the quality is not raised for this long.
pub const KEY_FRAME_REST: Duration = Duration::from_secs(2);

// Input

/// The reports that may wait for one input device. Past this, only releases are queued.
pub const MAX_INPUT_REPORTS: usize = 8192;
/// The snapshots that may wait for a pen, a touchscreen or a gamepad. Past this, each replaces the last.
pub const MAX_SNAPSHOTS: usize = 1024;
/// While so many wait, motion is merged. A pen reports a few hundred times a second.
pub const MOTION_BACKLOG: usize = 32;
/// The pause after a key or button. A guest program that reads every 50 ms then keeps up.
pub const KEY_GAP: Duration = Duration::from_millis(2);
/// The least time between two changes of a pointer's buttons. libinput takes two within 25 ms for a
/// contact that bounces, and holds the second back, or drops it.
pub const BUTTON_GAP: Duration = Duration::from_millis(30);
/// The pause between pointing and a scripted click. Weston tells its clients of a pointer only once that
/// has moved.
pub const HOVER_TIME: Duration = Duration::from_millis(150);
/// How long a drag takes, unless the user names a time.
pub const DRAG_TIME: Duration = Duration::from_millis(400);
/// The pause between two moves of a drag: a frame.
pub const DRAG_STEP: Duration = Duration::from_millis(16);
/// How long the guest may take to move its pointer, before it is taken not to follow the tablet.
pub const CURSOR_DEADLINE: Duration = Duration::from_secs(1);
/// A pointer that has not moved for this long has come to rest.
pub const CURSOR_SETTLE: Duration = Duration::from_millis(250);
/// A cursor this many pixels from its aim has hit it. Some guests report no hotspot.
pub const CURSOR_TOLERANCE: u32 = 8;
/// A pointer that the guest draws into its picture changes pixels within this distance of its tip.
pub const DRAWN_POINTER_REACH: u32 = 16;
/// How long a survey of the heads may keep the tablet. It takes four moves for each head.
pub const SURVEY_DEADLINE: Duration = Duration::from_secs(10);
/// The pause after a survey that has changed nothing. It doubles each time, since misses that go on have
/// some other cause, such as a program that holds the pointer.
pub const SURVEY_PAUSE: RangeInclusive<Duration> =
    Duration::from_secs(2)..=Duration::from_secs(300);
/// The most texts that are being typed or wait their turn.
pub const MAX_WAITING_TEXTS: usize = 8;

// The guest's agent

/// The pause after each message from the agent. A real agent sends a few when its user copies.
pub const AGENT_MESSAGE_GAP: Duration = Duration::from_millis(10);
/// The most that the agent can send, or have us send, on average.
pub const AGENT_BYTES_PER_SECOND: f64 = 64e6;
/// The messages that may wait for the agent to read them.
pub const MAX_AGENT_MESSAGES: usize = 2;
/// How long the agent may take to answer, which includes asking the program that has copied.
pub const AGENT_DEADLINE: Duration = Duration::from_secs(20);
/// How long the keys of a paste wait for the guest to fetch the clipboard: briefly on a desktop that
/// has never done so by itself, and long on one that has.
pub const GRAB_PATIENCE: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_secs(3);
/// How long the keys of a login's first paste wait for the guest to fetch the clipboard.
pub const FIRST_GRAB_PATIENCE: Duration = Duration::from_secs(1);
/// An agent that reads nothing for this long loses its connection.
pub const AGENT_STALL: Duration = Duration::from_secs(60);
/// How long the guest may take, after the last piece of a file, to say that it has saved it.
pub const FILE_SAVE_DEADLINE: Duration = Duration::from_secs(300);

// Sound

/// The periods of sound that may wait for one listener.
pub const MAX_SOUND_PERIODS: usize = 256;
/// A live listener skips sound that is older than this.
pub const SOUND_LAG: Duration = Duration::from_millis(500);
/// A page hears no more often than this that the guest has started or stopped recording.
pub const RECORDING_NOTICE_GAP: Duration = Duration::from_millis(20);
/// A period that is this late means that the guest has stopped playing.
pub const SILENCE_AFTER: Duration = Duration::from_millis(200);

// Waiting and recording

/// The most pixels that one search for a picture may compare. That takes a few seconds.
pub const MAX_SEARCH_STEPS: u64 = 1 << 31;
/// How often a wait checks whether a stale picture has become a current one.
pub const STALE_POLL: Duration = Duration::from_millis(250);
/// The encoded frames that may wait for a recording's client.
pub const RECORDING_CHUNKS: usize = 8;
/// How long a recording that has been stopped waits for each flush that the device still owes it.
pub const OWED_FLUSH_DEADLINE: Duration = Duration::from_secs(10);
/// A client that reads nothing for this long loses its recording, so that the guest can go on.
pub const RECORDING_STALL: Duration = Duration::from_secs(30);
/// A still picture is repeated this often, which bounds what a crash can lose.
#[cfg(feature = "h264")]
pub const STILL_FRAME_INTERVAL: Duration = Duration::from_millis(500);
/// A recording has a key frame this often, since players can seek only to those.
#[cfg(feature = "h264")]
pub const KEY_FRAME_INTERVAL: Duration = Duration::from_secs(5);
