//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// From when `status` calls a renderer stuck. Compiling a large shader takes a second or two.
pub const STUCK_AFTER: Duration = Duration::from_secs(5);
/// How long a subcommand waits for an answer that needs no waiting of its own.
pub const CLIENT_DEADLINE: Duration = Duration::from_secs(40);
/// How long a list of VMs waits for one of them.
pub const GLANCE_DEADLINE: Duration = Duration::from_secs(3);
/// A text to type: a quarter of an hour's worth.
pub const MAX_TEXT_BYTES: usize = 64 << 10;
/// A text or a PNG. A 4K picture fits even uncompressed.
pub const MAX_AGENT_CLIPBOARD_BYTES: usize = 32 << 20;
/// A file goes in messages of this size, between which others get their turn.
pub const FILE_PIECE_BYTES: usize = 64 << 10;
/// As on Linux's file systems.
pub const MAX_FILE_NAME_BYTES: usize = 255;
/// A reference picture: 4K in 16-bit RGBA, stored without compression, is just under this.
pub const MAX_REFERENCE_BYTES: usize = 64 << 20;
/// Longer times are mistakes, and could overflow a clock.
pub const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
pub const DEFAULT_WAIT: Duration = Duration::from_secs(30);
/// How long its client waits for more. By then a console that hangs has been replaced too.
pub const RECORDING_END_DEADLINE: Duration = Duration::from_secs(15);
