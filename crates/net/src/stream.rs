//! A connection of any kind, and the socket options of a TCP one.

use std::io;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::congestion::use_bbr;
use crate::limits::{KEEPALIVE, KEEPALIVE_INTERVAL, UNSENT_BYTES};

/// Anything that can be both read and written.
pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// A connection, whether over TCP, a Unix socket or TLS.
pub type Stream = Box<dyn Duplex>;

/// Sets a TCP connection up for low latency and for lost packets, and to notice a peer that has vanished.
pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    // Without BBR, the host's default will do.
    let _ = use_bbr(&socket);
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE_INTERVAL);
    socket.set_tcp_keepalive(&keepalive)?;
    socket.set_tcp_notsent_lowat(UNSENT_BYTES)
}
