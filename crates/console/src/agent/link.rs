//! One connection from the VMM, over which one agent after another may come and go.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use log::{info, warn};
use tokio::io::{AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use virtgpud_base::sync::lock;
use virtgpud_ipc::AsyncReceiver;
use virtgpud_ipc::device::AgentConnection;
use virtgpud_net::{Listener, Stream};

use super::clipboard::Content;
use super::message::{self, Capabilities, Incoming};
use super::{Agent, AgentError};
use crate::limits::{
    AGENT_BYTES_PER_SECOND, AGENT_DEADLINE, AGENT_MESSAGE_GAP, AGENT_STALL, MAX_AGENT_MESSAGES,
};

/// Where connections come from.
pub enum Source {
    /// QEMU, with the port that it has made.
    Listener(Listener),
    /// The device, with ours.
    Device(AsyncReceiver<AgentConnection>),
}

impl Source {
    async fn next(&mut self) -> io::Result<Stream> {
        match self {
            Self::Listener(listener) => Ok(listener.accept().await.0),
            Self::Device(connections) => {
                let AgentConnection(socket) = connections.receive().await?;
                rustix::io::ioctl_fionbio(&socket.0, true)?;
                Ok(Box::new(UnixStream::from_std(socket.0.into())?))
            }
        }
    }
}

/// One agent, from its greeting on.
pub struct Session {
    outbox: mpsc::Sender<Vec<u8>>,
    pub capabilities: Capabilities,
    /// Who waits for the guest's clipboard.
    pub fetch: Mutex<Option<oneshot::Sender<Option<Content>>>>,
    /// Held during a fetch. It keeps the last content, with the serial of its clipboard.
    pub fetched: tokio::sync::Mutex<Option<(u64, Content)>>,
    /// Changes when the guest asks for our clipboard.
    pub asked: watch::Sender<()>,
    /// Whether the guest has ever fetched our clipboard right after a grab, without waiting for the
    /// keys of a paste. `None` until the first hand-over.
    pub fetches_at_once: Mutex<Option<bool>>,
    /// The latest status of each file transfer.
    pub transfers: Mutex<HashMap<u32, watch::Sender<Option<u32>>>>,
}

impl Session {
    /// Waits while the guest is behind.
    pub async fn send(&self, message: Vec<u8>) -> Result<(), AgentError> {
        self.outbox.send(message).await.map_err(|_| AgentError::Left)
    }
}

/// Waits for something that the agent should do at once. `None` means that it has left.
pub async fn promptly<T>(answer: impl Future<Output = Option<T>>) -> Result<T, AgentError> {
    timeout(AGENT_DEADLINE, answer)
        .await
        .map_err(|_| AgentError::Silent(AGENT_DEADLINE))?
        .ok_or(AgentError::Left)
}

impl Agent {
    /// Serves one connection at a time: the one that came last.
    pub async fn listen(self: Arc<Self>, mut source: Source) -> io::Result<()> {
        let mut arrived = None;
        loop {
            let stream = match arrived.take() {
                Some(stream) => stream,
                None => source.next().await?,
            };
            tokio::select! {
                error = self.serve(stream) => if !virtgpud_ipc::is_hangup(&error) {
                    warn!("dropped the guest's agent: {error}");
                },
                stream = source.next() => arrived = Some(stream?),
            }
            self.replace_session(None);
        }
    }

    async fn serve(&self, stream: Stream) -> io::Error {
        let (reader, writer) = tokio::io::split(stream);
        let (outbox, queue) = mpsc::channel(MAX_AGENT_MESSAGES);
        let error = tokio::select! {
            outcome = self.read(reader, &outbox) => outcome,
            outcome = self.write(writer, queue) => outcome,
            outcome = self.greet(&outbox) => outcome,
        };
        let Err(error) = error;
        error
    }

    /// An agent that is there answers. For one that is not, the greeting waits in the socket.
    async fn greet(&self, outbox: &mpsc::Sender<Vec<u8>>) -> io::Result<std::convert::Infallible> {
        loop {
            outbox.send(message::announce(true)).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            self.may_have_left.notified().await;
            let was_sending = self.session().is_ok_and(|it| !lock(&it.transfers).is_empty());
            if was_sending {
                // The next agent would start in the middle of a message.
                return Err(io::Error::other("it has left during a file transfer"));
            }
            self.replace_session(None);
        }
    }

    fn replace_session(&self, session: Option<Arc<Session>>) {
        let is_here = session.is_some();
        let earlier = std::mem::replace(&mut *lock(&self.session), session);
        if is_here != earlier.is_some() {
            info!("the guest's agent has {}", if is_here { "connected" } else { "left" });
        }
        if let Some(earlier) = earlier {
            lock(&earlier.fetch).take();
            lock(&earlier.transfers).clear();
        }
        self.forget_guest_clipboard();
    }

    async fn read(
        &self,
        reader: ReadHalf<Stream>,
        outbox: &mpsc::Sender<Vec<u8>>,
    ) -> io::Result<std::convert::Infallible> {
        let (mut reader, mut agent) = (BufReader::new(reader), Capabilities::default());
        loop {
            let (incoming, mut length) = Incoming::read(&mut reader, agent).await?;
            if let Incoming::Announce { capabilities, .. } = incoming {
                agent = capabilities;
            }
            for answer in self.handle(incoming, outbox) {
                length += answer.len();
                outbox.send(answer).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            }
            let share = Duration::from_secs_f64(length as f64 / AGENT_BYTES_PER_SECOND);
            sleep(AGENT_MESSAGE_GAP + share).await;
        }
    }

    /// Returns the answers.
    fn handle(&self, incoming: Incoming, outbox: &mpsc::Sender<Vec<u8>>) -> Vec<Vec<u8>> {
        match (incoming, self.session()) {
            (Incoming::Announce { wants_answer, capabilities }, _) => {
                let (fetch, fetched, asked, fetches_at_once, transfers) = Default::default();
                let session = Session {
                    outbox: outbox.clone(),
                    capabilities,
                    fetch,
                    fetched,
                    asked,
                    fetches_at_once,
                    transfers,
                };
                self.replace_session(Some(Arc::new(session)));
                let answers = [
                    wants_answer.then(|| message::announce(false)),
                    capabilities.max_clipboard(),
                    self.grab_message(),
                    self.monitors_message(),
                ];
                return answers.into_iter().flatten().collect();
            }
            (Incoming::Other, _) | (_, Err(_)) => {}
            (Incoming::Grab(types), _) => self.note_guest_clipboard(types),
            (Incoming::Release, _) => self.forget_guest_clipboard(),
            (Incoming::Request(kind), Ok(session)) => {
                let is_handing_over = session.asked.send(()).is_ok();
                if !is_handing_over {
                    self.pastes.send_replace(());
                }
                return vec![self.provide(kind, session.capabilities)];
            }
            (Incoming::Clipboard(kind, data), Ok(session)) => {
                let content = kind.and_then(|kind| Content::from_guest(kind, data));
                lock(&session.fetch).take().map(|waiting| waiting.send(content));
            }
            (Incoming::TransferStatus { id, status }, Ok(session)) => {
                lock(&session.transfers).get(&id).map(|latest| latest.send_replace(Some(status)));
            }
        }
        Vec::new()
    }

    /// An agent that is not there yet is told when it greets.
    fn monitors_message(&self) -> Option<Vec<u8>> {
        self.session().ok()?;
        let places = self.monitors.borrow();
        (!places.is_empty()).then(|| message::monitors(&places))
    }

    async fn write(
        &self,
        mut writer: WriteHalf<Stream>,
        mut queue: mpsc::Receiver<Vec<u8>>,
    ) -> io::Result<std::convert::Infallible> {
        let (mut clipboard, mut monitors) = (self.clipboard.subscribe(), self.monitors.subscribe());
        loop {
            let next = tokio::select! {
                biased;
                next = queue.recv() => next,
                _ = clipboard.changed() => self.change_message(),
                _ = monitors.changed() => self.monitors_message(),
            };
            let next = next.unwrap_or_default();
            let mut rest = &next[..];
            while !rest.is_empty() {
                let stalled =
                    |_| io::Error::other(format!("it has read nothing for {AGENT_STALL:?}"));
                timeout(AGENT_STALL, writer.write_buf(&mut rest)).await.map_err(stalled)??;
            }
        }
    }
}
