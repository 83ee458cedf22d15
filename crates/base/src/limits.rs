//! The caps and deadlines of this crate, and those that several crates share, each with its reason.

use std::time::Duration;

/// How long a killed process is waited for. One that is stuck in a GPU's driver may never end.
pub const KILL_DEADLINE: Duration = Duration::from_secs(1);
/// The pause after a failed `accept`, which usually means that the process is out of descriptors.
pub const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How often we poll for what another process is about to do, such as making a socket or exiting.
pub const CHILD_POLL: Duration = Duration::from_millis(10);
/// A second signal within this time is a repeat of the first, and not a user who insists.
pub(crate) const SIGNAL_ECHO: Duration = Duration::from_millis(500);

/// The fewest characters in a token. That is about 96 bits, if they are random.
pub const MIN_TOKEN_LENGTH: usize = 16;
/// The largest config, password or token file.
pub const MAX_TEXT_FILE_BYTES: usize = 1 << 20;

/// How many lines one module may log in a burst.
pub(crate) const LOG_BURST: u32 = 40;
/// After a burst, a module may log one more line each time that this has passed.
pub(crate) const LOG_REFILL: Duration = Duration::from_secs(5);
/// The bytes after which a log line is cut. virglrenderer quotes whole guest shaders in its errors.
pub const MAX_LOG_LINE: usize = 500;
