//! The framing of vhost-user messages, which the `vhost` crate keeps private.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use vhost::vhost_user::message::{FrontendReq, MAX_ATTACHED_FD_ENTRIES, MAX_MSG_SIZE};

/// A header is three words: the request, its flags, and the size of its payload.
type Header = [u32; 3];
pub const HEADER_BYTES: usize = size_of::<Header>();
const FD_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_ATTACHED_FD_ENTRIES));

/// A message from the VMM, with the descriptors that came with it.
pub struct Message {
    request: u32,
    /// The header, and then the payload.
    bytes: Vec<u8>,
    pub fds: Vec<OwnedFd>,
}

impl Message {
    /// The kind of request, if it is one that the `vhost` crate knows.
    pub fn request(&self) -> Option<FrontendReq> {
        self.request.try_into().ok()
    }

    pub fn payload(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..]
    }

    /// The payload, if it is one 64-bit number.
    pub fn payload_as_u64(&self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.payload().try_into().ok()?))
    }

    /// Waits for a whole message. Returns `None` if the socket has been closed instead.
    pub fn receive(mut socket: &UnixStream) -> io::Result<Option<Self>> {
        let mut bytes = vec![0; HEADER_BYTES];
        let mut space = [MaybeUninit::uninit(); FD_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let mut buffers = [IoSliceMut::new(&mut bytes)];
            recvmsg(socket, &mut buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        if received.bytes == 0 {
            return Ok(None);
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other(
                "there is no room for its descriptors; raise `ulimit -Hn`",
            ));
        }
        let mut fds = Vec::new();
        for item in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = item {
                fds.extend(rights);
            }
        }
        socket.read_exact(&mut bytes[received.bytes..])?;
        let [request, _flags, size]: Header = bytemuck::pod_read_unaligned(&bytes);
        if size as usize > MAX_MSG_SIZE || fds.len() > MAX_ATTACHED_FD_ENTRIES {
            return Err(io::Error::other("it sent something that is not a vhost-user message"));
        }
        bytes.resize(HEADER_BYTES + size as usize, 0);
        socket.read_exact(&mut bytes[HEADER_BYTES..])?;
        Ok(Some(Self { request, bytes, fds }))
    }

    /// Sends the message on as it came, with the descriptors that it has now.
    pub fn send(&self, mut socket: &UnixStream) -> io::Result<()> {
        let fds: Vec<_> = self.fds.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); FD_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(&fds));
        }
        let buffers = [IoSlice::new(&self.bytes)];
        let sent = retry_on_intr(|| sendmsg(socket, &buffers, &mut control, SendFlags::NOSIGNAL))?;
        socket.write_all(&self.bytes[sent..])
    }
}
