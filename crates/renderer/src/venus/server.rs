//! The render server as our child: starting it, logging what it prints, and noticing its end.

use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};

use log::info;
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType, shutdown, socketpair};
use rustix::process::{Signal, getpid, kill_process_group};
use virtgpud_base::limits::MAX_LOG_LINE;
use virtgpud_base::sync::spawn;
use virtgpud_base::sys::set_ignored;
use virtgpud_host::limits::PROBE_DEADLINE;
use virtgpud_ipc::renderer::{ApiOptions, BlobMemory, CAPSET_VENUS, Target, VulkanChoice};
use virtgpud_virgl_sys::raw_resource::{HAS_SLICES, SLICES_VARIABLE};
use virtgpud_virgl_sys::{capset, render_server};

use super::error::VulkanError;
use crate::backend::Listener;

/// The signal that ends the server and its contexts. The renderer itself ignores it.
const END_SIGNAL: Signal = Signal::USR1;
/// The files that describe lavapipe to Vulkan's loader.
const LAVAPIPE_MANIFESTS: &str = "lvp_*";

/// The running render server. Dropping this ends the server and its contexts.
pub struct RenderServer {
    process: Child,
    /// Our copy of the server's end of the socket, until virglrenderer has started.
    ///
    /// virglrenderer gives up on OpenGL too if its greeting cannot be sent. With this end open, the
    /// greeting can be sent even to a server that has died.
    server_end: Option<OwnedFd>,
    /// Our copy of virglrenderer's end.
    socket: Arc<OwnedFd>,
}

impl RenderServer {
    /// Starts a server whose Vulkan runs on `target`. Also returns the socket to give to virglrenderer.
    pub fn start(target: &Target, apis: &ApiOptions) -> Result<(Self, OwnedFd), VulkanError> {
        if let VulkanChoice::Off(reason) = &apis.vulkan {
            return Err(VulkanError::Off(reason.clone()));
        }
        let memory = apis.vulkan_memory;
        if !capset::is_built_in(CAPSET_VENUS) {
            return Err(VulkanError::NoVenus);
        }
        if memory == BlobMemory::Imported && !HAS_SLICES {
            return Err(VulkanError::NoSlices);
        }
        let program = render_server::path().ok_or(VulkanError::NoServer)?;
        Self::spawn(&program, target, memory)
            .map_err(|cause| VulkanError::CannotRunServer { program, cause })
    }

    fn spawn(program: &Path, target: &Target, memory: BlobMemory) -> io::Result<(Self, OwnedFd)> {
        let (our_end, server_end) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let (output, output_writer) = io::pipe()?;
        let mut command = Command::new(program);
        command.arg0(render_server::NAME).args(render_server::ARGUMENTS);
        command.stdin(server_end.try_clone()?).stdout(Stdio::null()).stderr(output_writer);
        choose_driver(&mut command, target);
        if memory == BlobMemory::Imported {
            command.env(SLICES_VARIABLE, "1");
        }
        set_ignored(&mut command, &[END_SIGNAL], false);
        // The server is to get no signal at our death, since that would leave a busy context behind.
        // When its socket closes, it kills its contexts and exits.
        let socket = Arc::new(our_end.try_clone()?);
        let server = Self { process: command.spawn()?, server_end: Some(server_end), socket };
        spawn("render-log", move || log_lines(output))?;
        Ok((server, our_end))
    }

    /// Runs `requests`, which would wait for the server forever, and ends the server if they take too
    /// long. Call it only after virglrenderer has started.
    pub fn with_deadline<T>(&mut self, requests: impl FnOnce() -> T) -> T {
        // From now on, virglrenderer must notice if the server dies.
        self.server_end = None;
        with_deadline(requests)
    }

    /// Returns a function that kills the process of a context, which any thread may call.
    pub fn context_killer(&self) -> impl Fn(u32) -> io::Result<()> + use<> {
        let socket = self.socket.clone();
        move |context| render_server::kill_context(socket.as_fd(), context)
    }

    /// Tells `listener` when the server ends. virglrenderer cannot take another server, so that is the
    /// end of this process too. Call it only after virglrenderer has started.
    pub fn watch(mut self, listener: Arc<dyn Listener>) -> io::Result<()> {
        self.server_end = None;
        spawn("render-server", move || {
            let status = match self.process.wait() {
                Ok(status) => status.to_string(),
                Err(cause) => cause.to_string(),
            };
            listener.fail(format!("Venus's render server has ended ({status})"));
        })?;
        Ok(())
    }
}

impl Drop for RenderServer {
    fn drop(&mut self) {
        // A server that ends by itself reaps its contexts, where a signal would leave them as zombies.
        let _ = shutdown(&self.socket, Shutdown::Both);
        let _ = with_deadline(|| self.process.wait());
        end_server_and_contexts();
    }
}

/// Runs `action`, and ends the server and its contexts if that takes too long.
fn with_deadline<T>(action: impl FnOnce() -> T) -> T {
    let (finished, waiting) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            if waiting.recv_timeout(PROBE_DEADLINE) == Err(mpsc::RecvTimeoutError::Timeout) {
                end_server_and_contexts();
            }
        });
        // Dropping this wakes the thread above.
        let _finished = finished;
        action()
    })
}

/// Sets the server's environment, so that its Vulkan has only the device on which OpenGL runs.
fn choose_driver(command: &mut Command, target: &Target) {
    match target {
        Target::Gpu(gpu) => {
            command.env("VK_LOADER_DRIVERS_DISABLE", LAVAPIPE_MANIFESTS);
            // The mark at the end makes Mesa's device-select layer hide every other device.
            command.env("DRI_PRIME", format!("pci-{}!", gpu.id.replace([':', '.'], "_")));
        }
        Target::Software | Target::SoftwareEglDevice => {
            command.env("VK_LOADER_DRIVERS_SELECT", LAVAPIPE_MANIFESTS);
        }
    }
}

/// Copies what the server prints to our log. The guest decides what that is, so it needs the log's limits.
fn log_lines(output: PipeReader) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    while let Ok(1..) = (&mut output).take(MAX_LOG_LINE as u64).read_until(b'\n', &mut line) {
        info!("{}", String::from_utf8_lossy(&line).trim_end());
        line.clear();
    }
}

/// Signals the renderer's own process group. The server and its contexts stay in that group, so that
/// the supervisor can end all of them at once.
fn end_server_and_contexts() {
    let _ = kill_process_group(getpid(), END_SIGNAL);
}
