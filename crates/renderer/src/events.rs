//! The renderer's way to the device, which its threads share.

use std::io;
use std::sync::Mutex;

use virtgpud_base::sync::lock;
use virtgpud_ipc::Sender;
use virtgpud_ipc::renderer::{Event, Timeline};

use super::backend::Listener;

pub struct Events(Mutex<Sender<Event>>);

impl Events {
    pub fn new(sender: Sender<Event>) -> Self {
        Self(Mutex::new(sender))
    }

    pub fn queue(&self, event: &Event) -> io::Result<()> {
        lock(&self.0).queue(event)
    }

    pub fn flush(&self) -> io::Result<()> {
        lock(&self.0).flush_blocking()
    }

    pub fn send(&self, event: &Event) -> io::Result<()> {
        lock(&self.0).send_blocking(event)
    }
}

/// A device that has gone is for the main thread to notice.
impl Listener for Events {
    fn fence(&self, timeline: Timeline, id: u32) {
        let _ = self.send(&Event::Fence { timeline, id });
    }

    fn fail(&self, cause: String) {
        let _ = self.send(&Event::Failed(cause));
    }
}
