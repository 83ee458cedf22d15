//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// How long a killed process is waited for. One that is stuck in a GPU's driver may never end.
pub const KILL_DEADLINE: Duration = Duration::from_secs(1);
/// The pause after a failed accept, which is usually for want of descriptors.
pub const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// About 96 bits, if they are random.
pub const MIN_TOKEN_LENGTH: usize = 16;
/// A config, password or token file.
pub const MAX_TEXT_FILE_BYTES: usize = 1 << 20;
/// How often we look for a socket that another process is about to make.
pub const CHILD_POLL: Duration = Duration::from_millis(10);
/// A second signal within this time is the first once more, and not a user who has lost patience.
pub const SIGNAL_ECHO: Duration = Duration::from_millis(500);
/// Lines that one part of the program may log at once.
pub const LOG_BURST: u32 = 40;
/// After a burst, a part earns one more line in this time.
pub const LOG_REFILL: Duration = Duration::from_secs(5);
/// The renderer quotes whole guest shaders in its errors.
pub const MAX_LOG_LINE: usize = 500;
