//! Child processes that never outlive us.

use std::io::ErrorKind;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

/// Starts a child that ends when we do, however we do. `package` is where Debian has the program.
pub fn spawn(command: &mut Command, package: &str) -> Result<Child> {
    let program = command.as_std().get_program().display().to_string();
    crate::sys::end_with_parent(command.as_std_mut(), Signal::TERM);
    match command.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("{program} is missing; install the package {package}")
        }
        outcome => outcome.with_context(|| format!("cannot run {program}")),
    }
}

pub fn ask_to_end(child: &Child) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        let _ = kill_process(pid, Signal::TERM);
    }
}
