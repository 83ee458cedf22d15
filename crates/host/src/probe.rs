//! Trying a driver in a child process, so that one that crashes or hangs is only a finding.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::Instant;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use virtgpud_base::limits::{CHILD_POLL, KILL_DEADLINE, MAX_TEXT_FILE_BYTES};
use virtgpud_base::sys::THIS_PROGRAM;
use virtgpud_ipc::renderer::{BufferLayout, EglDevice, HostDevice};
use virtgpud_sandbox::Mode;

use crate::limits::PROBE_DEADLINE;

/// The hidden subcommand that answers. Its argument is a [`Question`].
pub const SUBCOMMAND: &str = "probe";
const CONFINED: &str = "its driver works only outside the sandbox; \
    if it is in an unusual folder, name that in LD_LIBRARY_PATH, or else try --sandbox log";

#[derive(Serialize, Deserialize)]
pub enum Question {
    EglDevices,
    /// Starts OpenGL as a renderer would, in its sandbox.
    Try(HostDevice, Mode),
    /// Reads the dma-buf that is the child's stdin.
    Import(HostDevice, BufferLayout),
}

pub fn egl_devices() -> Result<Vec<EglDevice>, String> {
    ask(&Question::EglDevices, Stdio::null())
}

/// Returns the name of its OpenGL renderer.
pub fn try_gpu(device: &HostDevice, sandbox: Mode) -> Result<String, String> {
    let attempt = |mode| ask::<String>(&Question::Try(device.clone(), mode), Stdio::null());
    let began = Instant::now();
    match attempt(sandbox) {
        // One that hangs is not waited for twice.
        Err(_) if sandbox.confines() && began.elapsed() < PROBE_DEADLINE => {
            attempt(Mode::Off).and(Err(CONFINED.into()))
        }
        outcome => outcome,
    }
}

/// Returns the pixels of a small dma-buf, first row first.
pub fn import(device: &HostDevice, buffer: File, layout: BufferLayout) -> Result<Vec<u32>, String> {
    ask(&Question::Import(device.clone(), layout), buffer.into())
}

fn ask<T: DeserializeOwned>(question: &Question, input: Stdio) -> Result<T, String> {
    let output = run(question, input).map_err(|cause| cause.to_string())?;
    // Drivers print what they like, so only the last line is ours.
    let answer = output.lines().last().and_then(|line| serde_json::from_str(line).ok());
    answer.unwrap_or_else(|| {
        Err("its driver ended the process; reinstall or update the driver".into())
    })
}

/// Starts no thread, since the caller may have yet to enter its sandbox.
fn run(question: &Question, input: Stdio) -> io::Result<String> {
    let mut output = File::from(memfd_create("probe", MemfdFlags::CLOEXEC)?);
    let mut command = Command::new(THIS_PROGRAM);
    command.arg0("virtgpud").args([SUBCOMMAND, &serde_json::to_string(question)?]);
    command.env_remove("VIRTGPUD_CONTROL");
    virtgpud_base::sys::end_with_parent(&mut command, rustix::process::Signal::KILL);
    let mut child =
        command.stdin(input).stdout(output.try_clone()?).stderr(Stdio::null()).spawn()?;
    let began = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if began.elapsed() > PROBE_DEADLINE {
            child.kill()?;
            // A supervisor lives on, and may try again and again.
            while child.try_wait()?.is_none() && began.elapsed() < PROBE_DEADLINE + KILL_DEADLINE {
                std::thread::sleep(CHILD_POLL);
            }
            return Err(io::Error::other(format!(
                "its driver has hung for {PROBE_DEADLINE:?}; see the kernel's log"
            )));
        }
        std::thread::sleep(CHILD_POLL);
    };
    if let Some(signal) = status.signal() {
        return Err(io::Error::other(format!(
            "its driver crashed with signal {signal}; reinstall or update the driver"
        )));
    }
    let mut bytes = Vec::new();
    output.rewind()?;
    output.take(MAX_TEXT_FILE_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
