//! The numbers and the framing of vhost-user.
//!
//! The names are the specification's, less their `VHOST_USER_` prefix.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use vmm_sys_util::sock_ctrl_msg::ScmSocket;

use crate::error::{Error, Result};
use crate::words::{bytes_of, join, words_of};

pub const GET_FEATURES: u32 = 1;
pub const SET_FEATURES: u32 = 2;
pub const SET_OWNER: u32 = 3;
pub const SET_MEM_TABLE: u32 = 5;
pub const SET_VRING_NUM: u32 = 8;
pub const SET_VRING_ADDR: u32 = 9;
pub const SET_VRING_BASE: u32 = 10;
pub const GET_VRING_BASE: u32 = 11;
pub const SET_VRING_KICK: u32 = 12;
pub const SET_VRING_CALL: u32 = 13;
pub const GET_PROTOCOL_FEATURES: u32 = 15;
pub const SET_PROTOCOL_FEATURES: u32 = 16;
pub const SET_VRING_ENABLE: u32 = 18;
pub const SET_BACKEND_REQ_FD: u32 = 21;
pub const GET_CONFIG: u32 = 24;
pub const SET_CONFIG: u32 = 25;
pub const GPU_SET_SOCKET: u32 = 33;
pub const RESET_DEVICE: u32 = 34;
pub const ADD_MEM_REG: u32 = 37;
pub const REM_MEM_REG: u32 = 38;
pub const SET_DEVICE_STATE_FD: u32 = 42;
pub const CHECK_DEVICE_STATE: u32 = 43;
pub const GET_SHMEM_CONFIG: u32 = 44;

pub const BACKEND_CONFIG_CHANGE_MSG: u32 = 2;
pub const BACKEND_SHMEM_MAP: u32 = 9;

pub const PROTOCOL_F_MQ: u64 = 1 << 0;
pub const PROTOCOL_F_REPLY_ACK: u64 = 1 << 3;
pub const PROTOCOL_F_BACKEND_REQ: u64 = 1 << 5;
pub const PROTOCOL_F_CONFIG: u64 = 1 << 9;
pub const PROTOCOL_F_RESET_DEVICE: u64 = 1 << 13;
pub const PROTOCOL_F_CONFIGURE_MEM_SLOTS: u64 = 1 << 15;
pub const PROTOCOL_F_DEVICE_STATE: u64 = 1 << 19;
pub const PROTOCOL_F_SHMEM: u64 = 1 << 22;

// The flags in a message's header.
pub const VERSION: u32 = 1;
pub const REPLY: u32 = 1 << 2;
pub const NEED_REPLY: u32 = 1 << 3;

pub(crate) const HEADER_BYTES: usize = 12;
/// Above the longest payload of vhost-user, which is the reply to `GET_SHMEM_CONFIG`.
const MAX_PAYLOAD_BYTES: usize = 4096;

/// The start of a message, on any of a backend's three sockets.
#[derive(Debug)]
pub struct Header {
    pub request: u32,
    pub flags: u32,
    pub payload_bytes: usize,
    /// The descriptor that has come with the message.
    pub file: Option<File>,
}

/// A whole message from the backend.
#[derive(Debug)]
pub struct Message {
    pub header: Header,
    pub payload: Vec<u8>,
}

/// The part of a file that the backend has asked the VMM to map into the guest.
pub struct MapRequest {
    pub file: File,
    pub offset: u64,
    pub length: u64,
}

impl Message {
    /// Returns what to map, if this is a well-formed `BACKEND_SHMEM_MAP`.
    pub fn into_map_request(self) -> Option<MapRequest> {
        if self.header.request != BACKEND_SHMEM_MAP {
            return None;
        }
        let fields: Vec<u64> = words_of(&self.payload)
            .as_chunks()
            .0
            .iter()
            .map(|&[low, high]| join(low, high))
            .collect();
        let [_shmid, fd_offset, _shm_offset, len, _flags] = fields[..] else { return None };
        Some(MapRequest { file: self.header.file?, offset: fd_offset, length: len })
    }
}

/// A socket to the backend, on which no read or write blocks for longer than a timeout.
pub struct Channel {
    socket: UnixStream,
    timeout: Duration,
}

impl Channel {
    pub(crate) fn new(socket: UnixStream, timeout: Duration) -> Result<Self> {
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(Self { socket, timeout })
    }

    /// The socket itself, for a test that reads or answers in a way of its own.
    pub fn socket(&self) -> &UnixStream {
        &self.socket
    }

    pub(crate) fn send(
        &self,
        request: u32,
        flags: u32,
        payload: &[u8],
        fds: &[RawFd],
    ) -> Result<()> {
        let header = bytes_of(&[request, flags, payload.len() as u32]);
        match self.socket.send_with_fds(&[&header[..], payload], fds) {
            Ok(sent) if sent == header.len() + payload.len() => Ok(()),
            Ok(_) => Err(Error::Timeout(self.timeout)),
            Err(cause) => Err(self.classify(cause.into())),
        }
    }

    /// Reads a header. The caller must read the payload next.
    pub(crate) fn receive_header(&self) -> Result<Header> {
        let mut words = [0u32; HEADER_BYTES / 4];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        let (length, file) = loop {
            match self.socket.recv_with_fd(bytes).map_err(io::Error::from) {
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                outcome => break outcome.map_err(|cause| self.classify(cause))?,
            }
        };
        self.read_exact(&mut bytes[length..])?;
        let [request, flags, payload_bytes] = words;
        Ok(Header { request, flags, payload_bytes: payload_bytes as usize, file })
    }

    pub(crate) fn receive(&self) -> Result<Message> {
        let header = self.receive_header()?;
        if header.payload_bytes > MAX_PAYLOAD_BYTES {
            return Err(Error::Protocol(format!("a message has {} bytes", header.payload_bytes)));
        }
        let mut payload = vec![0; header.payload_bytes];
        self.read_exact(&mut payload)?;
        Ok(Message { header, payload })
    }

    pub(crate) fn read_exact(&self, bytes: &mut [u8]) -> Result<()> {
        (&self.socket).read_exact(bytes).map_err(|cause| self.classify(cause))
    }

    pub(crate) fn classify(&self, cause: io::Error) -> Error {
        Error::from_socket(cause, self.timeout)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
