//! Reading what the launcher sends, on both virtio ports.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use crate::protocol::{HEADER_BYTES, Header, Message, Notice, PIECE_BYTES};
use crate::sys;

/// The error with which a notice breaks off the reading of a message.
const HAS_NOTICE: ErrorKind = ErrorKind::ConnectionReset;

pub struct Ports {
    messages: File,
    notices: File,
}

pub enum Received {
    /// A message, with its command's number.
    Message(u32, Message),
    Restored(Notice),
}

impl Ports {
    pub fn new(messages: File, notices: File) -> Self {
        Self { messages, notices }
    }

    pub fn receive(&mut self) -> io::Result<Received> {
        match self.read_message() {
            Err(error) if error.kind() == HAS_NOTICE => {
                let notice = Notice::read(&self.notices)?;
                self.drop_pending_bytes()?;
                Ok(Received::Restored(notice))
            }
            outcome => outcome,
        }
    }

    fn read_message(&mut self) -> io::Result<Received> {
        let mut header = [0; HEADER_BYTES];
        self.read_exact(&mut header)?;
        let header = Header::parse(header)?;
        let mut body = vec![0; header.length];
        self.read_exact(&mut body)?;
        Ok(Received::Message(header.command, header.message(body)?))
    }

    fn drop_pending_bytes(&mut self) -> io::Result<()> {
        let mut bytes = vec![0; PIECE_BYTES];
        while sys::readable(&[self.messages.as_fd()], Some(Duration::ZERO))[0]
            && self.messages.read(&mut bytes)? > 0
        {}
        Ok(())
    }
}

impl Read for Ports {
    /// Reads from the port of messages, unless a notice comes first.
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        match sys::readable(&[self.notices.as_fd(), self.messages.as_fd()], None)[..] {
            [true, _] => Err(HAS_NOTICE.into()),
            [_, true] => self.messages.read(bytes),
            _ => Err(ErrorKind::Interrupted.into()),
        }
    }
}
