//! The channel to one renderer, and the file that its readbacks land in.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags};
use virtgpud_base::descriptor::Fd;
use virtgpud_ipc::renderer::{DeviceLink, Event, Request, RescueOrder, SentTile};
use virtgpud_ipc::{Receiver, Sender, is_hangup, pair};
use virtgpud_memory::{Mapping, sealed_file};
use virtgpud_screen::limits::MODE_SIDE;

use crate::gpu::layout::PIXEL_BYTES;
use crate::limits::READBACK_BYTES;

/// Room for the largest head. Only what is used takes memory.
const READBACK_FILE_BYTES: u64 = PIXEL_BYTES as u64 * (*MODE_SIDE.end() as u64).pow(2);

/// The device's end of a [`DeviceLink`].
pub struct Connection {
    requests: Sender<Request>,
    pub events: Receiver<Event>,
    rescue_orders: Sender<RescueOrder>,
    readback_file: Mapping,
    /// The part of the file that each unanswered readback will fill, oldest first.
    readbacks: VecDeque<Range<u64>>,
}

/// The pixels of one readback, in packed rows or as `tiles`. They stay valid until more requests are sent.
pub struct ReadbackPixels {
    pub memory: Mapping,
    /// Where in `memory` the first pixel is.
    pub offset: u64,
    /// Present if the renderer has sent only the tiles of a head that have changed.
    pub tiles: Option<Vec<SentTile>>,
}

impl ReadbackPixels {
    /// Fills `out` with the pixels from number `first` on.
    pub fn read(&self, first: u64, out: &mut [u32]) {
        let offset = self.offset + first * u64::from(PIXEL_BYTES);
        self.memory.read(offset, bytemuck::cast_slice_mut(out));
    }

    /// Fills `out` with the bytes of `tile`.
    pub fn read_tile(&self, tile: &SentTile, out: &mut [u8]) {
        self.memory.read(self.offset + u64::from(tile.offset), out);
    }
}

impl Connection {
    /// Makes a channel and a readback file, and returns the device's end and the renderer's.
    pub fn open() -> io::Result<(Self, DeviceLink)> {
        let file = sealed_file("readback", READBACK_FILE_BYTES)?;
        let (ours, theirs) = pair()?;
        let (our_rescue, rescue) = pair()?;
        let link = DeviceLink { channel: theirs, rescue, readback: Fd(file.try_clone()?.into()) };
        let readback_file = Mapping::of_file(&Arc::new(file), 0, READBACK_FILE_BYTES)
            .ok_or(io::ErrorKind::OutOfMemory)?;
        let (requests, events) = ours.split();
        let (rescue_orders, _) = our_rescue.split();
        Ok((
            Self { requests, events, rescue_orders, readback_file, readbacks: VecDeque::new() },
            link,
        ))
    }

    /// Sends from the front of `unsent`, and gives each readback its place in the file. It stops at a
    /// readback for which there is no room until the earlier ones are done. Returns how many it has taken.
    pub fn send<'a>(&mut self, unsent: impl Iterator<Item = &'a mut Request>) -> io::Result<usize> {
        let mut count = 0;
        for request in unsent {
            if let Some((offset, bytes)) = room_for(request) {
                let start = self.readbacks.back().map_or(0, |last| last.end);
                let end = start + bytes;
                if start > 0 && end > READBACK_BYTES {
                    break;
                }
                *offset = start;
                self.readbacks.push_back(start..end);
            }
            self.requests.queue(request)?;
            count += 1;
        }
        // A rescue thread that has gone is noticed by its silence.
        let _ = self.rescue_orders.flush();
        flush_requests(&mut self.requests).map(|()| count)
    }

    /// Sends an order to the rescue thread. [`Self::send`] goes on with one that is too long for the socket.
    pub fn order_rescue(&mut self, order: &RescueOrder) -> io::Result<()> {
        self.rescue_orders.queue(order)?;
        self.rescue_orders.flush()
    }

    /// Notes that the oldest readback is done, and returns its pixels.
    pub fn finish_readback(&mut self) -> Option<ReadbackPixels> {
        let place = self.readbacks.pop_front()?;
        Some(ReadbackPixels {
            memory: self.readback_file.clone(),
            offset: place.start,
            tiles: None,
        })
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        poll_channel(&self.requests, &self.events)
    }
}

/// For a readback: its offset in the file, which is yet to be chosen, and the most bytes that it takes there.
fn room_for(request: &mut Request) -> Option<(&mut u64, u64)> {
    match request {
        Request::ReadPixels { mirror: Some(mirror), offset, .. }
        | Request::ReadExactTiles { mirror, offset } => Some((offset, mirror.room())),
        Request::ReadPixels { area, offset, .. } => {
            Some((offset, u64::from(PIXEL_BYTES) * area.area() as u64))
        }
        _ => None,
    }
}

/// Sends as much as a renderer's socket takes now.
pub fn flush_requests(requests: &mut Sender<Request>) -> io::Result<()> {
    match requests.flush() {
        // What the renderer has said before it went is still to be read.
        Err(error) if is_hangup(&error) => Ok(()),
        outcome => outcome,
    }
}

/// Polls for a renderer's events, and for room in its socket while requests wait for that.
pub fn poll_channel<'a>(requests: &Sender<Request>, events: &'a Receiver<Event>) -> PollFd<'a> {
    let writing = if requests.is_flushed() { PollFlags::empty() } else { PollFlags::OUT };
    PollFd::new(events, PollFlags::IN | writing)
}
