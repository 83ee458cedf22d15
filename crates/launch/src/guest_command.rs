//! A command in a guest, joined to our own standard streams.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::future::OptionFuture;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{JoinHandle, spawn_blocking};
use virtgpud_base::stdio::Blocking;

use super::early_exit::EarlyExit;
use super::executor_link::read_message;
use super::protocol::{Message, PIECE_BYTES, Request, TerminalSize, WINDOW};

/// The queue of messages to the guest. It needs no bound of its own, since [`WINDOW`] limits them.
type Outgoing = mpsc::UnboundedSender<Message>;

/// A command that runs in a guest, with our stdin, stdout and stderr as its own.
pub struct GuestCommand {
    outgoing: Outgoing,
    /// The task that passes the command's streams and returns its status. `None` once it has ended.
    output: Option<JoinHandle<Result<u8>>>,
}

impl GuestCommand {
    /// Starts a command on our own streams. The other end of `link` is served by the launcher's
    /// `ExecutorLink::relay`.
    ///
    /// Without `has_input`, the command's stdin stays open and silent: kmscube and its like quit when it is readable.
    pub fn start(link: UnixStream, request: Request, has_input: bool) -> io::Result<Self> {
        let input = has_input.then(|| duplicate(io::stdin())).transpose()?;
        let outputs = [duplicate(io::stdout())?, duplicate(io::stderr())?];
        Ok(Self::start_on(link, request, input, outputs))
    }

    /// Like [`Self::start`], with these files for stdin, and for stdout and stderr.
    pub(crate) fn start_on(
        link: UnixStream,
        request: Request,
        input: Option<Arc<File>>,
        outputs: [Arc<File>; 2],
    ) -> Self {
        let (reader, mut writer) = link.into_split();
        let (outgoing, mut queue) = mpsc::unbounded_channel::<Message>();
        let _ = outgoing.send(Message::Start(request));
        tokio::spawn(async move {
            while let Some(message) = queue.recv().await
                && writer.write_all(&message.encode(0)).await.is_ok()
            {}
        });
        let input_credits = Arc::new(Semaphore::new(WINDOW));
        let sending = input.map(|it| send_input(it, outgoing.clone(), input_credits.clone()));
        let receiving = receive_output(reader, outputs, outgoing.clone(), input_credits);
        let output = tokio::spawn(async move {
            tokio::select! {
                status = receiving => status,
                Some(Err(error)) = OptionFuture::from(sending) => Err(error).context("cannot read stdin"),
            }
        });
        Self { outgoing, output: Some(output) }
    }

    /// Sends a signal to the command's process group.
    pub fn signal(&self, signal: u8) {
        let _ = self.outgoing.send(Message::Signal(signal));
    }

    /// Changes the size of the command's terminal, if it has one.
    pub fn resize(&self, size: TerminalSize) {
        let _ = self.outgoing.send(Message::Resize(size));
    }

    /// Returns the command's status, once all its output has been passed on. This is cancel safe.
    pub async fn wait(&mut self) -> Result<u8> {
        let outcome = self.output.as_mut().context("the command has ended")?.await;
        self.output = None;
        outcome?
    }
}

/// An output that drops all.
pub(crate) fn nowhere() -> io::Result<Arc<File>> {
    Ok(File::create("/dev/null")?.into())
}

fn duplicate(stream: impl AsFd) -> io::Result<Arc<File>> {
    Ok(Arc::new(stream.as_fd().try_clone_to_owned()?.into()))
}

/// Sends `input` to the command, a piece for each credit, up to its end.
async fn send_input(
    input: Arc<File>,
    outgoing: Outgoing,
    input_credits: Arc<Semaphore>,
) -> io::Result<()> {
    while let Ok(credit) = input_credits.acquire().await {
        let input = input.clone();
        let piece = spawn_blocking(move || read_piece(&input)).await??;
        let is_end = piece.is_empty();
        credit.forget();
        let _ = outgoing.send(Message::Input(piece));
        if is_end {
            break;
        }
    }
    Ok(())
}

/// Reads one piece, which is empty at the end of the input.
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

/// Writes the command's output to our streams until it exits, and returns its status.
async fn receive_output(
    link: OwnedReadHalf,
    [stdout, stderr]: [Arc<File>; 2],
    outgoing: Outgoing,
    input_credits: Arc<Semaphore>,
) -> Result<u8> {
    let mut link = BufReader::new(link);
    loop {
        let (stream, piece) = match read_message(&mut link).await.map(|(_, message)| message) {
            Ok(Message::Stdout(piece)) => (stdout.clone(), piece),
            Ok(Message::Stderr(piece)) => (stderr.clone(), piece),
            Ok(Message::InputTaken) => {
                // The guest is untrusted, so it cannot grant more than the window.
                input_credits.add_permits(usize::from(input_credits.available_permits() < WINDOW));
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
