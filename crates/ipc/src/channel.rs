//! Typed messages, with their file descriptors, over a Unix stream socket.
//!
//! A message is its length in four bytes, and then its value in postcard's format. Both ends are
//! the same program, so there are no versions. The far end may be hostile all the same: a message
//! that is too long or malformed is an error, and only the calls named `*_blocking` wait without limit.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use virtgpud_base::descriptor::{Fd, with_descriptors};

use crate::limits::{CHANNEL_BUFFER_BYTES, MAX_MESSAGE_DESCRIPTORS};

const HEADER_BYTES: usize = size_of::<u32>();
/// A receiver shrinks its buffer once the buffer is this many times larger than it needs to be.
const SHRINK_FACTOR: usize = 16;
/// The size of the ancillary data that carries one message's descriptors.
const FD_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_MESSAGE_DESCRIPTORS));

/// A type that may be sent over a channel.
pub trait Message: Serialize + DeserializeOwned {
    /// The longest encoding that a receiver accepts.
    const MAX_BYTES: usize = 64 << 10;
}

/// The end of a channel that sends `Out` and receives `In`. An endpoint can itself be sent to another
/// process, as part of a message.
#[derive(Serialize, serde::Deserialize)]
#[serde(bound = "")]
pub struct Endpoint<Out, In> {
    socket: Fd,
    message_types: PhantomData<(Out, In)>,
}

/// Makes a channel, and returns its two ends.
pub fn pair<A, B>() -> io::Result<(Endpoint<A, B>, Endpoint<B, A>)> {
    let (near, far) = UnixStream::pair()?;
    Ok((OwnedFd::from(near).into(), OwnedFd::from(far).into()))
}

impl<Out, In> From<OwnedFd> for Endpoint<Out, In> {
    fn from(socket: OwnedFd) -> Self {
        Self { socket: Fd(socket), message_types: PhantomData }
    }
}

impl<Out, In> Endpoint<Out, In> {
    /// The endpoint's socket.
    pub fn into_fd(self) -> OwnedFd {
        self.socket.0
    }

    /// Separates the two directions. The channel stays open until both halves are dropped.
    pub fn split(self) -> (Sender<Out>, Receiver<In>) {
        let socket = Arc::new(self.into_fd());
        let sender =
            Sender { socket: socket.clone(), outbox: VecDeque::new(), message_type: PhantomData };
        let receiver = Receiver {
            socket,
            buffer: Vec::new(),
            unread: 0..0,
            fds: VecDeque::new(),
            message_type: PhantomData,
        };
        (sender, receiver)
    }
}

/// The sending half of a channel. It queues what the socket does not take at once.
pub struct Sender<T> {
    pub(super) socket: Arc<OwnedFd>,
    outbox: VecDeque<Batch>,
    message_type: PhantomData<fn(T)>,
}

/// Encoded messages that are sent in one `sendmsg`. Only the first of them can have descriptors.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    /// How many of the bytes the socket has taken.
    sent: usize,
    fds: VecDeque<OwnedFd>,
}

impl<T: Message> Sender<T> {
    /// Encodes `message`, and queues it for the next flush.
    pub fn queue(&mut self, message: &T) -> io::Result<()> {
        let mut fds = VecDeque::new();
        // The value is encoded behind a blank header, which is filled in once the length is known.
        let encode = || postcard::to_io(message, vec![0; HEADER_BYTES]);
        let mut bytes = with_descriptors(&mut fds, encode).map_err(io::Error::other)?;
        let length = (bytes.len() - HEADER_BYTES) as u32;
        bytes[..HEADER_BYTES].copy_from_slice(&length.to_ne_bytes());
        if fds.is_empty()
            && let Some(last) = self.outbox.back_mut()
            && last.bytes.len() + bytes.len() <= CHANNEL_BUFFER_BYTES
        {
            last.bytes.extend(bytes);
        } else {
            self.outbox.push_back(Batch { bytes, sent: 0, fds });
        }
        Ok(())
    }

    /// Sends `message`, and waits until the socket has taken it.
    pub fn send_blocking(&mut self, message: &T) -> io::Result<()> {
        self.queue(message)?;
        self.flush_blocking()
    }
}

impl<T> Sender<T> {
    /// Whether the socket has taken every queued message.
    pub fn is_flushed(&self) -> bool {
        self.outbox.is_empty()
    }

    /// Sends as much as the socket takes now.
    pub fn flush(&mut self) -> io::Result<()> {
        while let Some(batch) = self.outbox.front_mut() {
            let fds: Vec<_> = batch.fds.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); FD_SPACE];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&fds)) {
                return Err(io::Error::other("a message has too many descriptors"));
            }
            let rest = IoSlice::new(&batch.bytes[batch.sent..]);
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            match retry_on_intr(|| sendmsg(&self.socket, &[rest], &mut control, flags)) {
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
                Ok(count) => batch.sent += count,
            }
            // The descriptors have gone with the first byte, and must not go again with the rest.
            batch.fds.clear();
            if batch.sent == batch.bytes.len() {
                self.outbox.pop_front();
            }
        }
        Ok(())
    }

    /// Waits until the socket has taken every queued message.
    pub fn flush_blocking(&mut self) -> io::Result<()> {
        self.flush()?;
        while !self.is_flushed() {
            wait(&self.socket, PollFlags::OUT)?;
            self.flush()?;
        }
        Ok(())
    }
}

/// The receiving half of a channel.
pub struct Receiver<T> {
    socket: Arc<OwnedFd>,
    buffer: Vec<u8>,
    /// The part of `buffer` that has been read from the socket, but not yet decoded.
    unread: std::ops::Range<usize>,
    /// The descriptors of the messages in that part.
    fds: VecDeque<OwnedFd>,
    message_type: PhantomData<fn() -> T>,
}

impl<T: Message> Receiver<T> {
    /// The next message, or `None` if it has not all arrived. The end of the channel is an error.
    pub fn receive(&mut self) -> io::Result<Option<T>> {
        loop {
            if let Some(message) = self.buffered()? {
                return Ok(Some(message));
            }
            if !self.fill()? {
                return Ok(None);
            }
        }
    }

    /// Waits for the next message. The end of the channel is an error.
    pub fn receive_blocking(&mut self) -> io::Result<T> {
        loop {
            match self.receive()? {
                Some(message) => return Ok(message),
                None => wait(&self.socket, PollFlags::IN)?,
            }
        }
    }

    /// Waits for the next message, but no longer than `limit`.
    pub fn receive_within(&mut self, limit: Duration) -> io::Result<T> {
        let deadline = Instant::now() + limit;
        loop {
            if let Some(message) = self.receive()? {
                return Ok(message);
            }
            let left =
                deadline.checked_duration_since(Instant::now()).ok_or(ErrorKind::TimedOut)?;
            let left = Timespec::try_from(left).map_err(io::Error::other)?;
            retry_on_intr(|| poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&left)))?;
        }
    }

    /// Decodes the next message, if [`Self::fill`] has read all of it. This does not read the socket.
    pub fn buffered(&mut self) -> io::Result<Option<T>> {
        let end = self.unread.start + self.next_length()?;
        if end > self.unread.end {
            return Ok(None);
        }
        let bytes = &self.buffer[self.unread.start + HEADER_BYTES..end];
        self.unread.start = end;
        let message = with_descriptors(&mut self.fds, || postcard::from_bytes(bytes));
        message.map(Some).map_err(|_| malformed("a message is malformed"))
    }

    /// Reads from the socket into the buffer once, and returns whether there was anything to read.
    pub fn fill(&mut self) -> io::Result<bool> {
        self.make_room()?;

        let mut space = [MaybeUninit::uninit(); FD_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut free = [IoSliceMut::new(&mut self.buffer[self.unread.end..])];
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let outcome = retry_on_intr(|| recvmsg(&self.socket, &mut free, &mut control, flags));
        let received = match outcome {
            Err(Errno::AGAIN) => return Ok(false),
            Err(error) => return Err(error.into()),
            Ok(received) => received,
        };
        for item in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = item {
                self.fds.extend(fds);
            }
        }
        self.unread.end += received.bytes;
        if received.bytes == 0 {
            Err(ErrorKind::UnexpectedEof.into())
        } else if received.flags.contains(ReturnFlags::CTRUNC) {
            Err(io::Error::other(
                "there is no room for a message's descriptors; raise `ulimit -Hn`",
            ))
        } else if self.fds.len() > 2 * MAX_MESSAGE_DESCRIPTORS {
            Err(malformed("descriptors have come without a message"))
        } else {
            Ok(true)
        }
    }

    /// Moves the unread bytes to the start of the buffer, and sizes the buffer for the next read.
    fn make_room(&mut self) -> io::Result<()> {
        // The next message must fit. One byte must be free too, since a read of no bytes would look
        // like the end of the channel.
        let needed = self.next_length()?.max(self.unread.len() + 1).max(CHANNEL_BUFFER_BYTES);
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        if self.buffer.len() < needed || self.buffer.len() > SHRINK_FACTOR * needed {
            self.buffer.resize(needed, 0);
            self.buffer.shrink_to_fit();
        }
        Ok(())
    }

    /// The length of the next message with its header, or of a header alone until one has arrived.
    fn next_length(&self) -> io::Result<usize> {
        let unread = &self.buffer[self.unread.clone()];
        let Some(&header) = unread.first_chunk::<HEADER_BYTES>() else {
            return Ok(HEADER_BYTES);
        };
        let length = u32::from_ne_bytes(header) as usize;
        if length > T::MAX_BYTES {
            return Err(malformed("a message is too long"));
        }
        Ok(HEADER_BYTES + length)
    }
}

impl<T> AsFd for Receiver<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The error for a far end that has broken the protocol.
pub fn malformed(what: &'static str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what)
}

/// Whether an error of a channel only means that its far end has gone.
pub fn is_hangup(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset)
}

/// Blocks until `socket` is ready for one of `events`.
fn wait(socket: &OwnedFd, events: PollFlags) -> io::Result<()> {
    retry_on_intr(|| poll(&mut [PollFd::new(socket, events)], None))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Write;

    use super::*;

    type Parcel = (Vec<u8>, Option<Fd>);

    impl Message for Parcel {
        const MAX_BYTES: usize = 1 << 20;
    }

    #[test]
    fn messages_keep_their_order_and_their_descriptors_through_a_full_socket() {
        let (near, far) = pair::<Parcel, Parcel>().unwrap();
        let (mut sender, _) = near.split();
        let (_, mut receiver) = far.split();
        let lengths = (0..200).map(|index| index * index * 7 % 300_000);
        for length in lengths.clone() {
            let file = tempfile::tempfile().unwrap();
            file.set_len(length).unwrap();
            let fd = (length % 3 == 0).then(|| Fd(file.into()));
            sender.queue(&(vec![7; length as usize], fd)).unwrap();
        }
        sender.flush().unwrap();
        assert!(!sender.is_flushed());
        std::thread::spawn(move || sender.flush_blocking());
        for length in lengths {
            let (bytes, fd) = receiver.receive_blocking().unwrap();
            let file = fd.map(|fd| File::from(fd.0).metadata().unwrap().len());
            assert_eq!((bytes.len() as u64, file), (length, (length % 3 == 0).then_some(length)));
        }
        assert!(is_hangup(&receiver.receive_blocking().err().unwrap()));
    }

    #[test]
    fn a_message_that_is_too_long_or_lacks_its_descriptor_is_refused() {
        let too_long: &[u8] = &[0xff; 4];
        let lacks_descriptor: &[u8] = &[2, 0, 0, 0, 0, 1];
        let cut_short: &[u8] = &[1, 0, 0, 0, 99];
        for bytes in [too_long, lacks_descriptor, cut_short] {
            let (mut near, far) = UnixStream::pair().unwrap();
            near.write_all(bytes).unwrap();
            let (_, mut receiver) = Endpoint::<Parcel, Parcel>::from(OwnedFd::from(far)).split();
            assert_eq!(receiver.receive().err().unwrap().kind(), ErrorKind::InvalidData);
        }
    }
}
