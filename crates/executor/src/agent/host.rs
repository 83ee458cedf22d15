//! The agent's virtio port, and the messages of spice-protocol's `vd_agent.h` that concern the clipboard.
//!
//! All numbers are little-endian words. A message is cut into chunks, each with a header of its own.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;
use std::time::Duration;

use super::Kind;
use super::x11::{bytes_of, word};
use crate::protocol::CAP_BUILT_IN_AGENT;

const CLIENT_PORT: u32 = 1;
const PROTOCOL: u32 = 1;
/// The protocol, the type, 64 opaque bits, and the size of the body.
const HEADER_BYTES: usize = 20;

// The types of message.
const CLIPBOARD: u32 = 4;
const ANNOUNCE_CAPABILITIES: u32 = 6;
const CLIPBOARD_GRAB: u32 = 7;
const CLIPBOARD_REQUEST: u32 = 8;
const CLIPBOARD_RELEASE: u32 = 9;
const MAX_CLIPBOARD: u32 = 14;

const CAP_CLIPBOARD_BY_DEMAND: u32 = 1 << 5;
const CAP_MAX_CLIPBOARD: u32 = 1 << 10;
const CAPABILITIES: u32 = CAP_CLIPBOARD_BY_DEMAND | CAP_MAX_CLIPBOARD | CAP_BUILT_IN_AGENT;

/// Linux cannot wait for a port's host to come back, so the port is tried this often.
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);

/// A message in either direction.
pub enum Message {
    Greeting,
    /// The sender has copied something, which it offers in these types.
    Grab(Vec<Kind>),
    /// The sender no longer offers it.
    Release,
    /// The sender wants the other side's clipboard. A request for no type is only to be refused.
    Request(Option<Kind>),
    /// The answer to a request. `None` refuses it.
    Content(Option<(Kind, Vec<u8>)>),
}

pub struct Host {
    port: File,
    /// The most that the host takes.
    pub max_clipboard_bytes: usize,
}

impl Host {
    pub fn open(path: &OsStr) -> io::Result<Self> {
        let port = File::options().read(true).write(true).open(path)?;
        Ok(Self { port, max_clipboard_bytes: 0 })
    }

    /// `None` if the message needs nothing more done, or if the host has left in the middle of it.
    pub fn receive(&mut self) -> io::Result<Option<Message>> {
        let mut header = match self.read_chunks() {
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                thread::sleep(RECONNECT_PAUSE);
                return Ok(None);
            }
            outcome => outcome?,
        };
        let mut body = header.split_off(HEADER_BYTES);
        let first_word = body.first_chunk().copied().map(u32::from_le_bytes);
        let kind = Kind::ALL.into_iter().find(|&kind| first_word == Some(kind as u32));
        Ok(match word(&header, 4) {
            ANNOUNCE_CAPABILITIES => Some(Message::Greeting),
            CLIPBOARD_GRAB => Some(Message::Grab(kind.into_iter().collect())),
            CLIPBOARD_RELEASE => Some(Message::Release),
            CLIPBOARD_REQUEST => Some(Message::Request(kind)),
            CLIPBOARD => Some(Message::Content(kind.map(|kind| (kind, body.split_off(4))))),
            MAX_CLIPBOARD => {
                self.max_clipboard_bytes = first_word.unwrap_or_default() as usize;
                None
            }
            _ => None,
        })
    }

    /// Reads one whole message.
    fn read_chunks(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < HEADER_BYTES || bytes.len() < HEADER_BYTES + word(&bytes, 16) as usize {
            let mut chunk_header = [0; 8];
            self.port.read_exact(&mut chunk_header)?;
            let start = bytes.len();
            bytes.resize(start + word(&chunk_header, 4) as usize, 0);
            self.port.read_exact(&mut bytes[start..])?;
        }
        Ok(bytes)
    }

    pub fn send(&mut self, message: Message) -> io::Result<()> {
        let number = |kind: Option<Kind>| kind.map_or(0, |kind| kind as u32);
        let (message_type, words, data) = match message {
            // The first word says that no greeting is wanted in return.
            Message::Greeting => (ANNOUNCE_CAPABILITIES, vec![0, CAPABILITIES], None),
            Message::Grab(kinds) => {
                (CLIPBOARD_GRAB, kinds.into_iter().map(|kind| kind as u32).collect(), None)
            }
            Message::Release => (CLIPBOARD_RELEASE, Vec::new(), None),
            Message::Request(kind) => (CLIPBOARD_REQUEST, vec![number(kind)], None),
            Message::Content(content) => {
                let (kind, data) = content.unzip();
                (CLIPBOARD, vec![number(kind)], data)
            }
        };
        let body = [bytes_of(&words), data.unwrap_or_default()].concat();
        let size = body.len() as u32;
        let headers = [CLIENT_PORT, HEADER_BYTES as u32 + size, PROTOCOL, message_type, 0, 0, size];
        self.port.write_all(&[bytes_of(&headers), body].concat())
    }
}

impl AsFd for Host {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.port.as_fd()
    }
}
