//! Trying a driver in a child process, so that one that crashes or hangs is only a finding.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::de::DeserializeOwned;

use crate::ipc::renderer::{EglDevice, HostDevice};
use crate::limits::{CHILD_POLL, MAX_TEXT_FILE_BYTES, PROBE_DEADLINE};

/// The hidden subcommand that answers. Its argument is a device to try, or null to list those of EGL.
pub const SUBCOMMAND: &str = "probe";

pub fn egl_devices() -> Result<Vec<EglDevice>, String> {
    ask(None)
}

/// Returns the name of its OpenGL renderer.
pub fn try_gpu(device: &HostDevice) -> Result<String, String> {
    ask(Some(device))
}

fn ask<T: DeserializeOwned>(device: Option<&HostDevice>) -> Result<T, String> {
    let output = run(device).map_err(|cause| cause.to_string())?;
    // Drivers print what they like, so only the last line is ours.
    let answer = output.lines().last().and_then(|line| serde_json::from_str(line).ok());
    answer.unwrap_or_else(|| {
        Err("its driver ended the process; reinstall or update the driver".into())
    })
}

/// Starts no thread, since the caller has yet to enter its sandbox.
fn run(device: Option<&HostDevice>) -> io::Result<String> {
    let mut output = File::from(memfd_create("probe", MemfdFlags::CLOEXEC)?);
    let mut command = Command::new(std::env::current_exe()?);
    command.args([SUBCOMMAND, &serde_json::to_string(&device)?]).env_remove("VIRTGPUD_CONTROL");
    crate::sys::end_with_parent(&mut command, rustix::process::Signal::KILL);
    let mut child =
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(Stdio::null()).spawn()?;
    let began = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if began.elapsed() > PROBE_DEADLINE {
            child.kill()?;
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
