//! Child processes that end with us.

use std::io::ErrorKind;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

/// A command that runs this program again. It runs the same build even if an upgrade has replaced the file meanwhile.
pub fn this_program() -> Command {
    let mut command = Command::new(virtgpud_base::sys::THIS_PROGRAM);
    command.arg0(std::env::args_os().next().unwrap_or_default());
    command
}

/// Starts a child that gets SIGTERM when this process ends, however it ends.
///
/// `package` is the Debian package that the user is told to install if the program is missing.
pub fn spawn(command: &mut Command, package: &str) -> Result<Child> {
    start(command, package, Signal::TERM)
}

/// Like [`spawn`], for a child that has nothing to save: it gets SIGKILL, also when it is dropped.
pub fn spawn_disposable(command: &mut Command, package: &str) -> Result<Child> {
    start(command.kill_on_drop(true), package, Signal::KILL)
}

fn start(command: &mut Command, package: &str, death_signal: Signal) -> Result<Child> {
    let program = command.as_std().get_program().display().to_string();
    virtgpud_base::sys::end_with_parent(command.as_std_mut(), death_signal);
    match command.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("{program} is missing; install the package {package}")
        }
        outcome => outcome.with_context(|| format!("cannot run {program}")),
    }
}

/// Sends SIGTERM to a child, unless it has been waited for.
pub fn terminate(child: &Child) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        let _ = kill_process(pid, Signal::TERM);
    }
}
