//! The executor: a program of its own, which runs the host's commands in a guest of `run` or `start`.
//!
//! | Arguments | Job |
//! |---|---|
//! | `wait NOTICES` | Waits for the launcher's first notice, and prints the settings in it |
//! | `serve NOTICES ROOT FOLDER UID GID` | Runs commands. The guest's init starts this last, with the environment that they get. |
//! | `connect PORT` | Carries one connection to a published port |
//! | `agent PORT` | Shares a built-in desktop's clipboard, through the virtio port at this path |
//!
//! The first two have the virtio port as their stdin. `NOTICES` is the port for notices.
//!
//! The launcher uses this crate as a library, for its [`protocol`]. The launcher's build script also
//! compiles this file as a program, with rustc alone, so this crate must depend on no other.

mod agent;
mod command;
mod connect;
mod ports;
pub mod protocol;
mod sys;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::num::ParseIntError;
use std::os::fd::AsFd;
use std::str::FromStr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use self::command::Running;
use self::ports::{Ports, Received};
use self::protocol::{CONNECT, GRACE, Message, Notice, READY, WAITING};
use self::sys::{SIGHUP, SIGKILL, User};

/// What the threads of all commands share.
struct Executor {
    /// The virtio port to the host. The lock keeps each message in one piece.
    port: Mutex<File>,
    /// Who runs a command that does not ask for root.
    user: User,
    /// The commands that have not exited, by their numbers.
    commands: Mutex<HashMap<u32, Running>>,
    command_ended: Condvar,
}

pub fn main() -> io::Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match &arguments[..] {
        [verb, notices] if verb == "wait" => wait_for_settings(notices),
        [verb, notices, root, folder, user, group] if verb == "serve" => {
            serve(notices, root, folder, User { id: number(user)?, group: number(group)? })
        }
        [verb, port] if verb == CONNECT => connect::run(number(port)?),
        [verb, port] if verb == "agent" => agent::run(port),
        _ => Err(io::Error::other("usage")),
    }
}

fn number<T: FromStr<Err = ParseIntError>>(text: &OsStr) -> io::Result<T> {
    text.to_string_lossy().parse().map_err(io::Error::other)
}

fn virtio_port() -> io::Result<File> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// A template is saved in the middle of this.
fn wait_for_settings(notices: &OsStr) -> io::Result<()> {
    let notices = File::open(notices)?;
    virtio_port()?.write_all(format!("{WAITING}\n").as_bytes())?;
    let notice = Notice::read(notices)?;
    take_time_and_seed(&notice)?;
    io::stdout().write_all(&notice.settings)
}

fn take_time_and_seed(notice: &Notice) -> io::Result<()> {
    sys::set_clock(notice.now)?;
    sys::reseed(&notice.seed)
}

/// Serves the host's messages, until the port fails.
fn serve(notices: &OsStr, root: &OsStr, folder: &OsStr, user: User) -> io::Result<()> {
    let mut port = virtio_port()?;
    let mut ports = Ports::new(port.try_clone()?, File::open(notices)?);
    std::os::unix::fs::chroot(root)?;
    std::env::set_current_dir(folder)?;
    let executor = Arc::new(Executor {
        port: Mutex::new(port.try_clone()?),
        user,
        commands: Mutex::default(),
        command_ended: Condvar::new(),
    });
    port.write_all(format!("{READY}\n").as_bytes())?;
    let mut highest_number = 0;
    loop {
        match ports.receive()? {
            Received::Message(number, message) => {
                highest_number = number.max(highest_number);
                executor.handle(number, message);
            }
            Received::Restored(notice) => executor.go_on(&notice, highest_number)?,
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Executor {
    /// Acts on a message about the command `number`. This never waits for a command, so that none can
    /// hold up another.
    fn handle(self: &Arc<Self>, number: u32, message: Message) {
        let executor = self.clone();
        let mut commands = lock(&self.commands);
        match (message, commands.get_mut(&number)) {
            (Message::Start(request), None) => {
                if let Some(command) = command::start(executor, number, &request) {
                    commands.insert(number, command);
                }
            }
            (Message::Finish(signal), _) => drop(thread::spawn(move || executor.finish(signal))),
            (Message::Abandon, Some(command)) => executor.abandon(number, command),
            (message, Some(command)) => command.handle(message),
            (_, None) => {}
        }
    }

    /// Ends a command that nobody waits for any more.
    fn abandon(self: Arc<Self>, number: u32, command: &mut Running) {
        command.detach();
        command.signal(SIGHUP);
        thread::spawn(move || {
            thread::sleep(GRACE);
            if let Some(command) = lock(&self.commands).get(&number) {
                command.signal(SIGKILL);
            }
        });
    }

    /// Makes a restored guest fit for new commands. Those that had a client have lost it.
    fn go_on(self: &Arc<Self>, notice: &Notice, highest_number: u32) -> io::Result<()> {
        take_time_and_seed(notice)?;
        for (&number, command) in lock(&self.commands).iter_mut() {
            if !command.is_detached() {
                self.clone().abandon(number, command);
            }
        }
        lock(&self.port).write_all(&[&notice.seed[..], &highest_number.to_le_bytes()].concat())
    }

    fn send(&self, number: u32, message: Message) {
        // A failure means that the host has gone, and then this VM is about to end too.
        let _ = lock(&self.port).write_all(&message.encode(number));
    }

    /// Removes a command that has exited.
    fn forget(&self, number: u32) {
        lock(&self.commands).remove(&number);
        self.command_ended.notify_all();
    }

    /// Ends every process in the guest, and writes out its files. Commands get `signal` first, and
    /// [`GRACE`] to act on it.
    fn finish(&self, signal: u8) {
        let commands = lock(&self.commands);
        for command in commands.values() {
            command.ask_to_end(signal);
        }
        drop(self.command_ended.wait_timeout_while(commands, GRACE, |left| !left.is_empty()));
        sys::kill_all_others();
        sys::sync();
        self.send(0, Message::Finished);
    }
}
