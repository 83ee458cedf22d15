//! A channel's two halves, for tokio.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use virtgpud_base::sync::lock;
use virtgpud_base::sys::readiness_of;

use super::{Endpoint, Message, Receiver, Sender};

impl<Out, In> Endpoint<Out, In> {
    /// Like [`Self::split`], for a tokio runtime.
    pub fn split_async(self) -> io::Result<(AsyncSender<Out>, AsyncReceiver<In>)> {
        let (sender, receiver) = self.split();
        // With an interest in writing, each read at the far end would wake this process.
        let readiness = readiness_of(sender.socket.clone(), Interest::READABLE)?;
        Ok((AsyncSender(Arc::new(Mutex::new(sender))), AsyncReceiver { receiver, readiness }))
    }
}

/// The sending half of a channel. Its clones share one queue.
pub struct AsyncSender<T>(Arc<Mutex<Sender<T>>>);

impl<T> Clone for AsyncSender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Message + 'static> AsyncSender<T> {
    /// Sends `message` now, or as soon as the socket has room. A far end that has gone is for the
    /// receiving half to notice.
    pub fn post(&self, message: &T) {
        let mut sender = lock(&self.0);
        let was_flushed = sender.is_flushed();
        if sender.queue(message).and_then(|()| sender.flush()).is_err() {
            let _ = rustix::net::shutdown(&sender.socket, rustix::net::Shutdown::Both);
        } else if was_flushed && !sender.is_flushed() {
            let this = self.clone();
            tokio::spawn(async move { this.flushed().await });
        }
    }

    /// Whether the socket has taken every posted message.
    pub fn is_flushed(&self) -> bool {
        lock(&self.0).is_flushed()
    }

    /// Waits until nothing is queued. Whoever answers an untrusted process does so between
    /// messages, which bounds the queue.
    pub async fn flushed(&self) -> io::Result<()> {
        if self.is_flushed() {
            return Ok(());
        }
        let socket = lock(&self.0).socket.try_clone()?;
        let socket = readiness_of(Arc::new(socket), Interest::WRITABLE)?;
        let flush = |_: &_| {
            let mut sender = lock(&self.0);
            sender.flush()?;
            if sender.is_flushed() { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) }
        };
        socket.async_io(Interest::WRITABLE, flush).await
    }
}

/// The receiving half of a channel.
pub struct AsyncReceiver<T> {
    receiver: Receiver<T>,
    readiness: AsyncFd<Arc<OwnedFd>>,
}

impl<T: Message> AsyncReceiver<T> {
    /// Waits for the next message. Cancelling the wait loses nothing.
    pub async fn receive(&mut self) -> io::Result<T> {
        // A far end that never stops sending must not keep the other tasks waiting.
        tokio::task::coop::consume_budget().await;
        if let Some(message) = self.receiver.buffered()? {
            return Ok(message);
        }
        let receive = |_: &_| self.receiver.receive()?.ok_or(io::ErrorKind::WouldBlock.into());
        self.readiness.async_io(Interest::READABLE, receive).await
    }
}
