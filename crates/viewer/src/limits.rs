//! The limits and deadlines of a page's connections, each with its reason.

use std::time::Duration;

/// The most viewers of one machine at once. Each holds one frame and its encoders.
pub const MAX_VIEWERS: usize = 64;
/// How many of a viewer's messages may wait while an update is written. Past this the viewer is not
/// read from.
pub const MAX_QUEUED_MESSAGES: usize = 256;
/// What is buffered between the writer of updates and a WebSocket.
pub const UPDATE_CHUNK_BYTES: usize = 256 << 10;
/// Silence after which a WebSocket is pinged. Proxies cut one after 60 s, and some after 30.
pub const PING_AFTER: Duration = Duration::from_secs(20);
/// The longest message of RFB bytes that a page is sent. A page sees only whole messages, so on a
/// slow link they must be short to be a sign of life.
pub const WEBSOCKET_MESSAGE_BYTES: usize = 32 << 10;
/// The most that a WebSocket may hold unsent. The largest message is a period of sound.
pub const MAX_WEBSOCKET_BACKLOG_BYTES: usize = 1 << 20;
/// How often a page is shown that its link works, and told what has changed about the VM.
pub const PAGE_BEAT: Duration = Duration::from_millis(500);
/// A page's input counts for this long after a ping that it has answered was sent. The page waits a
/// little longer before it calls its link dead, so nothing that it has given up for lost can arrive.
pub const PAGE_SILENCE: Duration = Duration::from_secs(4);
/// A page hears how far its text has been typed no more often than this.
pub const TYPING_REPORT_GAP: Duration = Duration::from_millis(100);
