//! Listening on a TCP address or a Unix socket.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::task::{self, Poll, ready};
use std::{fmt, io};

use anyhow::{Context, Result};
use log::warn;
use serde::{Deserialize, Serialize};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use virtgpud_base::descriptor::Fd;
use virtgpud_base::limits::ACCEPT_RETRY;

use super::DescriptorShare;
use super::socket_file::{SocketFiles, when_free};
use crate::limits::{KEEPALIVE, UNSENT_BYTES};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// Whether only this host can reach it.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }

    /// The next ports, or `PATH.1` and so on. Port 0 stays 0, so each head gets any free one.
    pub fn for_head(&self, head: usize) -> Option<Self> {
        Some(match self {
            Self::Tcp(address) if address.port() != 0 => {
                Self::Tcp(SocketAddr::new(address.ip(), address.port().checked_add(head as u16)?))
            }
            Self::Unix(path) if head > 0 => {
                let mut path = path.clone().into_os_string();
                path.push(format!(".{head}"));
                Self::Unix(path.into())
            }
            _ => self.clone(),
        })
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str =
            "expected HOST:PORT, such as 127.0.0.1:5900 or [::1]:5900, or unix:PATH";
        if let Some(path) = text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            return Ok(Self::Unix(path.into()));
        }
        let (host, port) = text.trim().rsplit_once(':').unwrap_or(("", text.trim()));
        let port: u16 = port.parse().map_err(|_| FORMS)?;
        if (1..100).contains(&port) && port != 80 && host.is_empty() {
            return Err(format!(
                "this is a port, not a display number; did you mean 127.0.0.1:{}?",
                5900 + port
            ));
        }
        if host.is_empty() || host.eq_ignore_ascii_case("localhost") {
            return Ok(Self::Tcp((Ipv4Addr::LOCALHOST, port).into()));
        }
        let mut addresses = format!("{host}:{port}")
            .to_socket_addrs()
            .map_err(|cause| format!("{cause}; {FORMS}"))?;
        addresses.next().map(Self::Tcp).ok_or_else(|| FORMS.into())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(out),
            Self::Unix(path) => write!(out, "unix:{}", path.display()),
        }
    }
}

/// Whether the host of a URL is this one, as far as its spelling tells.
pub fn is_local_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

/// The other end of a connection; `None` on a Unix socket.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peer(Option<SocketAddr>);

impl From<IpAddr> for Peer {
    fn from(address: IpAddr) -> Self {
        Self(Some((address, 0).into()))
    }
}

impl Peer {
    pub fn address(self) -> Option<IpAddr> {
        self.0.map(|address| address.ip().to_canonical())
    }

    /// Who is held to account for it. One IPv6 host can use a whole /64.
    pub fn origin(self) -> IpAddr {
        match self.address().unwrap_or(Ipv4Addr::LOCALHOST.into()) {
            ip if ip.is_loopback() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Some(address) => address.fmt(out),
            None => out.write_str("a Unix socket"),
        }
    }
}

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}
pub type Stream = Box<dyn Duplex>;

/// A listening socket, on its way to the process that serves it.
#[derive(Serialize, Deserialize)]
pub struct BoundSocket {
    fd: Fd,
    /// With the port that was really chosen. `None` for a Unix socket.
    pub tcp: Option<SocketAddr>,
    /// Its address, as users write it.
    pub name: String,
}

impl BoundSocket {
    pub fn bind(address: &Address, files: &mut SocketFiles) -> Result<Self> {
        match address {
            Address::Tcp(address) => {
                let listener = when_free(|| bind_tcp(*address))
                    .with_context(|| format!("cannot listen on {address}"))?;
                let address = listener.local_addr()?;
                Ok(Self { fd: Fd(listener.into()), tcp: Some(address), name: address.to_string() })
            }
            Address::Unix(path) => Ok(Self::unix(files.bind(path)?, path.clone())),
        }
    }

    pub fn unix(listener: std::os::unix::net::UnixListener, path: PathBuf) -> Self {
        Self { fd: Fd(listener.into()), tcp: None, name: Address::Unix(path).to_string() }
    }

    /// Where a browser on this host finds it.
    pub fn site(&self, has_tls: bool) -> String {
        let scheme = if has_tls { "https" } else { "http" };
        match self.tcp {
            Some(address) if address.ip().is_unspecified() => {
                format!("{scheme}://localhost:{}", address.port())
            }
            Some(address) => format!("{scheme}://{address}"),
            None => format!("{scheme}://localhost"),
        }
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { fd: Fd(self.fd.0.try_clone()?), tcp: self.tcp, name: self.name.clone() })
    }
}

/// `[::]` stands for all of the host's addresses, so on a kernel without IPv6 it is those of IPv4.
fn bind_tcp(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let outcome = std::net::TcpListener::bind(address);
    let lacks_ipv6 =
        outcome.as_ref().is_err_and(|it| it.raw_os_error() == Some(libc::EAFNOSUPPORT));
    if lacks_ipv6 && address.ip() == Ipv6Addr::UNSPECIFIED {
        return std::net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port()));
    }
    outcome
}

pub struct Listener {
    socket: Socket,
    share: DescriptorShare,
    name: String,
}

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    pub fn new(
        BoundSocket { fd: Fd(fd), tcp, name }: BoundSocket,
        share: DescriptorShare,
    ) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        let socket = match tcp {
            Some(_) => Socket::Tcp(TcpListener::from_std(fd.into())?),
            None => Socket::Unix(UnixListener::from_std(fd.into())?),
        };
        Ok(Self { socket, share, name })
    }

    /// Whether its share of descriptors allows one more connection.
    pub fn has_room(&self) -> bool {
        self.share.has_room()
    }

    /// While it cannot accept, newcomers wait in the kernel's queue.
    pub async fn accept(&self) -> (Stream, Peer) {
        // The last connection gets its turn first, and one that was evicted gets closed.
        tokio::task::yield_now().await;
        let mut is_told = false;
        loop {
            match std::future::poll_fn(|cx| self.poll_accept(cx)).await {
                Ok((stream, peer)) => return (self.share.count(stream), peer),
                Err(_) if std::mem::replace(&mut is_told, true) => {}
                Err(error) => warn!("cannot accept a connection on {}: {error}", self.name),
            }
            tokio::time::sleep(ACCEPT_RETRY).await;
        }
    }

    fn poll_accept(&self, cx: &mut task::Context) -> Poll<io::Result<(Stream, Peer)>> {
        if !self.share.has_room() {
            let reason = "those that are open have their share of descriptors; raise `ulimit -Hn`";
            return Poll::Ready(Err(io::Error::other(reason)));
        }
        Poll::Ready(Ok(match &self.socket {
            Socket::Unix(listener) => (Box::new(ready!(listener.poll_accept(cx))?.0), Peer(None)),
            Socket::Tcp(listener) => {
                let (stream, peer) = ready!(listener.poll_accept(cx))?;
                // The connection works without these, only less well.
                let _ = tune(&stream);
                (Box::new(stream), Peer(Some(peer)))
            }
        }))
    }
}

pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 6),
    )?;
    socket.set_tcp_notsent_lowat(UNSENT_BYTES)
}
