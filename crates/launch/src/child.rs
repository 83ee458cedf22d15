//! Child processes that end with us.

use std::io::ErrorKind;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

/// This program once more. It is the same build even if an upgrade has replaced the file meanwhile.
pub fn this_program() -> Command {
    let mut command = Command::new(virtgpud_base::sys::THIS_PROGRAM);
    command.arg0(std::env::args_os().next().unwrap_or_default());
    command
}

/// Starts a child that is asked to end when we do, however we do. `package` is where Debian has the program.
pub fn spawn(command: &mut Command, package: &str) -> Result<Child> {
    start(command, package, Signal::TERM)
}

/// The same for a child that has nothing to save, and so is killed.
pub fn spawn_disposable(command: &mut Command, package: &str) -> Result<Child> {
    start(command.kill_on_drop(true), package, Signal::KILL)
}

fn start(command: &mut Command, package: &str, at_our_end: Signal) -> Result<Child> {
    let program = command.as_std().get_program().display().to_string();
    virtgpud_base::sys::end_with_parent(command.as_std_mut(), at_our_end);
    match command.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("{program} is missing; install the package {package}")
        }
        outcome => outcome.with_context(|| format!("cannot run {program}")),
    }
}

pub fn terminate(child: &Child) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        let _ = kill_process(pid, Signal::TERM);
    }
}
