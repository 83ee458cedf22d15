//! One command: starting it, and passing its streams.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::fchown;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use crate::Executor;
use crate::protocol::{Message, PIECE_BYTES, Request, WINDOW};
use crate::sys::{self, SIGHUP, User};

/// The most that a pipe can hold. More than this after a command's end comes from what it left running.
const PIPE_BYTES: usize = 1 << 20;
const END_OF_FILE_KEY: u8 = 4;
const KEY_REPEAT: Duration = Duration::from_millis(300);

pub struct Running {
    pid: u32,
    input: Sender<Vec<u8>>,
    /// Each allows one more piece of output. Without it, the output goes to the log.
    credits: Option<Sender<()>>,
    terminal: Option<File>,
}

/// Our ends of a command's streams. A terminal has one output.
struct Streams {
    input: File,
    outputs: Vec<Output>,
}

struct Output {
    file: File,
    as_message: fn(Vec<u8>) -> Message,
}

/// If it does not start, the host is told as a shell would tell.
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
    let ((to_input, pieces), (to_credits, credits)) = (mpsc::channel(), mpsc::channel());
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
    (0..WINDOW).for_each(|_| running.handle(Message::OutputTaken));
    let (feeder, is_terminal) = (executor.clone(), request.terminal.is_some());
    thread::spawn(move || feed(&feeder, number, pieces, input, is_terminal));
    thread::spawn(move || Pump { executor, number, credits, outputs }.run(child));
    Some(running)
}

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
    // So that the user may open /dev/stderr and its like.
    theirs.iter().try_for_each(|end| fchown(end, Some(user.id), None))?;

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
    pub fn handle(&self, message: Message) {
        match message {
            Message::Input(piece) => _ = self.input.send(piece),
            Message::OutputTaken => _ = self.credits.as_ref().map(|credits| credits.send(())),
            Message::Signal(signal) => self.signal(signal),
            Message::Resize(size) => _ = self.terminal.as_ref().map(|it| sys::resize(it, size)),
            _ => {}
        }
    }

    pub fn detach(&mut self) {
        self.credits = None;
    }

    pub fn signal(&self, signal: u8) {
        sys::signal_group(self.pid, signal);
    }

    /// A shell on a terminal ignores the usual signals.
    pub fn ask_to_end(&self, signal: u8) {
        self.signal(if self.terminal.is_some() { SIGHUP } else { signal });
    }
}

/// Until the input ends, the command's stdin stays open.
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
    // A program that changes the terminal's mode loses what was typed ahead of that.
    while is_terminal
        && input.write_all(&[END_OF_FILE_KEY]).is_ok()
        && pieces.recv_timeout(KEY_REPEAT) == Err(RecvTimeoutError::Timeout)
    {}
}

struct Pump {
    executor: Arc<Executor>,
    number: u32,
    credits: Receiver<()>,
    outputs: Vec<Output>,
}

impl Pump {
    fn run(mut self, mut child: Child) {
        let exit = sys::exit_of(&child).ok();
        while !self.pass_ready(exit.as_ref(), true).has_exited {}
        let mut passed = 0;
        while passed < 2 * PIPE_BYTES {
            match self.pass_ready(None, false).bytes {
                0 => break,
                bytes => passed += bytes,
            }
        }
        let status = child.wait().ok().and_then(|it| it.code().or(it.signal().map(|n| 128 + n)));
        // The host may read the command's files next.
        sys::sync();
        self.executor.send(self.number, Message::Exited(status.unwrap_or(1) as u8));
        self.executor.forget(self.number);

        // What it has left running may go on writing. With the unused credits discarded, that goes
        // to the log. This ends because `forget` has dropped their sender.
        self.credits.iter().for_each(drop);
        while !self.outputs.is_empty() {
            self.pass_ready(None, true);
        }
    }

    /// Passes on a piece of each output that has one.
    fn pass_ready(&mut self, exit: Option<&OwnedFd>, may_wait: bool) -> Progress {
        let files = self.outputs.iter().map(|output| output.file.as_fd());
        let files: Vec<_> = files.chain(exit.map(AsFd::as_fd)).collect();
        if files.is_empty() {
            return Progress { bytes: 0, has_exited: true };
        }
        let (mut ready, mut bytes) = (sys::readable(&files, may_wait).into_iter(), 0);
        self.outputs.retain_mut(|output| {
            if ready.next() != Some(true) {
                return true;
            }
            let mut piece = vec![0; PIECE_BYTES];
            let Ok(length @ 1..) = output.file.read(&mut piece) else { return false };
            piece.truncate(length);
            bytes += length;
            let as_message = self.credits.recv().map_or(Message::Log as _, |()| output.as_message);
            self.executor.send(self.number, as_message(piece));
            true
        });
        Progress { bytes, has_exited: ready.next() == Some(true) }
    }
}

struct Progress {
    bytes: usize,
    has_exited: bool,
}
