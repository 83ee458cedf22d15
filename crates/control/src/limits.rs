//! The control API's caps and deadlines, each with its reason.

use std::time::Duration;

/// How long the renderer may make no progress before `status` calls it stuck. Compiling a large
/// shader takes a second or two.
pub const STUCK_AFTER: Duration = Duration::from_secs(5);
/// How long the client waits for an answer, beyond the time that the request itself asks for.
pub const CLIENT_DEADLINE: Duration = Duration::from_secs(40);
/// How long a list of VMs waits for the status of one of them.
pub const LIST_DEADLINE: Duration = Duration::from_secs(3);
/// The longest text to type. Typing this much takes a quarter of an hour.
pub const MAX_TEXT_BYTES: usize = 64 << 10;
/// The largest text or PNG on the clipboard. A 4K picture fits even uncompressed.
pub const MAX_AGENT_CLIPBOARD_BYTES: usize = 32 << 20;
/// A file goes to the guest in messages of this size, so that other messages can go between them.
pub const FILE_PIECE_BYTES: usize = 64 << 10;
/// The longest name of a file for the guest, which is the limit of Linux's file systems.
pub const MAX_FILE_NAME_BYTES: usize = 255;
/// The largest reference picture. 4K in 16-bit RGBA, stored without compression, is just under this.
pub const MAX_REFERENCE_BYTES: usize = 64 << 20;
/// The longest time that a request may name. Longer ones are mistakes, and could overflow a clock.
pub const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
/// How long a wait lasts if the user names no timeout.
pub const DEFAULT_WAIT: Duration = Duration::from_secs(30);
/// How long the client waits for more of a recording that it has stopped. By then the supervisor
/// has also replaced a console that hangs.
pub(crate) const RECORDING_END_DEADLINE: Duration = Duration::from_secs(15);
/// The pause between two syncs of a saved VM's file, while that is being written.
pub(crate) const SYNC_PAUSE: Duration = Duration::from_millis(10);
