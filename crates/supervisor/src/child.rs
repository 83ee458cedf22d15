//! A child process, and the record of its failures.

use std::io;
use std::ops::RangeInclusive;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use log::error;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use virtgpud_base::limits::KILL_DEADLINE;
use virtgpud_base::sys::THIS_PROGRAM;
use virtgpud_control::ProcessStatus;
use virtgpud_ipc::limits::STOP_NOTICE_DEADLINE;
use virtgpud_ipc::{Message, Role};

use crate::limits::{MAX_SILENT_INTERVALS, PING_INTERVAL, STEADY_UPTIME};

#[rustfmt::skip]
const IGNORED: &[Signal] = &[
    // systemd sends these to every process of a unit. They are for the supervisor alone to act on.
    Signal::INT, Signal::TERM, Signal::HUP,
    // A terminal with `tostop` would stop a child at its first line in the log.
    Signal::TTOU,
    // With this one, the renderer ends the other processes of its group.
    Signal::USR1,
];
const REAP_POLL: Duration = Duration::from_millis(1);

/// Dropping it ends the process, and all that the process has started.
pub struct Child {
    process: tokio::process::Child,
    group: Pid,
    started: Instant,
    /// When it is dropped, it is first sent this, and gets a moment to end by itself.
    pub stop_signal: Option<Signal>,
}

impl Child {
    pub fn start<Setup: Message>(role: Role, setup: Setup) -> Result<Self> {
        let (near, far) = virtgpud_ipc::pair::<Setup, ()>()?;
        let mut command = Command::new(THIS_PROGRAM);
        command.arg0("virtgpud").args([Role::SUBCOMMAND, role.name()]).process_group(0);
        command.stdin(far.into_fd()).stdout(Stdio::null());
        virtgpud_base::sys::end_with_parent(command.as_std_mut(), Signal::KILL);
        virtgpud_base::sys::set_ignored(command.as_std_mut(), IGNORED, true);
        let process =
            command.spawn().with_context(|| format!("cannot start the {}", role.name()))?;
        drop(command);
        let group = process.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let child = Self {
            group: group.context("a child has no id")?,
            process,
            started: Instant::now(),
            stop_signal: None,
        };
        match near.split().0.send_blocking(&setup) {
            // Its exit will say why it has gone.
            Err(error) if !virtgpud_ipc::is_hangup(&error) => Err(error.into()),
            _ => Ok(child),
        }
    }

    pub fn pid(&self) -> u32 {
        self.group.as_raw_pid().cast_unsigned()
    }

    /// Also ends what it has started. Those orphans are ours to reap, since a container may have no init.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let was_running = self.process.id().is_some();
        let status = self.process.wait().await;
        if was_running {
            self.kill_group();
            while let Ok(reaped) = waitpgid(self.group, WaitOptions::NOHANG) {
                if reaped.is_none() {
                    sleep(REAP_POLL).await;
                }
            }
        }
        status
    }

    /// Ends it, and says how it has ended, which it may have begun by itself.
    pub async fn end(&mut self) -> String {
        self.kill_if_running();
        match timeout(KILL_DEADLINE, self.wait()).await {
            Ok(Ok(status)) => describe(status),
            _ => "is stuck in the kernel".into(),
        }
    }

    /// The same for one that has hung up. It gets time to exit, so that its status says why.
    pub async fn end_after_hangup(&mut self) -> String {
        let _ = timeout(KILL_DEADLINE, self.wait()).await;
        self.end().await
    }

    pub fn has_died_of(&mut self, signal: i32) -> bool {
        matches!(self.process.try_wait(), Ok(Some(status)) if status.signal() == Some(signal))
    }

    /// Once it has been reaped, its id may belong to another process.
    fn kill_if_running(&self) {
        if self.process.id().is_some() {
            self.kill_group();
        }
    }

    fn block_until_exit(&mut self, deadline: Duration) {
        let began = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) && began.elapsed() < deadline {
            std::thread::sleep(REAP_POLL);
        }
    }

    fn kill_group(&self) {
        let _ = kill_process_group(self.group, Signal::KILL);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(signal) = self.stop_signal.filter(|_| self.process.id().is_some()) {
            let _ = kill_process_group(self.group, signal);
            self.block_until_exit(STOP_NOTICE_DEADLINE);
        }
        self.kill_if_running();
        self.block_until_exit(KILL_DEADLINE);
    }
}

/// Ends when a child has been silent for too long, with the error that says so. The time is counted
/// in steps, so that a stop or a sleep of the whole host is not held against the child.
pub async fn silence() -> io::Error {
    for _ in 0..MAX_SILENT_INTERVALS {
        sleep(PING_INTERVAL).await;
    }
    io::Error::other(format!("it has not answered for {:?}", MAX_SILENT_INTERVALS * PING_INTERVAL))
}

/// What follows "it", as in "it crashed with signal 11".
pub fn describe(status: ExitStatus) -> String {
    match (status.signal(), status.code().unwrap_or_default()) {
        (Some(libc::SIGKILL), _) => "was killed".into(),
        (Some(signal), _) => format!("crashed with signal {signal}"),
        (None, code) => format!("exited with status {code}"),
    }
}

/// The pause before a child is started again, which grows while it keeps failing.
pub struct Backoff {
    role: Role,
    range: RangeInclusive<Duration>,
    next: Duration,
}

impl Backoff {
    pub fn new(role: Role, range: RangeInclusive<Duration>) -> Self {
        Self { role, range, next: Duration::ZERO }
    }

    /// Records and logs a failure, and returns the pause. `child` is `None` if it did not start.
    pub fn after(
        &mut self,
        child: Option<&Child>,
        cause: String,
        status: &mut ProcessStatus,
    ) -> Duration {
        if child.is_some_and(|child| child.started.elapsed() >= STEADY_UPTIME) {
            self.next = Duration::ZERO;
        }
        let pause = self.next;
        self.next = (2 * pause).clamp(*self.range.start(), *self.range.end());
        let when = if pause.is_zero() { "now".into() } else { format!("in {pause:?}") };
        error!("the {} {cause}; a new one starts {when}", self.role.name());
        *status =
            ProcessStatus { pid: None, failures: status.failures + 1, last_failure: Some(cause) };
        pause
    }
}
