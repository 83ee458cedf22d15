//! One QEMU's monitor: commands, their answers, and its events.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Mutex, mpsc};

use crate::limits::MAX_QMP_LINE;

/// What a command has returned, or why QEMU has refused it.
pub type Answer = Result<Value, String>;

pub struct Connection {
    /// Locked from a command to its answer.
    line: Mutex<(OwnedWriteHalf, mpsc::Receiver<(u64, Answer)>)>,
    /// By this, the answer to a command whose caller has left is told from the next.
    last_id: Cell<u64>,
}

impl Connection {
    /// The future reads from QEMU until it has gone, and shows each event to `on_event`.
    pub fn new(
        stream: tokio::net::UnixStream,
        on_event: impl Fn(&Value),
    ) -> (Self, impl Future<Output = io::Result<()>>) {
        let ((reader, writer), (sender, answers)) = (stream.into_split(), mpsc::channel(1));
        let connection = Self { line: Mutex::new((writer, answers)), last_id: Cell::new(0) };
        (connection, listen(reader, sender, on_event))
    }

    pub async fn call(&self, command: &str, arguments: Value) -> io::Result<Answer> {
        self.call_with(command, arguments, &[]).await
    }

    /// A text property of one of QEMU's objects, if there is such a one.
    pub async fn property(&self, path: &str, name: &str) -> io::Result<Option<String>> {
        let answer = self.call("qom-get", json!({ "path": path, "property": name })).await?;
        Ok(answer.ok().as_ref().and_then(Value::as_str).map(String::from))
    }

    /// Sends a descriptor along, if there is one in `fds`.
    pub async fn call_with(
        &self,
        command: &str,
        arguments: Value,
        fds: &[BorrowedFd<'_>],
    ) -> io::Result<Answer> {
        let (writer, answers) = &mut *self.line.lock().await;
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        let request = json!({ "execute": command, "arguments": arguments, "id": id }).to_string();
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !fds.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(fds));
            }
            let bytes = [IoSlice::new(request.as_bytes())];
            Ok(sendmsg(writer.as_ref(), &bytes, &mut control, SendFlags::NOSIGNAL)?)
        };
        let sent = writer.as_ref().async_io(Interest::WRITABLE, send).await?;
        writer.write_all(&request.as_bytes()[sent..]).await?;
        loop {
            let (answered, answer) = answers.recv().await.ok_or(io::ErrorKind::UnexpectedEof)?;
            if answered == id {
                return Ok(answer);
            }
        }
    }
}

async fn listen(
    reader: OwnedReadHalf,
    answers: mpsc::Sender<(u64, Answer)>,
    on_event: impl Fn(&Value),
) -> io::Result<()> {
    let mut reader = BufReader::new(reader);
    loop {
        let mut line = Vec::new();
        if (&mut reader).take(MAX_QMP_LINE).read_until(b'\n', &mut line).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut message: Value = serde_json::from_slice(&line)?;
        if let Some(id) = message["id"].as_u64() {
            let answer = match message["error"]["desc"].as_str() {
                Some(reason) => Err(reason.into()),
                None => Ok(message["return"].take()),
            };
            answers.send((id, answer)).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        } else {
            on_event(&message);
        }
    }
}
