//! TCP's congestion control. Linux's usual one, CUBIC, takes every lost packet for a full link, and so
//! uses a fraction of a wireless one. BBR goes by the rate that gets through.

use std::io;

use socket2::{Domain, Socket, Type};

/// Fails if the kernel lacks BBR. Only root can make it load the module `tcp_bbr`.
pub(crate) fn use_bbr(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_congestion(b"bbr")
}

/// Checks that this user's connections can have BBR.
pub fn check_bbr() -> io::Result<()> {
    use_bbr(&Socket::new(Domain::IPV4, Type::STREAM, None)?)
}
