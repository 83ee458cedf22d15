//! The backend as a child process, with its sockets in a private folder.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use virtgpud_base::limits::CHILD_POLL;
use virtgpud_base::logging::FILTER_VARIABLE;
use virtgpud_base::stdio::Blocking;
use virtgpud_control::limits::{CLIENT_DEADLINE, LIST_DEADLINE};
use virtgpud_control::{Client, Status};

use super::guest_log::GuestLog;
use super::{DesktopDevices, GpuDevice, spawn, terminate, this_program};
use crate::limits::{MAX_GUEST_LINE, STOP_DEADLINE};

pub const GPU_SOCKET: &str = "gpu.sock";
pub const QMP_SOCKET: &str = "qmp-input.sock";
pub const AGENT_SOCKET: &str = "agent.sock";
pub const SOUND_SOCKET: &str = "sound.sock";
pub const INPUT_DEVICES: [&str; 3] = ["keyboard", "tablet", "mouse"];
/// A socket's path must fit in 108 bytes.
const MAX_FOLDER_BYTES: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputRoute {
    Virtio,
    /// QEMU's own devices. Some machines have no keyboard among them.
    Qmp {
        needs_keyboard: bool,
    },
}

/// How QEMU and the backend are connected.
#[derive(Clone, Copy)]
pub struct Wiring {
    pub gpu: GpuDevice,
    pub input: InputRoute,
    /// The backend gets QEMU's monitor.
    pub has_monitor: bool,
    pub boot_card: Option<BootCard>,
    /// With the agent's port and a sound card.
    pub desktop: Option<DesktopDevices>,
}

/// A card for firmware to draw on. Neither takes a PCI address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BootCard {
    /// For SeaBIOS. Linux's text mode, and so its first prompts, would not show on a ramfb.
    IsaVga,
    /// For OVMF, which has no driver for the other.
    Ramfb,
}

impl Wiring {
    /// The GPU and virtio-input, and no more.
    pub fn plain(gpu: GpuDevice) -> Self {
        Self { gpu, input: InputRoute::Virtio, has_monitor: false, boot_card: None, desktop: None }
    }
}

/// Where the backend's log goes.
#[derive(Default)]
pub enum BackendLog {
    Stderr,
    /// To our stderr, and into a guest's log.
    Kept(Arc<GuestLog>),
    /// Nowhere, but into the error if it does not start, and to [`Backend::stop_for_log`].
    #[default]
    Silent,
}

#[derive(Default)]
pub struct BackendOptions {
    /// Without one, the control socket is in the private folder.
    pub control: Option<PathBuf>,
    pub log: BackendLog,
    /// The folders that the guest can write to. The private folder is made outside them.
    pub guest_folders: Vec<PathBuf>,
}

pub struct Backend {
    process: Child,
    /// Copies a [`BackendLog::Kept`], up to its end.
    log_copier: Option<JoinHandle<()>>,
    pub client: Client,
    pub control: PathBuf,
    /// As it was at the start.
    pub status: Status,
    pub folder: TempDir,
}

impl Backend {
    /// The flags that put the backend's sockets into `folder`.
    pub fn socket_flags(folder: &Path, wiring: Wiring, control: &Path) -> Vec<OsString> {
        let gpu_flag = if wiring.gpu == GpuDevice::VfioUser { "vfio-user" } else { "socket-path" };
        let mut sockets = vec![
            (gpu_flag.to_owned(), folder.join(GPU_SOCKET)),
            ("control".into(), control.to_owned()),
        ];
        match wiring.input {
            InputRoute::Virtio => sockets.extend(
                INPUT_DEVICES
                    .map(|name| (format!("{name}-socket"), folder.join(format!("{name}.sock")))),
            ),
            InputRoute::Qmp { .. } => sockets.push(("qmp-input".into(), folder.join(QMP_SOCKET))),
        }
        if wiring.has_monitor && wiring.input == InputRoute::Virtio {
            sockets.push(("qmp".into(), folder.join(QMP_SOCKET)));
        }
        if let Some(desktop) = wiring.desktop {
            sockets.push(("agent-socket".into(), folder.join(AGENT_SOCKET)));
            sockets.extend(
                desktop.has_sound.then(|| ("sound-socket".into(), folder.join(SOUND_SOCKET))),
            );
        }
        let is_vga_class = wiring.gpu == GpuDevice::VfioUser && wiring.boot_card.is_some();
        sockets
            .into_iter()
            .flat_map(|(flag, path)| [format!("--{flag}").into(), path.into()])
            .chain(is_vga_class.then(|| "--vga-class".into()))
            .collect()
    }

    /// Returns once it is serving.
    pub async fn start(
        flags: &[OsString],
        wiring: Wiring,
        options: BackendOptions,
    ) -> Result<Self> {
        let folder = make_private_folder(&options.guest_folders)?;
        let control = options.control.unwrap_or_else(|| folder.path().join("control.sock"));
        let mut command = this_program();
        command.args(flags).args(Self::socket_flags(folder.path(), wiring, &control));
        command.env(FILTER_VARIABLE, std::env::var_os(FILTER_VARIABLE).unwrap_or("warn".into()));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(match options.log {
            BackendLog::Stderr => Stdio::inherit(),
            BackendLog::Kept(_) | BackendLog::Silent => Stdio::piped(),
        });
        // In a group of its own it misses Ctrl-C, and lives to give us a last screenshot.
        let mut process = spawn(command.process_group(0), "virtgpud")?;
        let mut log_copier = None;
        if let BackendLog::Kept(log) = options.log {
            log_copier = process.stderr.take().map(|output| tokio::spawn(copy_log(output, log)));
        }

        let serving = async {
            while !folder.path().join(GPU_SOCKET).exists() {
                sleep(CHILD_POLL).await;
            }
            // If it fails while starting, its exit says more than our broken connection.
            match Client::new(control.clone()).status().await {
                Ok(status) => status,
                Err(_) => std::future::pending().await,
            }
        };
        let status = tokio::select! {
            outcome = timeout(CLIENT_DEADLINE, serving) => outcome.context("the backend is stuck while starting")?,
            status = process.wait() => {
                finish_copying(log_copier).await;
                let complaint = String::from_utf8_lossy(&process.wait_with_output().await?.stderr).into_owned();
                let last_line = complaint.lines().last().map(|line| format!(": {}", line.trim_start_matches("virtgpud: ")));
                bail!("the backend did not start ({}){}", status?, last_line.unwrap_or_default());
            }
        };
        // The socket may lie in a folder that a guest writes, or that its user removes.
        let client = Client::pinned(control.clone())?;
        Ok(Self { status, process, log_copier, client, control, folder })
    }

    /// Its own, and that in the list of VMs if it is listed.
    pub async fn control_sockets(&self) -> Vec<PathBuf> {
        let mut sockets = vec![self.control.clone()];
        if let Some(name) = &self.status.name
            && let Ok(Ok(listed)) = timeout(LIST_DEADLINE, Client::named(name).status()).await
            && listed.pid == self.status.pid
        {
            sockets.push(virtgpud_control::list::socket_of(name));
        }
        sockets
    }

    /// Tells the user where the viewers are served.
    pub fn announce(&self) {
        for (head, address) in
            self.status.heads.iter().filter_map(|head| head.vnc.as_ref()).enumerate()
        {
            super::note(format_args!("VNC for head {head} is on {address}"));
        }
        if let Some(password) = &self.status.vnc_password {
            super::note(format_args!("the VNC password is {password}"));
        }
        if let Some(url) = &self.status.web_printable {
            super::note(format_args!("the web viewer is at {url}"));
        }
    }

    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        self.process.wait().await
    }

    pub fn gpu_socket(&self) -> PathBuf {
        self.folder.path().join(GPU_SOCKET)
    }

    /// Returns what a silent one has logged.
    pub async fn stop_for_log(mut self) -> String {
        let (output, mut log) = (self.process.stderr.take(), Vec::new());
        self.stop().await;
        if let Some(mut output) = output {
            let _ = timeout(STOP_DEADLINE, output.read_to_end(&mut log)).await;
        }
        String::from_utf8_lossy(&log).into_owned()
    }

    pub async fn stop(mut self) {
        terminate(&self.process);
        if timeout(STOP_DEADLINE, self.process.wait()).await.is_err() {
            let _ = self.process.kill().await;
        }
        finish_copying(self.log_copier).await;
    }
}

fn make_private_folder(guest_folders: &[PathBuf]) -> io::Result<TempDir> {
    let is_shared = |path: &Path| {
        let real = path.canonicalize().unwrap_or_default();
        guest_folders.iter().any(|folder| real.starts_with(folder))
    };
    let is_fit = |path: &PathBuf| {
        path.is_absolute()
            && path.as_os_str().len() < MAX_FOLDER_BYTES
            && rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
            && !is_shared(path)
    };
    let candidates = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into()];
    tempfile::Builder::new()
        .prefix("virtgpud-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir_in(candidates.into_iter().find(is_fit).unwrap_or("/tmp".into()))
}

async fn copy_log(output: ChildStderr, log: Arc<GuestLog>) {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    while let Ok(1..) = (&mut output).take(MAX_GUEST_LINE).read_until(b'\n', &mut line).await {
        log.add(&line);
        let _ = Blocking(io::stderr()).write_all(&line);
        line.clear();
    }
}

async fn finish_copying(log_copier: Option<JoinHandle<()>>) {
    if let Some(copier) = log_copier {
        let _ = timeout(STOP_DEADLINE, copier).await;
    }
}
