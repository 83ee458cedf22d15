//! Starting a child process, and ending it together with all that it has started.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use virtgpud_base::limits::KILL_DEADLINE;
use virtgpud_base::sys::THIS_PROGRAM;
use virtgpud_ipc::limits::STOP_NOTICE_DEADLINE;
use virtgpud_ipc::{Message, Role};

/// The signals that every child ignores.
#[rustfmt::skip]
const IGNORED: &[Signal] = &[
    // systemd sends these to every process of a unit. They are for the supervisor alone to act on.
    Signal::INT, Signal::TERM, Signal::HUP,
    // A terminal with `tostop` would stop a child at its first line in the log.
    Signal::TTOU,
    // With this one, the renderer ends the other processes of its group.
    Signal::USR1,
];
/// How often we look whether a killed process has gone.
const REAP_POLL: Duration = Duration::from_millis(1);

/// A child in a process group of its own. Dropping it ends the process, and all that it has started.
pub struct Child {
    process: tokio::process::Child,
    group: Pid,
    started: Instant,
    /// When the child is dropped, it first gets this signal, and a moment to end by itself.
    pub stop_signal: Option<Signal>,
}

impl Child {
    /// Starts this program in `role`, and sends it `setup` as its first message.
    pub fn start<Setup: Message>(role: Role, setup: Setup) -> Result<Self> {
        let mut command = Command::new(THIS_PROGRAM);
        command.arg0("virtgpud").args([Role::SUBCOMMAND, role.name()]);
        Self::start_program(command, role, setup)
    }

    /// Like [`Self::start`], for any program.
    pub fn start_program(mut command: Command, role: Role, setup: impl Message) -> Result<Self> {
        let (near, far) = virtgpud_ipc::pair::<_, ()>()?;
        command.process_group(0).stdin(far.into_fd()).stdout(Stdio::null());
        virtgpud_base::sys::end_with_parent(command.as_std_mut(), Signal::KILL);
        virtgpud_base::sys::set_ignored(command.as_std_mut(), IGNORED, true);
        let process =
            command.spawn().with_context(|| format!("cannot start the {}", role.name()))?;
        // The command holds the child's end of the channel, which would hide a hang-up from us.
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

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// Waits for the child to exit, and then ends what it has started. Those orphans are ours to reap,
    /// since a container may have no init.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let was_running = self.is_unreaped();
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

    /// Kills the child, and describes its exit. If it was already dying, that is the exit described.
    pub async fn end(&mut self) -> String {
        self.kill_if_running();
        match timeout(KILL_DEADLINE, self.wait()).await {
            Ok(Ok(status)) => describe_exit(status),
            _ => "is stuck in the kernel".into(),
        }
    }

    /// Like [`Self::end`], for a child that has hung up. It gets time to exit, so that its status says why.
    pub async fn end_after_hangup(&mut self) -> String {
        let _ = timeout(KILL_DEADLINE, self.wait()).await;
        self.end().await
    }

    pub fn has_died_of(&mut self, signal: i32) -> bool {
        matches!(self.process.try_wait(), Ok(Some(status)) if status.signal() == Some(signal))
    }

    /// Once the child has been reaped, its id may belong to another process.
    fn kill_if_running(&self) {
        if self.is_unreaped() {
            self.kill_group();
        }
    }

    fn is_unreaped(&self) -> bool {
        self.process.id().is_some()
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
        if let Some(signal) = self.stop_signal
            && self.is_unreaped()
        {
            let _ = kill_process_group(self.group, signal);
            self.block_until_exit(STOP_NOTICE_DEADLINE);
        }
        self.kill_if_running();
        self.block_until_exit(KILL_DEADLINE);
    }
}

/// An exit in words that follow the child's name, such as "crashed with signal 11".
pub fn describe_exit(status: ExitStatus) -> String {
    match (status.signal(), status.code().unwrap_or_default()) {
        (Some(libc::SIGKILL), _) => "was killed".into(),
        (Some(signal), _) => format!("crashed with signal {signal}"),
        (None, code) => format!("exited with status {code}"),
    }
}
