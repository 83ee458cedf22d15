//! What the parts of one connection pass to each other.

use std::io;
use std::time::Instant;

use tokio::sync::mpsc;
use virtgpud_rfb::SoundFormat;

use super::message::Message;

/// From the reader to the writer.
pub enum Request {
    /// A viewer's message, with the time when it arrived. It may then wait behind a long update, and
    /// that wait must not count against the link.
    Message(Message, Instant),
    /// Whether the viewer's pointer is relative from now on.
    RelativePointer(bool),
}

/// What a viewer wants apart from the picture. The reader publishes it for `clipboard` and `sound`.
#[derive(Clone, Copy, Default)]
pub struct Subscriptions {
    /// The longest text that the viewer takes without having asked. `None` if it lacks the extended
    /// clipboard.
    pub unasked_clipboard_bytes: Option<usize>,
    /// How often the viewer has asked for the guest's clipboard.
    pub clipboard_requests: u64,
    /// `None` while the viewer does not listen.
    pub sound: Option<SoundFormat>,
}

/// The queue of whole messages that the writer sends between updates.
pub struct Outbox(mpsc::Sender<Vec<u8>>);

impl Outbox {
    /// Returns the queue, which holds one message, and the writer's end of it.
    pub fn new() -> (Self, mpsc::Receiver<Vec<u8>>) {
        let (sender, receiver) = mpsc::channel(1);
        (Self(sender), receiver)
    }

    /// Waits for room, and queues `message`. Fails if the writer has ended.
    pub async fn send(&self, message: Vec<u8>) -> io::Result<()> {
        self.0.send(message).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
