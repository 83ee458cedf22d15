//! The address to listen on, as users write it: `HOST:PORT` or `unix:PATH`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;

/// The port of VNC's display 0.
const FIRST_VNC_PORT: u16 = 5900;
const HTTP_PORT: u16 = 80;

/// A TCP address, or the path of a Unix socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// Whether only this host can reach the address.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }

    /// The address of a head, given that this one is the first head's: the next ports, or `PATH.1`
    /// and so on. Port 0 stays 0, so each head gets any free one. `None` past the last port.
    pub fn for_head(&self, head: usize) -> Option<Self> {
        match self {
            Self::Tcp(address) if address.port() != 0 => {
                let port = address.port().checked_add(head as u16)?;
                Some(Self::Tcp(SocketAddr::new(address.ip(), port)))
            }
            Self::Unix(path) if head > 0 => {
                let mut path = path.clone().into_os_string();
                path.push(format!(".{head}"));
                Some(Self::Unix(path.into()))
            }
            _ => Some(self.clone()),
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str =
            "expected HOST:PORT, such as 127.0.0.1:5900 or [::1]:5900, or unix:PATH";
        if let Some(path) = text.strip_prefix("unix:")
            && !path.is_empty()
        {
            return Ok(Self::Unix(path.into()));
        }
        let text = text.trim();
        let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
        let port: u16 = port.parse().map_err(|_| FORMS)?;
        let looks_like_display = host.is_empty() && (1..100).contains(&port) && port != HTTP_PORT;
        if looks_like_display {
            return Err(format!(
                "this is a port, not a display number; did you mean 127.0.0.1:{}?",
                FIRST_VNC_PORT + port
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

/// Whether the host part of a URL names this host, as far as its spelling tells.
pub fn is_local_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
