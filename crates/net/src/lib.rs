//! Listening sockets, TLS and HTTP, which the supervisor prepares and its children serve.

pub mod http;
pub mod limits;
mod listener;
mod origin;
mod places;
mod share;
mod socket_file;
pub mod tls;

pub use listener::{Address, BoundSocket, Listener, Peer, Stream, is_local_host, tune};
pub use origin::{Origin, Site, Sites, host_of};
pub use places::{Pass, Places, Protector};
pub use share::DescriptorShare;
pub use socket_file::{BindError, MAX_SOCKET_PATH_BYTES, SocketFiles, SocketMode, is_live};
