//! Listening sockets, TLS and HTTP, which the supervisor prepares and its children serve.

pub mod http;
mod listener;
mod origin;
mod places;
mod share;
mod socket_file;
pub mod tls;

pub use listener::{Address, BoundSocket, Listener, Peer, Stream, tune};
pub use origin::{Origin, Sites, host_of};
pub use places::{Pass, Places, Protector};
pub use share::DescriptorShare;
pub use socket_file::{BindError, SocketFiles, SocketMode, is_live};
