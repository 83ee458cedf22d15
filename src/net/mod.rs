//! Listening sockets and TLS, which the supervisor prepares and its children serve.

mod listener;
mod origin;
mod share;
mod socket_file;
pub mod tls;

pub use listener::{Address, BoundSocket, Listener, Peer, Stream};
pub use origin::Origin;
pub use share::Share;
pub use socket_file::SocketFiles;
