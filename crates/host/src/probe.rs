//! Trying a driver in a child process, so that one that crashes or hangs is only a finding.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use virtgpud_base::limits::{CHILD_POLL, KILL_DEADLINE, MAX_TEXT_FILE_BYTES};
use virtgpud_base::sys::{THIS_PROGRAM, end_with_parent, set_ignored};
use virtgpud_ipc::renderer::{ApiOptions, BufferLayout, EglDevice, HostDevice, Target};
use virtgpud_sandbox::Mode;

use crate::error::GpuError;
use crate::limits::PROBE_DEADLINE;

/// The hidden subcommand that the child runs. Its argument is a [`Question`] in JSON, and the last line
/// that it prints is the answer: a `Result` in JSON, whose error is a text.
pub const SUBCOMMAND: &str = "probe";

/// What a child is to find out.
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Lists EGL's devices.
    EglDevices,
    /// Starts OpenGL as a renderer would, in its sandbox, and gives the OpenGL renderer's name.
    Try(HostDevice, Mode),
    /// Starts a renderer's libraries in its sandbox, and gives their [`Features`].
    Features(Target, ApiOptions, Mode),
    /// Reads the pixels of the dma-buf that is the child's stdin.
    Import(HostDevice, BufferLayout),
}

/// What a renderer would offer a guest.
#[derive(Serialize, Deserialize)]
pub struct Features {
    /// The newest capset of virgl.
    pub capset: Vec<u8>,
    pub has_vulkan: bool,
}

pub(crate) fn features(
    target: Target,
    apis: ApiOptions,
    sandbox: Mode,
) -> Result<Features, GpuError> {
    ask(&Question::Features(target, apis, sandbox), Stdio::null())
}

/// Lists EGL's devices, in EGL's order.
pub(crate) fn egl_devices() -> Result<Vec<EglDevice>, GpuError> {
    ask(&Question::EglDevices, Stdio::null())
}

/// Starts OpenGL on `device` under `sandbox`, and returns the name of its OpenGL renderer.
pub fn try_gpu(device: &HostDevice, sandbox: Mode) -> Result<String, GpuError> {
    let attempt = |mode| ask::<String>(&Question::Try(device.clone(), mode), Stdio::null());
    match attempt(sandbox) {
        // A driver that hangs is not waited for twice.
        Err(GpuError::DriverHung) => Err(GpuError::DriverHung),
        Err(_) if sandbox.confines() => {
            attempt(Mode::Off)?;
            Err(GpuError::WorksOnlyUnconfined)
        }
        outcome => outcome,
    }
}

/// Reads a small dma-buf through OpenGL on `device`, and returns its pixels, first row first.
pub fn import(
    device: &HostDevice,
    buffer: File,
    layout: BufferLayout,
) -> Result<Vec<u32>, GpuError> {
    ask(&Question::Import(device.clone(), layout), buffer.into())
}

/// Has a child answer `question`, with `input` as its stdin.
///
/// The caller may have yet to enter its sandbox, so this must start no thread. The child therefore
/// prints into a memory file, which unlike a pipe needs no reader, and we poll for its end.
fn ask<T: DeserializeOwned>(question: &Question, input: Stdio) -> Result<T, GpuError> {
    let output = File::from(memfd_create("probe", MemfdFlags::CLOEXEC).map_err(io::Error::from)?);
    let mut child = spawn(question, input, output.try_clone()?)?;
    let Some(status) = wait_at_most(&mut child, PROBE_DEADLINE)? else {
        child.kill()?;
        // A supervisor lives on and may try again and again, so it must not collect zombies.
        wait_at_most(&mut child, KILL_DEADLINE)?;
        return Err(GpuError::DriverHung);
    };
    if let Some(signal) = status.signal() {
        return Err(GpuError::DriverCrashed { signal });
    }
    parse_answer(&read_from_start(output)?)
}

fn spawn(question: &Question, input: Stdio, output: File) -> io::Result<Child> {
    let mut command = Command::new(THIS_PROGRAM);
    command.arg0("virtgpud").args([SUBCOMMAND, &serde_json::to_string(question)?]);
    command.env_remove("VIRTGPUD_CONTROL");
    command.stdin(input).stdout(output).stderr(Stdio::null());
    end_with_parent(&mut command, Signal::KILL);
    // Like a renderer, the child ends Venus's processes by sending this signal to its own group.
    set_ignored(command.process_group(0), &[Signal::USR1], true);
    command.spawn()
}

/// Returns the child's exit status, or `None` if it still runs after `timeout`.
fn wait_at_most(child: &mut Child, timeout: Duration) -> io::Result<Option<ExitStatus>> {
    let began = Instant::now();
    loop {
        let status = child.try_wait()?;
        if status.is_some() || began.elapsed() > timeout {
            return Ok(status);
        }
        std::thread::sleep(CHILD_POLL);
    }
}

fn read_from_start(mut output: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    output.rewind()?;
    output.take(MAX_TEXT_FILE_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn parse_answer<T: DeserializeOwned>(output: &str) -> Result<T, GpuError> {
    // Drivers print what they like, so only the last line is ours.
    let last_line = output.lines().last().unwrap_or_default();
    match serde_json::from_str::<Result<T, String>>(last_line) {
        Ok(answer) => answer.map_err(GpuError::DriverFailed),
        Err(_) => Err(GpuError::DriverExited),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_line_of_a_child_is_its_answer() {
        let parse = parse_answer::<String>;
        assert_eq!(parse("libEGL warning\n{\"Ok\":\"radeonsi\"}\n").unwrap(), "radeonsi");
        let failure = parse("{\"Err\":\"no EGL\"}\n");
        assert!(matches!(failure, Err(GpuError::DriverFailed(cause)) if cause == "no EGL"));
        assert!(matches!(parse("libEGL fatal\n"), Err(GpuError::DriverExited)));
        assert!(matches!(parse(""), Err(GpuError::DriverExited)));
    }
}
