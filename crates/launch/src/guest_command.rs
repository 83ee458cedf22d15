//! A command in a guest, joined to our own standard streams.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{JoinHandle, spawn_blocking};
use virtgpud_base::stdio::Blocking;

use super::EarlyExit;
use super::executor_link::read_message;
use super::protocol::{Message, PIECE_BYTES, Request, TerminalSize, WINDOW};

/// The windows bound what waits here.
type Outgoing = mpsc::UnboundedSender<Message>;

pub struct GuestCommand {
    outgoing: Outgoing,
    /// `None` once it has been waited for.
    output: Option<JoinHandle<Result<u8>>>,
}

impl GuestCommand {
    /// `link` leads to [`super::executor_link::ExecutorLink::relay`]. Without `has_input`, the command's stdin stays
    /// open and silent: kmscube and its like quit when it is readable.
    pub fn start(link: UnixStream, request: Request, has_input: bool) -> io::Result<Self> {
        let ((reader, mut writer), (outgoing, mut queue)) =
            (link.into_split(), mpsc::unbounded_channel::<Message>());
        let _ = outgoing.send(Message::Start(request));
        tokio::spawn(async move {
            while let Some(message) = queue.recv().await
                && writer.write_all(&message.encode(0)).await.is_ok()
            {}
        });
        let room = Arc::new(Semaphore::new(WINDOW));
        let feeding = feed(own(io::stdin())?, outgoing.clone(), room.clone());
        let streams = [own(io::stdout())?, own(io::stderr())?];
        let passing = pass_on(reader, streams, outgoing.clone(), room);
        let output = tokio::spawn(async move {
            tokio::select! {
                status = passing => status,
                Err(error) = feeding, if has_input => Err(error).context("cannot read stdin"),
            }
        });
        Ok(Self { outgoing, output: Some(output) })
    }

    pub fn signal(&self, signal: u8) {
        let _ = self.outgoing.send(Message::Signal(signal));
    }

    pub fn resize(&self, size: TerminalSize) {
        let _ = self.outgoing.send(Message::Resize(size));
    }

    /// Returns the command's status, once all its output has been passed on. It may be cancelled.
    pub async fn wait(&mut self) -> Result<u8> {
        let outcome = self.output.as_mut().context("the command has ended")?.await;
        self.output = None;
        outcome?
    }
}

fn own(stream: impl AsFd) -> io::Result<Arc<File>> {
    Ok(Arc::new(stream.as_fd().try_clone_to_owned()?.into()))
}

async fn feed(input: Arc<File>, outgoing: Outgoing, room: Arc<Semaphore>) -> io::Result<()> {
    while let Ok(place) = room.acquire().await {
        let input = input.clone();
        let piece = spawn_blocking(move || read_piece(&input)).await??;
        let is_end = piece.is_empty();
        place.forget();
        let _ = outgoing.send(Message::Input(piece));
        if is_end {
            break;
        }
    }
    Ok(())
}

/// The piece is empty at the end of the input.
fn read_piece(input: &File) -> io::Result<Vec<u8>> {
    let mut piece = vec![0; PIECE_BYTES];
    let length = match Blocking(input).read(&mut piece) {
        // nohup gives a stdin that is not open for reading, and means an empty one.
        Err(error) if error.raw_os_error() == Some(libc::EBADF) => 0,
        outcome => outcome?,
    };
    piece.truncate(length);
    Ok(piece)
}

async fn pass_on(
    link: OwnedReadHalf,
    [stdout, stderr]: [Arc<File>; 2],
    outgoing: Outgoing,
    room: Arc<Semaphore>,
) -> Result<u8> {
    let mut link = BufReader::new(link);
    loop {
        let (stream, piece) = match read_message(&mut link).await.map(|(_, message)| message) {
            Ok(Message::Stdout(piece)) => (stdout.clone(), piece),
            Ok(Message::Stderr(piece)) => (stderr.clone(), piece),
            Ok(Message::InputTaken) => {
                room.add_permits(usize::from(room.available_permits() < WINDOW));
                continue;
            }
            Ok(Message::Exited(status)) => return Ok(status),
            Ok(Message::Lost(reason)) => bail!("the command was cut short: {reason}"),
            _ => bail!("the guest went away before the command ended"),
        };
        match spawn_blocking(move || Blocking(&*stream).write_all(&piece)).await? {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                let _ = outgoing.send(Message::Signal(libc::SIGPIPE as u8));
                let _ = outgoing.send(Message::Abandon);
                bail!(EarlyExit::OutputClosed)
            }
            outcome => outcome.context("cannot pass the command's output on")?,
        }
        let _ = outgoing.send(Message::OutputTaken);
    }
}
