//! Passes vhost-user messages, with their descriptors, from one socket to another.
//!
//! `vhost-user-backend` cannot serve a socket that is already connected, and keeps some descriptors
//! to itself. Standing in front of it solves both, and only set-up messages come this way.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};

use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use vhost::vhost_user::message::{MAX_ATTACHED_FD_ENTRIES, MAX_MSG_SIZE};
use virtgpud_base::sync::lock;
use virtgpud_ipc::device::{RelayRequest, RelaySockets};
use virtgpud_ipc::{Endpoint, Receiver, Sender};

const HEADER_BYTES: usize = 12;
const FD_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_ATTACHED_FD_ENTRIES));

pub struct Message {
    pub request: u32,
    pub fds: Vec<OwnedFd>,
    bytes: Vec<u8>,
}

impl Message {
    pub fn payload(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..]
    }

    /// The payload, if it is one number.
    pub fn number(&self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.payload().try_into().ok()?))
    }
}

/// Where each relay gets the sockets between itself and the crate.
#[derive(Clone)]
pub struct Relays(Arc<Mutex<(Sender<RelayRequest>, Receiver<RelaySockets>)>>);

impl Relays {
    pub fn new(supervisor: Endpoint<RelayRequest, RelaySockets>) -> Self {
        Self(Arc::new(Mutex::new(supervisor.split())))
    }

    /// A listener, and the only connection that it will ever be asked to accept.
    pub fn sockets(&self) -> io::Result<(UnixListener, UnixStream)> {
        let (requests, answers) = &mut *lock(&self.0);
        requests.send_blocking(&RelayRequest)?;
        let [listener, stream] = answers.receive_blocking()?.0.map_err(io::Error::other)?;
        Ok((listener.0.into(), stream.0.into()))
    }
}

/// Relays until either side is gone, or until `on_message`, which sees each message first, fails.
pub fn relay(
    from: &UnixStream,
    to: &UnixStream,
    mut on_message: impl FnMut(&mut Message) -> io::Result<()>,
) -> io::Result<()> {
    let outcome = (|| {
        while let Some(mut message) = receive(from)? {
            on_message(&mut message)?;
            send(to, &message)?;
        }
        Ok(())
    })();
    let _ = to.shutdown(Shutdown::Both);
    outcome.or_else(|error: io::Error| match error.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Ok(()),
        _ => Err(error),
    })
}

fn receive(mut socket: &UnixStream) -> io::Result<Option<Message>> {
    let mut bytes = vec![0; HEADER_BYTES];
    let mut space = [MaybeUninit::uninit(); FD_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    if received.bytes == 0 {
        return Ok(None);
    }
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(io::Error::other("there is no room for its descriptors; raise `ulimit -Hn`"));
    }
    let mut fds = Vec::new();
    for item in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = item {
            fds.extend(rights);
        }
    }
    socket.read_exact(&mut bytes[received.bytes..])?;
    let [request, _flags, size] = bytemuck::pod_read_unaligned::<[u32; 3]>(&bytes);
    if size as usize > MAX_MSG_SIZE || fds.len() > MAX_ATTACHED_FD_ENTRIES {
        return Err(io::Error::other("it sent something that is not a vhost-user message"));
    }
    bytes.resize(HEADER_BYTES + size as usize, 0);
    socket.read_exact(&mut bytes[HEADER_BYTES..])?;
    Ok(Some(Message { request, fds, bytes }))
}

fn send(mut socket: &UnixStream, message: &Message) -> io::Result<()> {
    let fds: Vec<_> = message.fds.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); FD_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&fds));
    }
    let sent = rustix::io::retry_on_intr(|| {
        net::sendmsg(socket, &[IoSlice::new(&message.bytes)], &mut control, SendFlags::NOSIGNAL)
    })?;
    socket.write_all(&message.bytes[sent..])
}
