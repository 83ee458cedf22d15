//! One command: starting it, and passing its streams.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::fchown;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use crate::Executor;
use crate::protocol::{Message, PIECE_BYTES, Request, WINDOW};
use crate::sys::{self, SIGHUP, User};

/// The most that a pipe can hold. Output beyond this after a command's end comes from the processes
/// that it has left running.
const PIPE_BYTES: usize = 1 << 20;
/// Ctrl+D, which ends the input of a program on a terminal.
const END_OF_FILE_KEY: u8 = 4;
/// How often [`END_OF_FILE_KEY`] is typed again.
const KEY_REPEAT: Duration = Duration::from_millis(300);

/// The handle of a command that has not exited yet.
pub struct Running {
    pid: u32,
    /// The pieces of input that wait for the command to read them.
    input: Sender<Vec<u8>>,
    /// Each credit allows one more piece of output. `None` once the command is detached.
    credits: Option<Sender<()>>,
    terminal: Option<File>,
}

/// Our ends of a command's streams. Pipes give two outputs, and a terminal gives one.
struct Streams {
    input: File,
    outputs: Vec<Output>,
}

struct Output {
    file: File,
    /// Wraps a piece as stdout or as stderr.
    as_message: fn(Vec<u8>) -> Message,
}

/// Starts a command, and the threads that pass its streams.
///
/// If it does not start, the host gets the message and the status that a shell would give.
pub fn start(executor: Arc<Executor>, number: u32, request: &Request) -> Option<Running> {
    let report = |cause: io::Error| {
        let (reason, status) = match cause.kind() {
            ErrorKind::NotFound => ("not found".into(), 127),
            _ => (cause.to_string(), 126),
        };
        let text = format!("{:.200}: {reason}\n", request.arguments[0].to_string_lossy());
        executor.send(number, Message::Stderr(text.into_bytes()));
        executor.send(number, Message::Exited(status));
    };
    let user = if request.is_root { User::ROOT } else { executor.user };
    let (child, Streams { input, outputs }) = spawn(request, user).map_err(report).ok()?;
    let (to_input, pieces) = mpsc::channel();
    let (to_credits, credits) = mpsc::channel();
    let mut running = Running {
        pid: child.id(),
        input: to_input,
        credits: Some(to_credits),
        terminal: request.terminal.and_then(|_| input.try_clone().ok()),
    };
    if request.is_background {
        running.detach();
        executor.send(number, Message::Stdout(format!("{}\n", child.id()).into_bytes()));
        executor.send(number, Message::Exited(0));
    }
    for _ in 0..WINDOW {
        running.grant_credit();
    }
    let feeder = executor.clone();
    let is_terminal = request.terminal.is_some();
    thread::spawn(move || feed(&feeder, number, pieces, input, is_terminal));
    thread::spawn(move || OutputPump { executor, number, credits, outputs }.run(child));
    Some(running)
}

/// Starts the command's process, on a terminal or on pipes.
fn spawn(request: &Request, user: User) -> io::Result<(Child, Streams)> {
    let output = |file: OwnedFd, as_message| Output { file: file.into(), as_message };
    let (theirs, ours): ([OwnedFd; 3], _) = match request.terminal {
        Some(size) => {
            let (ours, theirs) = sys::open_terminal(size)?;
            let outputs = vec![output(ours.try_clone()?, Message::Stdout)];
            let ours = Streams { input: ours.into(), outputs };
            ([theirs.try_clone()?, theirs.try_clone()?, theirs], ours)
        }
        None => {
            let [stdin, stdout, stderr] = [io::pipe()?, io::pipe()?, io::pipe()?];
            let outputs = vec![
                output(stdout.0.into(), Message::Stdout),
                output(stderr.0.into(), Message::Stderr),
            ];
            let ours = Streams { input: OwnedFd::from(stdin.1).into(), outputs };
            ([stdin.0.into(), stdout.1.into(), stderr.1.into()], ours)
        }
    };
    // The user must own the streams to open them again as /dev/stderr and its like.
    for end in &theirs {
        fchown(end, Some(user.id), None)?;
    }

    let folder = std::env::current_dir()?.join(&request.folder);
    if !folder.is_dir() {
        let name = folder.display().to_string();
        return Err(io::Error::other(format!("the guest has no folder {name:.200}")));
    }
    let variables = request.environment.iter().filter_map(|pair| {
        let mut parts = pair.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        parts.next().zip(parts.next())
    });
    let [stdin, stdout, stderr] = theirs;
    let mut command = Command::new(&request.arguments[0]);
    command.args(&request.arguments[1..]).current_dir(&folder);
    command.env("PWD", folder.components().as_path()).envs(variables);
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    sys::start_session(&mut command, user, request.terminal.is_some());
    Ok((command.spawn()?, ours))
}

impl Running {
    /// Acts on a message from the host about this command.
    pub fn handle(&self, message: Message) {
        match message {
            Message::Input(piece) => _ = self.input.send(piece),
            Message::OutputTaken => self.grant_credit(),
            Message::Signal(signal) => self.signal(signal),
            Message::Resize(size) => {
                if let Some(terminal) = &self.terminal {
                    sys::resize(terminal, size);
                }
            }
            _ => {}
        }
    }

    fn grant_credit(&self) {
        if let Some(credits) = &self.credits {
            let _ = credits.send(());
        }
    }

    /// Stops waiting for a reader: from now on, the command's output goes to the log.
    pub fn detach(&mut self) {
        self.credits = None;
    }

    pub fn is_detached(&self) -> bool {
        self.credits.is_none()
    }

    /// Sends a signal to the command's process group.
    pub fn signal(&self, signal: u8) {
        sys::signal_group(self.pid, signal);
    }

    /// Sends `signal`. On a terminal it sends SIGHUP instead, since a shell there ignores the usual signals.
    pub fn ask_to_end(&self, signal: u8) {
        self.signal(if self.terminal.is_some() { SIGHUP } else { signal });
    }
}

/// Writes the host's pieces to the command's stdin, which stays open until the input ends.
fn feed(
    executor: &Executor,
    number: u32,
    pieces: Receiver<Vec<u8>>,
    mut input: File,
    is_terminal: bool,
) {
    for piece in pieces.iter().take_while(|piece| !piece.is_empty()) {
        if input.write_all(&piece).is_err() {
            return;
        }
        executor.send(number, Message::InputTaken);
    }
    // A terminal cannot be closed, so the end is typed. A program that changes the terminal's mode loses
    // what was typed before, so the key is repeated until the command has ended.
    while is_terminal
        && input.write_all(&[END_OF_FILE_KEY]).is_ok()
        && pieces.recv_timeout(KEY_REPEAT) == Err(RecvTimeoutError::Timeout)
    {}
}

/// Passes a command's output to the host, and then its status.
struct OutputPump {
    executor: Arc<Executor>,
    number: u32,
    credits: Receiver<()>,
    outputs: Vec<Output>,
}

impl OutputPump {
    fn run(mut self, mut child: Child) {
        let exit = sys::pidfd_of(&child).ok();
        while !self.pass_ready(exit.as_ref(), true).has_exited {}
        // The pipes may still hold what the command wrote last.
        let mut passed = 0;
        while passed < 2 * PIPE_BYTES {
            match self.pass_ready(None, false).bytes {
                0 => break,
                bytes => passed += bytes,
            }
        }
        let status = child.wait().ok().and_then(shell_status);
        // The host may read the command's files next.
        sys::sync();
        self.executor.send(self.number, Message::Exited(status.unwrap_or(1) as u8));
        self.executor.forget(self.number);

        // The processes that it has left running may go on writing. With the unused credits discarded,
        // that goes to the log. The discarding ends because `forget` has dropped their sender.
        self.credits.iter().for_each(drop);
        while !self.outputs.is_empty() {
            self.pass_ready(None, true);
        }
    }

    /// Passes on a piece of each output that has one, and drops the outputs that have ended.
    ///
    /// `exit` is the command's pidfd. With `may_wait`, this sleeps until it or an output is ready.
    fn pass_ready(&mut self, exit: Option<&OwnedFd>, may_wait: bool) -> Progress {
        let files = self.outputs.iter().map(|output| output.file.as_fd());
        let files: Vec<_> = files.chain(exit.map(AsFd::as_fd)).collect();
        if files.is_empty() {
            return Progress { bytes: 0, has_exited: true };
        }
        let limit = (!may_wait).then_some(Duration::ZERO);
        let mut ready = sys::readable(&files, limit).into_iter();
        let mut bytes = 0;
        self.outputs.retain_mut(|output| {
            if ready.next() != Some(true) {
                return true;
            }
            let mut piece = vec![0; PIECE_BYTES];
            let Ok(length @ 1..) = output.file.read(&mut piece) else { return false };
            piece.truncate(length);
            bytes += length;
            let message = match self.credits.recv() {
                Ok(()) => (output.as_message)(piece),
                Err(_) => Message::Log(piece),
            };
            self.executor.send(self.number, message);
            true
        });
        Progress { bytes, has_exited: ready.next() == Some(true) }
    }
}

/// The status that a shell would report: the exit code, or 128 plus the number of the fatal signal.
fn shell_status(status: ExitStatus) -> Option<i32> {
    status.code().or(status.signal().map(|signal| 128 + signal))
}

/// What one round of [`OutputPump::pass_ready`] has done and seen.
struct Progress {
    bytes: usize,
    has_exited: bool,
}
