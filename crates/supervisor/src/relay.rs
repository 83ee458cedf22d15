//! The sockets with which the device stands in front of `vhost-user-backend`.

use std::io;
use std::os::unix::net::UnixStream;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use virtgpud_base::descriptor::Fd;
use virtgpud_ipc::Endpoint;
use virtgpud_ipc::device::{RelayRequest, RelaySockets};

/// Answers the device's requests for as long as it makes any.
pub async fn supply_relays(device: Endpoint<RelaySockets, RelayRequest>) -> io::Result<()> {
    let (answers, mut requests) = device.split_async()?;
    loop {
        requests.receive().await?;
        answers.post(&RelaySockets(private_listener().map_err(|cause| cause.to_string())));
        answers.flushed().await?;
    }
}

/// A listener, and the only connection that it will ever be asked to accept.
///
/// Any process could connect to its abstract address. But with no backlog there is room for one
/// pending connection, so ours succeeds only if it is the first.
fn private_listener() -> io::Result<[Fd; 2]> {
    let socket = |flags| {
        net::socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC | flags,
            None,
        )
    };
    let listener = socket(SocketFlags::empty())?;
    net::bind(&listener, &SocketAddrUnix::new_unnamed())?;
    net::listen(&listener, 0)?;
    let stream = UnixStream::from(socket(SocketFlags::NONBLOCK)?);
    net::connect(&stream, &net::getsockname(&listener)?)?;
    stream.set_nonblocking(false)?;
    Ok([Fd(listener), Fd(stream.into())])
}
