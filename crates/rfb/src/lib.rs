//! RFB, the protocol of VNC: RFC 6143 and the community's extensions.
//!
//! This crate does no I/O. It turns bytes into typed messages and back, for the console, which is a
//! server, and for the gateway, which is both a client and a server.
//!
//! - [`security`] has the handshake's versions, security types and password check.
//! - [`client`] has what a viewer sends after the handshake.
//! - [`server`] has what a server sends after it, apart from the encoding of pixels.
//! - [`zrle`] decodes the one compressed encoding that the gateway reads by itself.

pub mod client;
mod clipboard;
pub mod encoding;
mod error;
mod fence;
mod pixel;
mod reader;
pub mod security;
pub mod server;
mod sound;
mod writer;
pub mod zrle;

pub use self::error::ParseError;
pub use self::fence::{FENCE_BLOCKING, FENCE_REQUEST};
pub use self::pixel::{Packing, PixelFormat};
pub use self::server::rect_header;
pub use self::sound::SoundFormat;

/// The line with which a peer announces RFB 3.8.
pub const VERSION: &[u8; 12] = b"RFB 003.008\n";
