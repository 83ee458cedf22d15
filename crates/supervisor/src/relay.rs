//! Making the sockets for the device process's vhost-user relay.
//!
//! The device relays each VMM's messages to the daemon of the `vhost-user-backend` crate, which serves
//! only a connection that it has accepted itself. The device's sandbox lets it neither bind nor
//! connect. So for each VMM, the supervisor makes a listener with one connection waiting on it.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use virtgpud_base::descriptor::Fd;
use virtgpud_ipc::Endpoint;
use virtgpud_ipc::device::{RelayRequest, RelaySockets};

/// Answers each of the device's requests with new sockets, until the channel closes or fails.
pub async fn supply_relays(device: Endpoint<RelaySockets, RelayRequest>) -> io::Result<()> {
    let (answers, mut requests) = device.split_async()?;
    loop {
        requests.receive().await?;
        let sockets = private_listener().map_err(|cause| cause.to_string());
        answers.post(&RelaySockets(sockets));
        answers.flushed().await?;
    }
}

/// Returns a listener, and the client's end of the only connection that it will be asked to accept.
///
/// Any process could connect to the listener's abstract address. But a backlog of 0 leaves room for
/// just one pending connection, so ours succeeds only if it is the first.
fn private_listener() -> io::Result<[Fd; 2]> {
    let listener = unix_socket(SocketFlags::empty())?;
    // Binding without a name makes the kernel choose a free abstract address ("autobind").
    net::bind(&listener, &SocketAddrUnix::new_unnamed())?;
    net::listen(&listener, 0)?;
    let address = net::getsockname(&listener)?;

    // If another process has connected first, a non-blocking connect fails instead of waiting.
    let stream = UnixStream::from(unix_socket(SocketFlags::NONBLOCK)?);
    net::connect(&stream, &address)?;
    stream.set_nonblocking(false)?;
    Ok([Fd(listener), Fd(stream.into())])
}

/// Makes a Unix stream socket with `extra_flags`, which is closed on exec.
fn unix_socket(extra_flags: SocketFlags) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | extra_flags;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?)
}
