//! The launcher's end of the port to the guest's executor. It carries every command at once.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};
use virtgpud_base::sync::lock;

use super::guest_log::GuestLog;
use super::protocol::{HEADER_BYTES, Header, Message, READY, WAITING, WINDOW};
use crate::limits::MAX_GUEST_LINE;

/// The most messages that an executor can have on the way for one command, if it keeps to [`WINDOW`]
/// in both directions.
const MESSAGES_IN_FLIGHT: usize = 2 * WINDOW + 2;

/// The connection to a guest's executor. It multiplexes the commands of any number of clients, and outlasts a reset.
pub struct ExecutorLink {
    /// Encoded messages on their way to the guest.
    outgoing: mpsc::Sender<Vec<u8>>,
    /// Their receiver, which belongs to whoever serves the port.
    queue: tokio::sync::Mutex<mpsc::Receiver<Vec<u8>>>,
    /// Where each command's messages go, by its number.
    commands: Mutex<HashMap<u32, mpsc::Sender<Message>>>,
    last_number: AtomicU32,
    stage: watch::Sender<Stage>,
    /// The variables that every command gets, as `NAME=VALUE`.
    environment: Vec<OsString>,
}

/// How the executor will make itself known.
pub enum Greeting {
    /// With lines: [`WAITING`] and [`READY`], or else what has gone wrong in the guest's init.
    AfterBoot,
    /// With the answer to a [`Notice`](super::protocol::Notice) that has this seed.
    AfterRestore([u8; 32]),
}

#[derive(PartialEq)]
enum Stage {
    Booting,
    /// The guest has booted as far as a template goes, and waits for its settings.
    Waiting,
    Ready,
    /// The executor has ended every command, and written out the files.
    Finished,
    /// The guest is gone, for this reason.
    Closed(String),
}

/// Reads one message, and returns it with its command's number.
pub async fn read_message(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(u32, Message)> {
    let mut header = [0; HEADER_BYTES];
    from.read_exact(&mut header).await?;
    let header = Header::parse(header)?;
    let mut body = vec![0; header.length];
    from.read_exact(&mut body).await?;
    Ok((header.command, header.message(body)?))
}

impl ExecutorLink {
    pub fn new(environment: Vec<OsString>) -> Arc<Self> {
        let (outgoing, queue) = mpsc::channel(WINDOW);
        Arc::new(Self {
            outgoing,
            queue: queue.into(),
            commands: Mutex::default(),
            last_number: AtomicU32::new(0),
            stage: watch::Sender::new(Stage::Booting),
            environment,
        })
    }

    /// Serves the port of one machine. It fails if the guest reports a failure or breaks the protocol, and
    /// succeeds if the port merely closes.
    pub async fn serve_port(
        self: Arc<Self>,
        port: UnixStream,
        greeting: Greeting,
        log: Arc<GuestLog>,
    ) -> Result<()> {
        let (reader, mut writer) = port.into_split();
        let mut reader = BufReader::new(reader);
        let is_there = match greeting {
            Greeting::AfterBoot => self.read_greeting(&mut reader).await?,
            Greeting::AfterRestore(seed) => {
                let number = skip_to_answer(&mut reader, &seed).await;
                number.map(|number| self.last_number.fetch_max(number, Relaxed)).is_ok()
            }
        };
        if !is_there {
            return Ok(());
        }
        let mut queue = self.queue.lock().await;
        // What is queued was meant for the guest before a reset.
        while queue.try_recv().is_ok() {}
        self.stage.send_replace(Stage::Ready);
        let writing = async {
            while let Some(bytes) = queue.recv().await
                && writer.write_all(&bytes).await.is_ok()
            {}
            Ok(())
        };
        tokio::select! {
            outcome = self.listen(reader, &log) => outcome,
            outcome = writing => outcome,
        }
    }

    /// Returns whether the executor has greeted, and not merely closed the port.
    async fn read_greeting(&self, mut port: impl AsyncBufRead + Unpin) -> Result<bool> {
        loop {
            let mut line = Vec::new();
            let _ = (&mut port).take(MAX_GUEST_LINE).read_until(b'\n', &mut line).await;
            match String::from_utf8_lossy(&line).trim() {
                "" => return Ok(false),
                WAITING => _ = self.stage.send_replace(Stage::Waiting),
                READY => return Ok(true),
                failure => bail!("in the guest, {}", failure.replace(char::is_control, " ")),
            }
        }
    }

    /// Hands each message from the guest to its command, until the port closes.
    async fn listen(&self, mut port: impl AsyncRead + Unpin, log: &GuestLog) -> Result<()> {
        const BROKEN: &str = "the program that runs commands in the guest has ended or gone wrong";
        loop {
            match read_message(&mut port).await {
                Ok((_, Message::Log(text))) => log.add(&text),
                Ok((_, Message::Finished)) => drop(self.stage.send_replace(Stage::Finished)),
                Ok((number, message)) if is_from_a_command(&message) => {
                    // A command without an entry has lost its client. A full queue breaks the window.
                    let sent = lock(&self.commands).get(&number).map(|it| it.try_send(message));
                    if let Some(Err(mpsc::error::TrySendError::Full(_))) = sent {
                        bail!(BROKEN);
                    }
                }
                Err(error) if error.kind() != io::ErrorKind::InvalidData => return Ok(()),
                _ => bail!(BROKEN),
            }
        }
    }

    /// Waits until the guest is no longer booting.
    pub async fn ready(&self) {
        let has_booted = |stage: &Stage| !matches!(stage, Stage::Booting | Stage::Waiting);
        let _ = self.stage.subscribe().wait_for(has_booted).await;
    }

    /// Waits until the guest has booted as far as it can without its settings.
    pub async fn wants_settings(&self) {
        let _ = self.stage.subscribe().wait_for(|stage| *stage != Stage::Booting).await;
    }

    /// Whether the guest takes commands.
    pub fn is_ready(&self) -> bool {
        *self.stage.borrow() == Stage::Ready
    }

    /// Ends every command with `signal`, and returns when the guest's files are written.
    pub async fn finish(&self, signal: u8) {
        let _ = self.outgoing.send(Message::Finish(signal).encode(0)).await;
        let _ = self.stage.subscribe().wait_for(|stage| *stage != Stage::Ready).await;
    }

    /// Tells the clients whose commands have not ended why they never will.
    pub fn close(&self, reason: String) {
        self.stage.send_replace(Stage::Closed(reason));
        lock(&self.commands).clear();
    }

    /// Cuts all commands short, and has new ones wait for the next machine.
    pub fn restart(&self) {
        self.stage.send_replace(Stage::Booting);
        lock(&self.commands).clear();
    }

    /// A socket for one [`GuestCommand`](super::GuestCommand) of this process.
    pub fn open(self: &Arc<Self>) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        tokio::spawn(self.clone().relay(theirs));
        Ok(ours)
    }

    /// Carries one command between a client and the guest. It waits for the guest to boot.
    pub async fn relay(self: Arc<Self>, client: UnixStream) {
        self.ready().await;
        let number = self.last_number.fetch_add(1, Relaxed).wrapping_add(1);
        let (sender, messages) = mpsc::channel(MESSAGES_IN_FLIGHT);
        if matches!(*self.stage.borrow(), Stage::Closed(_)) {
            // With no sender, `to_client` tells the client the reason at once.
            drop(sender);
        } else {
            lock(&self.commands).insert(number, sender);
        }
        let (reader, writer) = client.into_split();
        let has_exited = tokio::select! {
            has_exited = self.to_client(messages, writer) => has_exited,
            () = self.to_guest(number, reader) => false,
        };
        lock(&self.commands).remove(&number);
        if !has_exited {
            let _ = self.outgoing.send(Message::Abandon.encode(number)).await;
        }
    }

    /// Passes a client's messages on to the guest, until the client hangs up.
    async fn to_guest(&self, number: u32, mut client: impl AsyncRead + Unpin) {
        while let Ok((_, mut message)) = read_message(&mut client).await {
            if let Message::Start(request) = &mut message {
                // The command's own variables come last, and so override the guest's.
                request.environment.splice(..0, self.environment.iter().cloned());
            }
            let _ = self.outgoing.send(message.encode(number)).await;
        }
    }

    /// Passes a command's messages on to its client. Returns whether the command has exited.
    async fn to_client(
        &self,
        mut messages: mpsc::Receiver<Message>,
        mut client: impl AsyncWrite + Unpin,
    ) -> bool {
        while let Some(message) = messages.recv().await {
            let is_last = matches!(message, Message::Exited(_));
            if client.write_all(&message.encode(0)).await.is_err() || is_last {
                return is_last;
            }
        }
        let reason = match &*self.stage.borrow() {
            Stage::Closed(reason) => reason.clone(),
            _ => "the guest was reset".into(),
        };
        let _ = client.write_all(&Message::Lost(reason).encode(0)).await;
        false
    }
}

/// Reads up to the end of the answer to a notice with this `seed`, and returns the command's number in it.
async fn skip_to_answer(mut port: impl AsyncBufRead + Unpin, seed: &[u8]) -> io::Result<u32> {
    let mut window = VecDeque::new();
    while window != seed {
        if window.len() == seed.len() {
            window.pop_front();
        }
        window.push_back(port.read_u8().await?);
    }
    port.read_u32_le().await
}

fn is_from_a_command(message: &Message) -> bool {
    use Message::{Exited, InputTaken, Stderr, Stdout};
    matches!(message, Stdout(_) | Stderr(_) | InputTaken | Exited(_))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{PIECE_BYTES, Request};

    /// The error of a link to a guest that sends `bytes` while command 1 has a client that never reads.
    async fn link_error(bytes: Vec<u8>) -> String {
        let (port, mut guest) = UnixStream::pair().unwrap();
        let (client, _silent) = UnixStream::pair().unwrap();
        let link = ExecutorLink::new(Vec::new());
        let work = link.clone().serve_port(port, Greeting::AfterBoot, Arc::default());
        tokio::spawn(link.relay(client));
        tokio::spawn(async move { guest.write_all(&bytes).await });
        work.await.unwrap_err().to_string()
    }

    #[tokio::test]
    async fn a_guest_that_breaks_the_protocol_is_an_error_and_costs_no_memory() {
        let piece = |length| Message::Stdout(vec![0; length]).encode(1);
        for bad in [
            piece(PIECE_BYTES).repeat(100),
            piece(PIECE_BYTES + 1),
            Message::Lost("made up".into()).encode(1),
            vec![0xff; HEADER_BYTES],
            vec![0; HEADER_BYTES],
        ] {
            assert!(link_error([b"ready\n".into(), bad].concat()).await.contains("gone wrong"));
        }
        assert_eq!(link_error(b"it\x1b[2Jbroke\n".into()).await, "in the guest, it [2Jbroke");
    }

    #[tokio::test]
    async fn a_request_comes_through_whole() {
        let request = || Request {
            arguments: vec!["a b".into(), "".into(), "é".into()],
            environment: vec!["A=b=c".into()],
            folder: "".into(),
            terminal: Some([0, 256]),
            is_background: true,
            is_root: true,
        };
        let bytes = Message::Start(request()).encode(7);
        assert_eq!(read_message(&mut &bytes[..]).await.unwrap(), (7, Message::Start(request())));
    }
}
