//! The render server as our child.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};

use log::info;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::{Signal, getpid, kill_process_group};
use virtgpud_base::limits::MAX_LOG_LINE;
use virtgpud_host::limits::PROBE_DEADLINE;
use virtgpud_host::venus::REBUILD;
use virtgpud_virgl_sys::render_server::{self, ARGUMENTS, NAME};

use crate::backend::{Listener, RenderError, Result};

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
        let program = render_server::path().ok_or(RenderError(format!(
            "{NAME} is missing, or the package virgl-server; {REBUILD}"
        )))?;
        Self::spawn(&program, environment)
            .map_err(|cause| RenderError(format!("cannot run {}: {cause}", program.display())))
    }

    fn spawn(program: &Path, environment: &[(&str, OsString)]) -> io::Result<(Self, OwnedFd)> {
        let (near_end, far_end) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let (output, writer) = io::pipe()?;
        let mut command = Command::new(program);
        command.arg0(NAME).args(ARGUMENTS).envs(environment.iter().cloned());
        command.stdin(far_end.try_clone()?).stdout(Stdio::null()).stderr(writer);
        // It gets no signal at our death, which would leave a busy context behind. When its socket
        // closes, it kills its contexts and exits.
        virtgpud_base::sys::set_ignored(&mut command, &[Signal::USR1], false);
        let server = Self { process: command.spawn()?, far_end: Some(far_end) };
        // What it prints is up to the guest, so it goes through our log's limits.
        virtgpud_base::sync::spawn("render-log", move || {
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
        std::thread::scope(|scope| {
            scope.spawn(move || {
                if waiting.recv_timeout(PROBE_DEADLINE) == Err(mpsc::RecvTimeoutError::Timeout) {
                    end_server_and_contexts();
                }
            });
            let _finished = finished;
            questions()
        })
    }

    /// virglrenderer cannot take another server, so the end of this one is the renderer's too.
    pub fn watch(mut self, listener: Arc<dyn Listener>) -> Result<()> {
        let watch = move || {
            let status =
                self.process.wait().map_or_else(|cause| cause.to_string(), |it| it.to_string());
            listener.fail(format!("Venus's render server has ended ({status})"));
        };
        virtgpud_base::sync::spawn("render-server", watch)
            .map(drop)
            .map_err(|cause| RenderError(cause.to_string()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        end_server_and_contexts();
        let _ = self.process.wait();
    }
}

/// They are in the renderer's process group, so that the supervisor can end all of it at once. The
/// renderer itself ignores this signal.
fn end_server_and_contexts() {
    let _ = kill_process_group(getpid(), Signal::USR1);
}
