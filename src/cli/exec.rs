//! `virtgpud exec` and `shell`

use std::ffi::OsString;
use std::io::{IsTerminal, stdin};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until, timeout};
use virtgpud_config::values;
use virtgpud_control::limits::MAX_DURATION;
use virtgpud_launch::limits::STOP_DEADLINE;
use virtgpud_launch::protocol::{GRACE, Request, TerminalSize};
use virtgpud_launch::{EarlyExit, Guest, GuestCommand, Verb};

use super::guest_flags::working_folder;
use super::variables::Variables;
use super::{Signals, Target};

const SHELL: &str = "bash";
const EXAMPLES: &str = "\
Exits with the command's status; with 124 after --timeout, and 125 if the guest has gone.

Examples:
  virtgpud exec -- modetest -c
  virtgpud exec --background -- weston-terminal
  echo 0x1f | virtgpud exec --root -- tee /sys/module/drm/parameters/debug";

/// Run a command in a guest of `start` or `run`
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Exec {
    #[command(flatten)]
    flags: CommandFlags,
    /// Print its process id and return at once; `virtgpud log` has its output
    #[arg(long, conflicts_with_all = ["timeout", "stdin"])]
    background: bool,
    /// Give up when it has run for this long
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Pass our stdin on even if it is a terminal
    #[arg(long)]
    stdin: bool,
    /// Keep its stdin open and silent, for kmscube and its like, which quit when it is readable
    #[arg(long, conflicts_with = "stdin")]
    no_stdin: bool,
    /// The command and its arguments
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

/// Open a terminal in a guest of `start` or `run`
#[derive(clap::Args)]
pub struct Shell {
    #[command(flatten)]
    flags: CommandFlags,
    /// What to run on the terminal [default: bash]
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
struct CommandFlags {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    variables: Variables,
    /// Be root, in a guest that was started with --user
    #[arg(long)]
    root: bool,
    /// Start in this folder of the guest; a relative path starts at the guest's working folder [default: this folder]
    #[arg(long, value_name = "FOLDER")]
    workdir: Option<PathBuf>,
}

impl CommandFlags {
    /// Starts `request` in the guest. One without arguments starts a shell.
    async fn start(&self, mut request: Request, has_input: bool) -> Result<GuestCommand> {
        let guest = self.target.guest()?;
        let link = guest.connect(Verb::Exec).await?;
        let folder = match &self.workdir {
            Some(folder) => folder.clone(),
            // A shell's prompt shows where it is, before anything is done there.
            None if request.arguments.is_empty() => here_in(&guest).unwrap_or_default(),
            None => here_in(&guest)?,
        };
        if request.arguments.is_empty() {
            request.arguments.push(SHELL.into());
        }
        request.environment.extend(self.variables.assignments());
        request.folder = folder.into();
        request.is_root = self.root;
        Ok(GuestCommand::start(link, request, has_input)?)
    }
}

/// Our own folder, as the guest sees it. A command that was meant for this folder must never run in
/// another folder of the host.
fn here_in(guest: &Guest) -> Result<PathBuf> {
    let folders = guest.folders()?;
    let here = working_folder()?;
    match (folders.in_guest(&here), folders.working_folder()) {
        (Some(folder), _) => Ok(folder),
        (None, None) => Ok(folders.start),
        (None, Some(shared)) => bail!(
            "the guest does not share {}; go to {}, or say with --workdir where the command should run",
            here.display(),
            shared.display()
        ),
    }
}

impl Exec {
    pub async fn run(self) -> Result<u8> {
        // A job in the background that read its terminal would be stopped.
        let has_input = self.stdin || !(self.no_stdin || self.background || stdin().is_terminal());
        let request = Request {
            arguments: self.command,
            is_background: self.background,
            ..Request::default()
        };
        let mut signals = Signals::new()?;
        let mut process = self.flags.start(request, has_input).await?;
        let limit = self.timeout.unwrap_or(MAX_DURATION);
        let deadline = Instant::now() + limit;
        tokio::select! {
            status = process.wait() => return status,
            () = sleep_until(deadline) => {}
            number = signals.next() => {
                process.signal(number);
                tokio::select! {
                    status = process.wait() => return status,
                    () = sleep_until(deadline) => {}
                    // Our leaving ends the command.
                    number = signals.next_anew() => bail!(EarlyExit::Signal(number)),
                }
            }
        }
        for (signal, grace) in [(libc::SIGTERM, GRACE), (libc::SIGKILL, STOP_DEADLINE)] {
            process.signal(signal as u8);
            if timeout(grace, process.wait()).await.is_ok() {
                break;
            }
        }
        bail!(EarlyExit::Timeout(limit))
    }
}

impl Shell {
    pub async fn run(self) -> Result<u8> {
        let mut signals = Signals::new()?;
        let mut resizes = signal(SignalKind::window_change())?;
        let kind = std::env::var("TERM").unwrap_or("xterm".into());
        let request = Request {
            arguments: self.command,
            environment: vec![format!("TERM={kind}").into()],
            terminal: Some(terminal_size()),
            ..Request::default()
        };
        let _raw = RawTerminal::new();
        let mut process = self.flags.start(request, true).await?;
        loop {
            tokio::select! {
                status = process.wait() => return status,
                _ = resizes.recv() => process.resize(terminal_size()),
                number = signals.next() => bail!(EarlyExit::Signal(number)),
            }
        }
    }
}

fn terminal_size() -> TerminalSize {
    tcgetwinsize(stdin()).map_or([24, 80], |size| [size.ws_row, size.ws_col])
}

/// Our terminal in raw mode, in which every key goes to the guest as it is typed. Dropping it
/// restores the settings that it holds.
struct RawTerminal(Termios);

impl RawTerminal {
    fn new() -> Option<Self> {
        let before = tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Drain, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}
