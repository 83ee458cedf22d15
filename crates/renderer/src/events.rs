//! Sending events to the device, from any of the renderer's threads.

use std::io;
use std::sync::Mutex;

use virtgpud_base::sync::lock;
use virtgpud_ipc::Sender;
use virtgpud_ipc::renderer::{Event, Timeline};

use crate::backend::Listener;

/// The sending half of the channel to the device.
pub struct Events(Mutex<Sender<Event>>);

impl Events {
    pub fn new(sender: Sender<Event>) -> Self {
        Self(Mutex::new(sender))
    }

    /// Keeps `event` back until the next [`Self::flush`] or [`Self::send`].
    pub fn queue(&self, event: &Event) -> io::Result<()> {
        lock(&self.0).queue(event)
    }

    /// Sends the events that were kept back, and waits until the channel has taken them.
    pub fn flush(&self) -> io::Result<()> {
        lock(&self.0).flush_blocking()
    }

    /// Sends `event` now, after any that were kept back.
    pub fn send(&self, event: &Event) -> io::Result<()> {
        lock(&self.0).send_blocking(event)
    }
}

/// A failure to send means that the device has gone. That is left for the main thread to notice.
impl Listener for Events {
    fn fence(&self, timeline: Timeline, id: u32) {
        let _ = self.send(&Event::Fence { timeline, id });
    }

    fn fail(&self, cause: String) {
        let _ = self.send(&Event::Failed(cause));
    }
}
