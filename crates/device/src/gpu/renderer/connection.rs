//! The channel to one renderer, and the file that its readbacks land in.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use virtgpud_base::descriptor::Fd;
use virtgpud_ipc::renderer::{DeviceLink, Event, Request};
use virtgpud_ipc::{Receiver, Sender};
use virtgpud_memory::Mapping;
use virtgpud_screen::limits::MODE_SIDE;

use crate::limits::READBACK_BYTES;

/// Room for the largest head. Only what is used takes memory.
const READBACK_FILE_BYTES: u64 = 4 * (*MODE_SIDE.end() as u64).pow(2);

pub struct Connection {
    requests: Sender<Request>,
    pub events: Receiver<Event>,
    pub readback: Mapping,
    /// Where in `readback` each read lands that was sent and is not done.
    reads: VecDeque<std::ops::Range<u64>>,
}

impl Connection {
    /// Also returns the renderer's end.
    pub fn open() -> io::Result<(Self, DeviceLink)> {
        let file =
            File::from(memfd_create("readback", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(READBACK_FILE_BYTES)?;
        // Reading past the end of a file that the renderer has shrunk would kill this process.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let ((near, channel), far_file) = (virtgpud_ipc::pair()?, Fd(file.try_clone()?.into()));
        let readback = Mapping::of_file(&Arc::new(file), 0, READBACK_FILE_BYTES)
            .ok_or(io::ErrorKind::OutOfMemory)?;
        let (requests, events) = near.split();
        Ok((
            Self { requests, events, readback, reads: VecDeque::new() },
            DeviceLink { channel, readback: far_file },
        ))
    }

    /// Sends from the front of `unsent`, up to a read for which there is no room yet.
    pub fn send(&mut self, unsent: &mut VecDeque<Request>) -> io::Result<()> {
        while let Some(request) = unsent.front_mut() {
            if let Request::ReadPixels { area, offset, .. } = request {
                *offset = self.reads.back().map_or(0, |last| last.end);
                let end = *offset + 4 * area.area() as u64;
                if *offset > 0 && end > READBACK_BYTES {
                    break;
                }
                self.reads.push_back(*offset..end);
            }
            self.requests.queue(request)?;
            unsent.pop_front();
        }
        match self.requests.flush() {
            // What it has said before it went is still to be read.
            Err(error) if virtgpud_ipc::is_hangup(&error) => Ok(()),
            outcome => outcome,
        }
    }

    /// The offset of the oldest read. Its pixels stay until the next [`Self::send`].
    pub fn finish_read(&mut self) -> Option<u64> {
        self.reads.pop_front().map(|read| read.start)
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        let writing = if self.requests.is_flushed() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.events, PollFlags::IN | writing)
    }
}
