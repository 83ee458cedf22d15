//! One connection from the VMM, over which one agent after another may come and go.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use log::{info, warn};
use tokio::io::{AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use virtgpud_base::sync::lock;
use virtgpud_ipc::device::AgentConnection;
use virtgpud_ipc::{AsyncReceiver, is_hangup};
use virtgpud_net::{Listener, Stream};

use super::Agent;
use super::content::Content;
use super::message::{self, Capabilities, Incoming};
use super::session::Session;
use crate::limits::{AGENT_BYTES_PER_SECOND, AGENT_MESSAGE_GAP, AGENT_STALL, MAX_AGENT_MESSAGES};

/// Where connections to the agent come from.
pub enum Source {
    /// A socket, to which QEMU connects a serial port of its own.
    Listener(Listener),
    /// The device process, which hands over a connection to virtgpud's own port.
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

impl Agent {
    /// Serves connections forever, one at a time. A new connection replaces the one before.
    pub async fn listen(self: Arc<Self>, mut source: Source) -> io::Result<()> {
        let mut arrived = None;
        loop {
            let stream = match arrived.take() {
                Some(stream) => stream,
                None => source.next().await?,
            };
            tokio::select! {
                error = self.serve(stream) => if !is_hangup(&error) {
                    warn!("dropped the guest's agent: {error}");
                },
                stream = source.next() => arrived = Some(stream?),
            }
            self.replace_session(None);
        }
    }

    /// Serves one connection until it fails, and returns the cause.
    async fn serve(&self, stream: Stream) -> io::Error {
        let (reader, writer) = tokio::io::split(stream);
        let (outbox, queue) = mpsc::channel(MAX_AGENT_MESSAGES);
        let error = tokio::select! {
            outcome = self.read(reader, &outbox) => outcome,
            outcome = self.write(writer, queue) => outcome,
            outcome = self.greet(&outbox) => outcome,
            never = self.serve_followers() => Ok(never),
        };
        let Err(error) = error;
        error
    }

    /// Sends our greeting, and sends it again whenever the agent may have left. An agent that is
    /// running answers at once. Otherwise the greeting waits in the socket for the next one.
    async fn greet(&self, outbox: &mpsc::Sender<Vec<u8>>) -> io::Result<Infallible> {
        loop {
            outbox.send(message::announce(true)).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            self.may_have_left.notified().await;
            let was_sending =
                self.session().is_ok_and(|session| !lock(&session.transfers).is_empty());
            if was_sending {
                // The next agent would start in the middle of a message.
                return Err(io::Error::other("it has left during a file transfer"));
            }
            self.replace_session(None);
        }
    }

    /// Ends the current session, if there is one, and puts `session` in its place.
    fn replace_session(&self, session: Option<Arc<Session>>) {
        let is_here = session.is_some();
        let earlier = std::mem::replace(&mut *lock(&self.session), session);
        if is_here != earlier.is_some() {
            info!("the guest's agent has {}", if is_here { "connected" } else { "left" });
        }
        if let Some(earlier) = earlier {
            // Dropping the senders tells those who wait that the agent has left.
            lock(&earlier.pending_fetch).take();
            lock(&earlier.transfers).clear();
            // That agent leaves only with its guest, and a guest that is reset must inherit nothing.
            if earlier.capabilities.is_built_in() && !is_here {
                self.forget_clipboard();
            }
        }
        self.forget_guest_clipboard();
    }

    /// Reads the agent's messages, and queues the answers.
    async fn read(
        &self,
        reader: ReadHalf<Stream>,
        outbox: &mpsc::Sender<Vec<u8>>,
    ) -> io::Result<Infallible> {
        let mut reader = BufReader::new(reader);
        let mut agent = Capabilities::default();
        loop {
            let (incoming, mut length) = Incoming::read(&mut reader, agent).await?;
            if let Incoming::Announce { capabilities, .. } = incoming {
                agent = capabilities;
            }
            for answer in self.handle(incoming, outbox) {
                length += answer.len();
                outbox.send(answer).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            }
            // Throttle the agent, so that a flood of messages cannot keep the console busy.
            let transfer_time = Duration::from_secs_f64(length as f64 / AGENT_BYTES_PER_SECOND);
            sleep(AGENT_MESSAGE_GAP + transfer_time).await;
        }
    }

    /// Acts on one message from the agent, and returns the messages to send back.
    fn handle(&self, incoming: Incoming, outbox: &mpsc::Sender<Vec<u8>>) -> Vec<Vec<u8>> {
        match (incoming, self.session()) {
            (Incoming::Announce { wants_answer, capabilities }, _) => {
                let session = Session::new(outbox.clone(), capabilities);
                self.replace_session(Some(Arc::new(session)));
                self.newcomer.notify_one();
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
                let is_handing_over = session.guest_requests.send(()).is_ok();
                if !is_handing_over {
                    self.pastes.send_replace(());
                }
                return vec![self.provide(kind, session.capabilities)];
            }
            (Incoming::Clipboard(kind, data), Ok(session)) => {
                let content = kind.and_then(|kind| Content::from_guest(kind, data));
                if let Some(waiting) = lock(&session.pending_fetch).take() {
                    let _ = waiting.send(content);
                }
            }
            (Incoming::TransferStatus { id, status }, Ok(session)) => {
                if let Some(latest) = lock(&session.transfers).get(&id) {
                    latest.send_replace(Some(status));
                }
            }
        }
        Vec::new()
    }

    /// The message with the wanted layout, if there is one. An agent that is not running yet gets
    /// it when it greets us.
    fn monitors_message(&self) -> Option<Vec<u8>> {
        self.session().ok()?;
        let places = self.monitors.borrow();
        (!places.is_empty()).then(|| message::monitors(&places))
    }

    /// Writes the queued messages, and one for each change of the clipboard or of the wanted
    /// layout.
    async fn write(
        &self,
        mut writer: WriteHalf<Stream>,
        mut queue: mpsc::Receiver<Vec<u8>>,
    ) -> io::Result<Infallible> {
        let mut clipboard = self.clipboard.subscribe();
        let mut monitors = self.monitors.subscribe();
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
