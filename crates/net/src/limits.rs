//! This crate's caps and deadlines, each with its reason.

use std::time::Duration;

/// Viewers together get one in this many of the descriptors that the console may have, and so do
/// clients of the API.
pub const DESCRIPTOR_SHARES: u64 = 8;
/// How long a client may take to send the head of an HTTP request.
pub const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// The longest such head, and the most of a body that is read at once.
pub const HTTP_BUFFER_BYTES: usize = 128 << 10;
/// The whole VNC handshake, during which a person reads a certificate and types a password.
pub const LOGIN_DEADLINE: Duration = Duration::from_secs(120);
/// Failed logins from one host before it is locked out.
pub const FREE_LOGIN_FAILURES: u32 = 5;
/// How long after its last failure a host is forgiven.
pub const LOGIN_MEMORY: Duration = Duration::from_secs(900);
/// Hosts whose failures are counted apart.
pub const MAX_SUSPECTS: usize = 1024;
/// Unsent bytes in a TCP socket. More would only be a queue of stale frames.
pub const UNSENT_BYTES: u32 = 128 << 10;
/// Silence after which TCP checks that a viewer is still there, so that its keys get released.
pub const KEEPALIVE: Duration = Duration::from_secs(30);
