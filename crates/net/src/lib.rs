//! Listening sockets, TLS and HTTP, which the supervisor prepares and its children serve.

mod address;
mod congestion;
mod descriptor_share;
pub mod http;
mod limiter;
pub mod limits;
mod link;
mod listener;
mod origin;
mod peer;
mod socket_file;
mod stream;
pub mod tls;

pub use address::{Address, is_local_host};
pub use congestion::check_bbr;
pub use descriptor_share::DescriptorShare;
pub use limiter::{Limiter, Permit, Protector};
pub use link::{LinkAddress, LinkListener};
pub use listener::{BoundSocket, Listener};
pub use origin::{Origin, Site, Sites, host_of};
pub use peer::Peer;
pub use socket_file::{
    BindError, MAX_SOCKET_PATH_BYTES, SocketFiles, SocketMode, fits_socket_address, is_live,
};
pub use stream::{Stream, tune};
