//! Telling systemd that the service is ready.
//!
//! The supervisor is ready only after it has entered its sandbox, where it cannot make a datagram
//! socket. So connecting and sending are two steps here; the `sd-notify` crate does both at once.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// The connection to systemd's notification socket, if systemd has named one.
pub struct SystemdNotifier(Option<io::Result<UnixDatagram>>);

impl SystemdNotifier {
    /// Connects to `NOTIFY_SOCKET`. A failure is logged by [`Self::announce`].
    pub fn connect() -> Self {
        Self(std::env::var_os("NOTIFY_SOCKET").map(|name| connect_to(&name)))
    }

    /// Says that we are ready, which lets the units that are ordered after ours start.
    pub fn announce(self) {
        let Some(connection) = self.0 else { return };
        if let Err(error) = connection.and_then(|socket| socket.send(b"READY=1")) {
            log::warn!("cannot tell systemd that we are ready: {error}");
        }
    }
}

/// Connects to the socket `name`, which is a path, or `@` and an abstract name.
fn connect_to(name: &OsStr) -> io::Result<UnixDatagram> {
    let address = match name.as_encoded_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.connect_addr(&address)?;
    Ok(socket)
}
