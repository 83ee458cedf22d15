//! The render server as our child.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;

use log::info;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::limits::{MAX_LOG_LINE, PROBE_DEADLINE};
use crate::render::{RenderError, Result};

/// virglrenderer's own way to name the program.
const PROGRAM_VARIABLE: &str = "RENDER_SERVER_EXEC_PATH";
const PROGRAMS: [&str; 3] = [
    "/usr/local/lib/virtgpud/libexec/virgl_render_server",
    "/usr/local/libexec/virgl_render_server",
    "/usr/libexec/virgl_render_server",
];

pub fn program() -> Option<PathBuf> {
    let installed = || PROGRAMS.iter().map(PathBuf::from).find(|path| path.exists());
    std::env::var_os(PROGRAM_VARIABLE).map(PathBuf::from).or_else(installed)
}

/// Dropping it ends the server and its contexts.
pub struct Server {
    process: Child,
    /// virglrenderer gives up on OpenGL too if its greeting cannot be sent. With the server's end
    /// open here, it can, even to a server that has died.
    far_end: Option<OwnedFd>,
}

impl Server {
    /// Also returns the socket for virglrenderer. `environment` chooses the Vulkan driver.
    pub fn start(environment: &[(&str, OsString)]) -> Result<(Self, OwnedFd)> {
        let program = program()
            .ok_or(RenderError(
                "virgl_render_server is missing; run scripts/setup, or install the package virgl-server".into(),
            ))?;
        Self::spawn(&program, environment)
            .map_err(|cause| RenderError(format!("cannot run {}: {cause}", program.display())))
    }

    fn spawn(program: &Path, environment: &[(&str, OsString)]) -> io::Result<(Self, OwnedFd)> {
        let (near_end, far_end) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let (output, writer) = io::pipe()?;
        let mut command = Command::new(program);
        command.args(["--socket-fd", "0"]).envs(environment.iter().cloned()).process_group(0);
        command.stdin(far_end.try_clone()?).stdout(Stdio::null()).stderr(writer);
        crate::sys::end_with_parent(&mut command);
        let server = Self { process: command.spawn()?, far_end: Some(far_end) };
        // What it prints is up to the guest, so it goes through our log's limits.
        crate::sync::spawn("render-log", move || {
            let (mut output, mut line) = (BufReader::new(output), Vec::new());
            while let Ok(1..) = (&mut output).take(MAX_LOG_LINE as u64).read_until(b'\n', &mut line)
            {
                info!("{}", String::from_utf8_lossy(&line).trim_end());
                line.clear();
            }
        })?;
        Ok((server, near_end))
    }

    /// Runs `questions`, which wait for the server without a limit, and ends a server that is stuck.
    pub fn with_deadline<T>(&mut self, questions: impl FnOnce() -> T) -> T {
        self.far_end = None;
        let (finished, waiting) = mpsc::channel::<()>();
        let group = Pid::from_child(&self.process);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                if waiting.recv_timeout(PROBE_DEADLINE) == Err(mpsc::RecvTimeoutError::Timeout) {
                    let _ = kill_process_group(group, Signal::KILL);
                }
            });
            let _finished = finished;
            questions()
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        let _ = self.process.wait();
    }
}
